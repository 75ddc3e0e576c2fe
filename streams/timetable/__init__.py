"""Service changes in a running process: new versions of its GTFS feeds, and how well they match the pings."""
