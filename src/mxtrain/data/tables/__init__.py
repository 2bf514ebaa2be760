"""Finds the kind of each column of a table, and turns its cells into numbers. See `schema.py`."""
