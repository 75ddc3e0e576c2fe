"""Network inference: derives routes, patterns and stops from pings when there is no GTFS feed.

Start at `batch`, the entry point for archives. `incremental` and `compaction` maintain the network of a live feed.
Each route goes through these steps, by one of two methods, depending on whether its pings report a next stop:

    1. Bound the input          sample
    2. Sort and project pings   traces (then `datum` validates them against any `stop_table`)

                                With next stops (`from_next_stops`)    With positions (`from_positions`)
    3. Segment                  visits                                 segmentation
    4. Find the patterns        sequences, stop_order, circuits        courses, paths, insertion
    5. Locate their stops       spacing, naming                        stop_matching, naming

A *point* is a complex number in metres on the route's `Plane`, a *line* is an array of points, and an *offset* is a
distance along a line. A *label* is a value of a feed's column, such as `direction` or `trip`.
"""
