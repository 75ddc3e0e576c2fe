"""Conversion of rows to pings: field names, units, coordinates, labels and validation."""
