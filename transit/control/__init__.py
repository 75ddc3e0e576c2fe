"""The control stage: measures headways, and issues advice that prevents bunching."""
