"""Turns samples into batches: their order, loading, and the prefetching threads."""
