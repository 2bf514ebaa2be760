"""Prints the likeliest output for each sample, with nothing but MXNet: stock.py MODEL_DIR NPY."""

import sys

import mxnet as mx
import numpy as np

pixels = np.load(sys.argv[2]).astype(np.float32)
symbol, arguments, statistics = mx.model.load_checkpoint(f"{sys.argv[1]}/model", 0)
batches = mx.io.NDArrayIter(pixels, batch_size=min(100, len(pixels)))
labels = [name for name in symbol.list_arguments() if name.endswith("_label")]
module = mx.mod.Module(symbol, label_names=labels, context=mx.cpu())
module.bind(batches.provide_data, for_training=False)
module.set_params(arguments, statistics)
print(module.predict(batches, always_output_list=True)[0].asnumpy().argmax(axis=1).tolist())
