"""Single-process runners for an archive and for a live feed."""
