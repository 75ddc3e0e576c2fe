"""ETA models and baselines, with their features, training, evaluation and storage."""
