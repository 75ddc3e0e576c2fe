"""Stored formats and atomic file writes: envelopes, checkpoints, spools and output directories."""
