"""Chooses the samples to evaluate a model on, so that the score carries over to new data."""
