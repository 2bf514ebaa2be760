import os
import subprocess
import sys

import numpy as np
import pytest

from mxtrain.runtime.builds import Installed
from mxtrain.runtime.cpus import usable_cpus
from tests.runtime.pretend import pretend_gpu
from tests.support.jobs import MXTRAIN, local


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"proc/self/cgroup": "0::/a/b", "sys/fs/cgroup/a/cpu.max": "350000 100000"}, 3),
        ({"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": "max 100000"}, 64),
        ({"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": "20000 100000"}, 1),
        (
            {
                "proc/self/cgroup": "3:cpu,cpuacct:/docker/abc",
                "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "200000",
                "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000",
            },
            2,
        ),
    ],
)
def test_threads_follow_the_quota(tmp_path, monkeypatch, files, expected):
    monkeypatch.delenv("MXTRAIN_CPUS")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    assert usable_cpus(tmp_path) == expected


def test_importing_mxnet_leaves_numpy_and_the_modules_as_they_were():
    from mxtrain.runtime.mxnet_import import mx

    assert (mx.nd.ones(2) * 3).asnumpy().tolist() == [3, 3]
    assert hasattr(np, "PZERO") == (int(np.__version__[0]) < 2)
    assert sys.modules.get("scipy.stats", "absent") is not None


def test_the_supervisor_loads_neither_mxnet_nor_numpy():
    program = "import sys, mxtrain.cli.train, mxtrain.supervisor.supervisor; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"mxnet", "torch", "numpy"} & set(loaded)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("status", "major", "message"),
    [(0, 9, "no kernels for GPU 0 (Test GPU, compute capability 9.0)"), (803, 8, "CUDA error 803")],
)
def test_an_unusable_gpu_fails_the_job(tmp_path, blobs, status, major, message):
    visible = pretend_gpu(tmp_path, major, status)
    local(tmp_path / "job", {"train": blobs}, env=visible, expect=1, engine="mxnet")
    failure = (tmp_path / "job/output/failure").read_text()
    assert message in failure
    assert "num_gpus=0" in failure


@pytest.mark.slow
@pytest.mark.skipif(Installed.here().torch, reason="PyTorch would take the GPU")
def test_the_doctor_names_a_gpu_that_nothing_installed_can_drive(tmp_path):
    environment = {**os.environ, **pretend_gpu(tmp_path, 9)}
    done = subprocess.run([*MXTRAIN, "doctor"], env=environment, capture_output=True, text=True)
    verdict = done.stdout.splitlines()[-1]
    assert done.returncode == 1
    assert "GPU 0 (Test GPU, compute capability 9.0)" in verdict
    assert "Use the torch image" in verdict
