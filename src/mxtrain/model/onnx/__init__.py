"""The parts of ONNX export, and a forward pass on it.

onnx may be missing, so only `graph`, `probes` and `difference` can be imported without asking.
"""
