"""ONNX export, and a forward pass in ONNX Runtime.

onnx is optional. Only `graph`, `probes` and `difference` can be imported without it.
"""
