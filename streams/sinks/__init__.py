"""Consumers of engine results: the run directory, the summary and OpenMetrics export."""
