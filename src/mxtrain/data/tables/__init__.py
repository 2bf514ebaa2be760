"""Tables: files become DataFrames, and a `TableSchema` turns those into numbers."""
