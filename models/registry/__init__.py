"""The registry of predictors, the trained model, and its stored directory."""
