"""Prints ONNX Runtime's passes a second on one thread: bare_onnx_runtime.py FILE SECONDS."""

import sys
import time

import numpy as np
import onnxruntime

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(sys.argv[1], options, ["CPUExecutionProvider"])
batch = {"data": np.random.default_rng(0).uniform(0, 255, (1, 3, 224, 224)).astype(np.float32)}
for seconds in (2, float(sys.argv[2])):  # the first round warms up
    began, count = time.monotonic(), 0
    while time.monotonic() - began < seconds:
        session.run(None, batch)
        count += 1
print(count / (time.monotonic() - began))
