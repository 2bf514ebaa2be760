"""Drivers that are too old for the installed build, through a real library and real processes."""

import json
import os
import subprocess
import sys

import pytest

from tests.runtime.pretend import pretend_gpu, pretend_mxnet_cuda, pretend_torch
from tests.support.jobs import local

FOR_SCRIPT = """
import json
from mxtrain.runtime.builds import prepare_driver_for_script
from mxtrain.runtime.gpus import survey_gpus
print(json.dumps(prepare_driver_for_script(survey_gpus())))
"""


def for_script(environment):
    return run(FOR_SCRIPT, environment)


def run(program, environment):
    ours = ("MXNET_USE_FUSION", "NVIDIA_TF32_OVERRIDE")
    inherited = {name: value for name, value in os.environ.items() if name not in ours}
    command = [sys.executable, "-c", program]
    return subprocess.run(command, env=inherited | environment, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("release", "torch_cuda", "has", "needs"),
    [
        ("440.33.01", None, "CUDA 10.2", "mxnet-cu112 is built for CUDA 11 and needs driver 450."),
        pytest.param(
            "470.57.02",
            "12.8",
            "CUDA 11.4",
            "2.11.0 is built for CUDA 12 and needs driver 525.",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            "535.104.05",
            "13.0",
            "CUDA 12.2",
            "2.11.0 is built for CUDA 13 and needs driver 580.",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_an_old_driver_fails_a_job_and_a_script(tmp_path, blobs, release, torch_cuda, has, needs):
    build = pretend_torch(tmp_path, torch_cuda) if torch_cuda else pretend_mxnet_cuda(tmp_path)
    environment = pretend_gpu(tmp_path, 9 if torch_cuda else 7, release=release) | build
    local(tmp_path / "job", {"train": blobs}, env=environment, expect=1)
    failure = (tmp_path / "job/output/failure").read_text()
    for message, way_out in (
        (failure, "num_gpus=0"),
        (for_script(environment).stderr, "DEVICES=-1"),
    ):
        assert f"driver {release} for {has}" in message
        assert needs in message
        assert way_out in message


@pytest.mark.parametrize(
    ("release", "given", "variables"),
    [
        ("470.57.02", {}, {"MXNET_USE_FUSION": "0"}),
        ("470.57.02", {"MXNET_USE_FUSION": "1"}, {}),
        ("535.104.05", {}, {}),
    ],
)
def test_a_script_loses_fusion_only_where_the_driver_cannot_run_it(
    tmp_path, release, given, variables
):
    environment = pretend_gpu(tmp_path, 7, release=release) | pretend_mxnet_cuda(tmp_path) | given
    assert json.loads(for_script(environment).stdout) == variables


@pytest.mark.slow
@pytest.mark.parametrize(
    ("has_script", "variable"), [(True, "MXNET_USE_FUSION"), (False, "NVIDIA_TF32_OVERRIDE")]
)
def test_an_endpoint_turns_off_fusion_for_a_script_and_tensor_float_for_a_model(
    tmp_path, has_script, variable
):
    environment = pretend_gpu(tmp_path, 8, release="470.57.02") | pretend_mxnet_cuda(tmp_path)
    program = f"""
from mxtrain.serving.config import read_server_config
from mxtrain.serving.models import Models
models = Models(read_server_config({{}}))
environment = models._environment(None, has_script={has_script})
print(dict(environment.variables)[{variable!r}])
"""
    assert run(program, environment).stdout == "0\n"
