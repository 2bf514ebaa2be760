"""Infers the type of each table column, and turns its cells into numbers. See `schema.py`."""
