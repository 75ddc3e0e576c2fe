"""The default model: one small net for all routes, which predicts the time of every link ahead of a bus."""
