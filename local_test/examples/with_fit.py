"""Script mode: a network of your own on mxtrain.fit, which shards, checkpoints and exports.

fit reads the job's channels, and those of its hyperparameters that mxtrain knows, such as `epochs`.
"""

import argparse

from mxnet.gluon import nn

import mxtrain

parser = argparse.ArgumentParser()
parser.add_argument("--filters", type=int, default=16)
parser.add_argument("--labels", type=int, default=10)
options, _ = parser.parse_known_args()

network = nn.HybridSequential(prefix="net_")  # the prefix keeps its weights' names for resuming
with network.name_scope():
    network.add(nn.Conv2D(options.filters, 3, activation="relu"), nn.Dense(options.labels))

print(mxtrain.fit(network, normalization="data").final)
