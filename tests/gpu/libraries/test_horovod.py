"""The image's Horovod, on GPUs that PyTorch backs."""

import functools

import pytest

from tests.gpu.jobs import trained, with_gpus
from tests.script.helpers import EXAMPLES
from tests.support.jobs import assert_close, local, weights_of

pytestmark = [pytest.mark.torch, pytest.mark.container]
DIGITS = EXAMPLES.parents[1] / "src/mxtrain/local/digits.npz"


def mpi(ranks):
    return {"sagemaker_mpi_enabled": "true", "sagemaker_mpi_num_of_processes_per_host": ranks}


@pytest.fixture(scope="module")
def on_cpu(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("cpu"), "with_horovod.py", 0, **mpi(1))


@pytest.mark.parametrize(("gpus", "hosts"), [(1, 1), (2, 1), (1, 2)])
def test_a_script_ends_with_real_mxnets_weights(tmp_path, on_cpu, gpus, hosts):
    assert_close(trained(tmp_path, "with_horovod.py", gpus, hosts, **mpi(gpus)), on_cpu, 1e-4)


def test_a_module_with_a_distributed_optimizer(tmp_path):
    channels = {"code": EXAMPLES, "train": DIGITS}
    run = functools.partial(local, channels=channels, sagemaker_program="horovod_module.py")
    run(tmp_path / "cpu", env=with_gpus(0), epochs=1, **mpi(1))
    assert "runs on PyTorch" in run(tmp_path / "gpu", env=with_gpus(2), epochs=1, **mpi(2))
    assert_close(weights_of(tmp_path / "gpu"), weights_of(tmp_path / "cpu"), 1e-4)
