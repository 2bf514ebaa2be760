"""From samples to batches: their order, loading, and the threads that work ahead."""
