"""GTFS-Realtime output feeds."""
