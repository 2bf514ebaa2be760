"""MXNet's operators and graphs on PyTorch, for the torch engine and for `mx.gpu()`."""
