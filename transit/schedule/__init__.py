"""The GTFS schedule: patterns, trips, stop times and service days."""
