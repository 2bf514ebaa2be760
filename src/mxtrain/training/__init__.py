"""The step loop and what it needs, whatever the algorithm and the engine."""
