"""Labels and error metrics for scoring predictors."""
