"""The read model behind the live page, the API, GTFS-Realtime and the metrics."""
