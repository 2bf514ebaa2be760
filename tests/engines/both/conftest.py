"""Tests that need PyTorch. Those marked `on_both` are the conformance suite."""

import os

if gpus := os.environ.get("MXTRAIN_TEST_GPUS"):
    # With TensorFloat-32, convolutions keep three digits, and 1e-4 is out of reach.
    os.environ.update(CUDA_VISIBLE_DEVICES=gpus, NVIDIA_TF32_OVERRIDE="0")
    import torch

    torch.backends.cudnn.allow_tf32 = False
