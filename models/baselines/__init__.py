"""Conventional arrival predictors, against which a backtest compares the models."""
