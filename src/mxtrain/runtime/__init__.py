"""Inspects the machine, and loads MXNet on it."""
