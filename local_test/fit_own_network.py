"""Trains a Gluon network of your own on the job's channels, on any number of hosts.

mxtrain local --demo --hosts 2 -- python local_test/fit_own_network.py
"""

import mxtrain
from mxtrain.runtime.mxnet_import import mx  # on numpy 1.23, `import mxnet as mx` does too


class StopWhenGood(mxtrain.Callback):
    def on_epoch_end(self, progress):
        if progress.metrics.get("validation_accuracy", 0) > 0.99:
            progress.stop()


def confidence(labels, probabilities):
    return probabilities.max(axis=1).mean()


network = mx.gluon.nn.HybridSequential(prefix="net_")
with network.name_scope():
    network.add(mx.gluon.nn.Conv2D(16, 3, activation="relu"), mx.gluon.nn.Dense(10))

result = mxtrain.fit(network, metric=confidence, callbacks=[StopWhenGood()], normalization="data")
print(result.final)
