"""The machine and the MXNet library on it."""
