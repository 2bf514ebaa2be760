"""Networks as MXNet symbols, and the weights they start from."""
