"""Decoders for formats that have a specification: GTFS-Realtime, SIRI, JSON pings and recordings."""
