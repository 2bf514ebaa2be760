"""Declares and parses hyperparameters, and resolves them into one configuration."""
