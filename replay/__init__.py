"""Input readers: ping archives, live feeds, GTFS, stop lists and conditions, with ordering and pacing.

Imports run from `feeds` (decoders of specified formats) to `formats` (rows to pings) to `tables` (cells to values).
"""
