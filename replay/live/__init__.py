"""Polling a live feed over HTTP."""
