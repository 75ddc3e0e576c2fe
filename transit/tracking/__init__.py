"""The tracking stage: converts pings to positions along a pattern, and to stop events."""
