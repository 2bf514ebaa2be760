"""The engine that runs graphs on MXNet's own executor."""
