"""Reading GTFS feeds into a network of patterns."""
