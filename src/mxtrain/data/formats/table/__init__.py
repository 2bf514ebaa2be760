"""Reads table files into DataFrames, and finds their header, labels and features."""
