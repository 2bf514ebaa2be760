"""From a job's channels to its batches. Start at `builder.py`."""
