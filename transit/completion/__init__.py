"""The trip completion stage: which scheduled trips ran, and which journeys were not scheduled."""
