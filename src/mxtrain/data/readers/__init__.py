"""Finds out what form a channel's data has, and hands it to that form's reader."""

from mxtrain.data.readers.channel import ChannelReader

__all__ = ["ChannelReader"]
