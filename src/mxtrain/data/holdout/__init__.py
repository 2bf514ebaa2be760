"""Chooses the samples on which a model is measured, so that the figure holds for new data."""
