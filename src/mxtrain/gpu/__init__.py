"""Runs `mx.gpu()` on PyTorch, behind MXNet's own Python front end and its CPU library.

On a gpu context, an NDArray's `handle` contains a tensor instead of a C pointer. `install`
redirects each function that would pass such a handle, or a gpu context, to the C library. A "real"
array is an ordinary one, whose memory belongs to the C library.

This runs inside users' scripts, so it imports nothing that their requirements could replace.
"""
