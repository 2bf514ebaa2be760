"""What the images state about themselves agrees with what is pinned."""

import re
import runpy
from pathlib import Path

import pytest

from mxtrain.networks.pretrained import REVISIONS
from mxtrain.settings.network import BACKBONE, TRANSFORMER_MODELS

ROOT = Path(__file__).parents[1]
# From NVIDIA's table of minor version compatibility.
MINIMUM_DRIVERS = {(): "none", ("11",): "450.80.02", ("12",): "525.60.13"}


def read(name):
    return (ROOT / name).read_text()


@pytest.mark.parametrize("flavour", ["cpu", "gpu", "torch"])
def test_the_stated_driver_is_that_of_the_pinned_cuda(flavour):
    line = rf"{flavour}\) requirements=(\S+) driver=(\S+)"
    requirements, driver = re.search(line, read("scripts/build-image")).groups()
    cuda = re.findall(r"^nvidia-cuda-runtime\S*==(\d+)", read(requirements), re.MULTILINE)
    assert driver == MINIMUM_DRIVERS[tuple(cuda)]
    assert re.search(rf"build-image {flavour}`.*\| {driver} \|", read("docs/sagemaker.md"), re.I)
    assert (f"ARG MINIMUM_DRIVER={driver}\n" in read("Dockerfile")) == (flavour == "gpu")


def test_the_weights_in_the_images_are_those_that_a_job_would_fetch():
    fetched = runpy.run_path(str(ROOT / "docker/fetch-weights"))
    assert fetched["REPOSITORY"] == TRANSFORMER_MODELS[BACKBONE]
    assert fetched["REVISION"] == REVISIONS[fetched["REPOSITORY"]]


def test_the_horovod_that_is_built_is_the_one_that_is_pinned():
    # Otherwise pip would build the pinned one itself, without MXNet.
    (built,) = re.findall(r"horovod==\S+", read("docker/horovod/build-wheel"))
    for requirements in ("requirements.txt", "requirements/cpu.txt", "requirements/torch.txt"):
        assert built in read(requirements).split()


def test_mxnet_does_not_warn_of_a_cudnn_that_is_compatible():
    (major,) = re.findall(r"^nvidia-cudnn\S*==(\d+)", read("requirements/gpu.in"), re.MULTILINE)
    assert major == "8"  # that of MXNet's build
    assert "MXNET_CUDNN_LIB_CHECKING=0" in read("Dockerfile")
