"""Readings as levels on a regular time grid, the same for training and prediction."""
