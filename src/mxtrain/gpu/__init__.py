"""`mx.gpu()` on PyTorch, under MXNet's own Python front end and its CPU library.

On a gpu context, an NDArray's `handle` holds a tensor in place of a C pointer. `install` redirects
each function that would pass such a handle, or a gpu context, to the C library.

This runs inside users' scripts, so it imports nothing that their requirements could replace.
"""
