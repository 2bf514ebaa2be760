"""The engine that runs MXNet's graphs on PyTorch, for GPUs that MXNet has no kernels for."""
