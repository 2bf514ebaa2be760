"""Tests of `mx.gpu()` on PyTorch: on two simulated GPUs, or on those in MXTRAIN_TEST_GPUS."""

import importlib.util
import os

import pytest

import mxtrain
from mxtrain.gpu import usage

collect_ignore_glob = [] if importlib.util.find_spec("torch") else ["*.py"]
collect_ignore = [] if importlib.util.find_spec("gluoncv") else ["libraries"]


@pytest.fixture(scope="module", autouse=True)
def _gpus():
    with pytest.MonkeyPatch.context() as patch:
        if gpus := os.environ.get("MXTRAIN_TEST_GPUS"):
            patch.setenv("CUDA_VISIBLE_DEVICES", gpus)
            # With TensorFloat-32, products keep three digits, and 1e-4 is out of reach.
            patch.setenv("NVIDIA_TF32_OVERRIDE", "0")
            patch.setenv("MXNET_CUDNN_AUTOTUNE_DEFAULT", "0")
        else:
            patch.setenv("MXTRAIN_SIMULATED_GPUS", "2")
        mxtrain.enable_gpus()
        yield


@pytest.fixture
def fallbacks():
    """The operators that have run on the CPU since the test began."""
    usage.fallbacks.clear()
    return usage.fallbacks


@pytest.fixture
def no_fallback(fallbacks):
    yield
    assert not fallbacks
