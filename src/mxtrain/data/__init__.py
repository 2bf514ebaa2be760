"""From channels to batches: readers, order and sharding, augmentation, feed."""

from mxtrain.data.opening import data_from_arrays, open_data

__all__ = ["data_from_arrays", "open_data"]
