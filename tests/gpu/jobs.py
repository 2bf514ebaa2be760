"""Script jobs on so many GPUs, beside the same script in real MXNet on the CPU."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.gpu.helpers import REAL_GPUS
from tests.support.jobs import local

STYLES = Path(__file__).with_name("styles")
ON_PYTORCH = "mx.gpu() runs on PyTorch"
LOAD_IN_STOCK_MXNET = """
import sys, numpy
from mxtrain.runtime.mxnet_import import mx
symbol, weights, _ = mx.model.load_checkpoint(sys.argv[1] + "/model", 0)
executor = symbol.simple_bind(mx.cpu(), data=(1, 3, 8, 8))
executor.copy_params_from(weights)
scores = executor.forward(data=numpy.ones((1, 3, 8, 8)))[0].asnumpy()
assert "mxtrain.gpu.install" not in sys.modules
numpy.savez(sys.argv[1] + "/read", scores=scores, **{n: w.asnumpy() for n, w in weights.items()})
"""


def with_gpus(count):
    """The variables of a process that has so many."""
    if REAL_GPUS and count > len(REAL_GPUS):
        pytest.skip(f"needs {count} GPUs")
    return {
        "CUDA_VISIBLE_DEVICES": ",".join(REAL_GPUS[:count]),
        "MXTRAIN_SIMULATED_GPUS": "0" if REAL_GPUS else str(count),
    }


def trained(output, program, gpus, hosts=1, **given):
    """The weights that the job saves and their prediction, as stock MXNet reads them."""
    pytest.importorskip("sagemaker_training")
    given |= {"sagemaker_program": program}
    log = local(output, {"code": STYLES}, hosts=hosts, env=with_gpus(gpus), **given)
    processes = hosts * given.get("sagemaker_mpi_num_of_processes_per_host", 1)
    assert log.count(ON_PYTORCH) == processes * bool(gpus), log
    assert "on the CPU" not in log
    command = [sys.executable, "-c", LOAD_IN_STOCK_MXNET, output / "model"]
    subprocess.run(command, env=os.environ | with_gpus(0), check=True)
    return dict(np.load(output / "model/read.npz"))
