"""The trip assignment stage: which scheduled trip each bus is running, and which it will run next."""
