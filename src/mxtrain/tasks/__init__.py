"""The built-in algorithms. Each is a `Task` in its own folder."""
