"""Invalid script jobs, and their error messages."""

import collections
import json
import pickle

import pytest

from mxtrain.gpu.choice import has_torch, obstacle
from mxtrain.job.config import Hosts
from mxtrain.job.errors import UserError
from mxtrain.job.paths import Paths
from mxtrain.runtime.gpus import Gpu
from mxtrain.runtime.mxnet_import import mx
from mxtrain.script import mpi
from mxtrain.script.entry_point import command_for
from mxtrain.script.inside.server import load_optimizer
from mxtrain.script.launcher import script_launcher
from mxtrain.script.mpi import OPTIONS_KEY
from mxtrain.script.source import fetch_code
from mxtrain.script.spec import ScriptSpec
from tests.runtime.pretend import pretend_gpu
from tests.script.helpers import assert_fails, script_job, write_code


def launcher_for(root, **hyperparameters):
    paths = Paths(root)
    paths.config.mkdir(parents=True)
    given = {"sagemaker_program": '"train.py"', **hyperparameters}
    (paths.config / "hyperparameters.json").write_text(json.dumps(given))
    return script_launcher(paths, Hosts())


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"sagemaker_mpi_num_of_processes_per_host": "0"}, "processes_per_host='0': should be"),
        ({"sagemaker_mpi_enabled": "true", OPTIONS_KEY: '"-np 3"'}, "'-np'.*processes_per_host"),
        ({"sagemaker_mpi_enabled": '"True"', OPTIONS_KEY: "-mca pml"}, "needs a name and a value"),
        ({"_ps_port": "70000"}, "_ps_port='70000': should be less"),
        ({"sagemaker_mxtrain_interface": "legacy"}, "'script' or 'function'"),
        ({"sagemaker_mxtrain_max_restart": "1"}, "did you mean sagemaker_mxtrain_max_restarts"),
        ({"sagemaker_mxtrain_startup_timeout": "0"}, "sagemaker_mxtrain_startup_timeout='0'"),
        ({"sagemaker_program": "../train.py"}, "relative to the source folder and inside it"),
    ],
)
def test_bad_hyperparameters(tmp_path, monkeypatch, given, message):
    monkeypatch.setattr(mpi, "check_installed", lambda: None)
    with pytest.raises(UserError, match=message):
        launcher_for(tmp_path, **given)


def test_false_in_any_encoding_and_a_scripts_own_names_mean_nothing(tmp_path):
    launcher = launcher_for(
        tmp_path, sagemaker_mpi_enabled="False", _ps_port='"8001"', max_restarts="x"
    )
    assert (launcher.options.port, launcher.settings.max_restarts) == (8001, 0)


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"src/train.py": ""}, ["There is no 'train.py'", "contains src/"]),
        ({"sourcedir.tar.gz": "<html>"}, ["sourcedir.tar.gz is not a complete .tar.gz"]),
    ],
)
def test_code_that_is_not_there(tmp_path, files, words):
    source = write_code(tmp_path / "source", files)
    (tmp_path / "code").mkdir()
    with pytest.raises(UserError) as raised:
        fetch_code(ScriptSpec("train.py", str(tmp_path / "code"), str(source), [], "", None, False))
    assert all(word in str(raised.value) for word in words), raised.value


def test_code_is_not_copied_into_itself(tmp_path):
    (tmp_path / "out/code").mkdir(parents=True)
    spec = ScriptSpec(
        "train.py", str(tmp_path / "out/code"), str(tmp_path), [], "auto", None, False
    )
    with pytest.raises(UserError, match="would be copied into itself"):
        fetch_code(spec)


@pytest.mark.parametrize("content", [b"#!/bin/sh\r\nls\r\n", b"\xef\xbb\xbf#!/bin/sh\nls\n"])
def test_a_shell_script_as_windows_saves_it(tmp_path, content):
    (tmp_path / "run.sh").write_bytes(content)
    spec = ScriptSpec("run.sh", str(tmp_path), None, [], "auto", None, wants_servers=False)
    with pytest.raises(UserError, match=r"run\.sh has Windows line endings.*LF"):
        command_for("executable", spec, tmp_path, [])


@pytest.mark.parametrize("name", sorted(mx.optimizer.Optimizer.opt_registry))
def test_servers_load_every_optimizer_of_mxnet(name):
    schedule = mx.lr_scheduler.MultiFactorScheduler([5], 0.5, base_lr=0.3, warmup_steps=2)
    sent = mx.optimizer.create(name, learning_rate=0.3, lr_scheduler=schedule)
    loaded = load_optimizer(mx, pickle.dumps(sent, 0), [])
    assert (type(loaded), loaded.lr_scheduler(6)) == (type(sent), 0.15)


@pytest.mark.parametrize("extra", [print, collections.ChainMap(), mx.cpu(), mx.nd.save])
def test_servers_load_nothing_else(extra):
    sent = mx.optimizer.SGD()
    sent.extra = extra
    with pytest.raises(UserError, match=r"only subclasses.*update_on_kvstore=False"):
        load_optimizer(mx, pickle.dumps(sent, 0), [])


def test_where_mxnets_own_kernels_will_not_do():
    old, new = Gpu(0, "T4", (7, 5)), Gpu(1, "B200", (10, 0))
    assert obstacle([], cuda_build=False, torch=True) is None
    assert obstacle([old], cuda_build=True, torch=True) is None
    assert obstacle([old, new], cuda_build=True, torch=False) is None
    assert "no kernels for GPU 1 (B200" in obstacle([old, new], cuda_build=True, torch=True)
    assert "no kernels for GPU 1 (B200" in obstacle([new], cuda_build=True, torch=False)
    assert "CPU build, which cannot drive GPU 0 (T4" in obstacle(
        [old], cuda_build=False, torch=True
    )


@pytest.mark.slow
@pytest.mark.skipif(has_torch(), reason="needs an environment without PyTorch")
def test_a_script_that_uses_a_gpu_without_kernels_is_told_the_way_out(tmp_path):
    script = """
        import mxnet as mx
        gpus = [mx.gpu(index) for index in range(int(os.environ["SM_NUM_GPUS"]))]
        print("on the CPU", mx.nd.ones(2).sum().asscalar(), mx.cpu() in gpus)
        try:
            mx.nd.zeros(1, gpus[0])
        except mx.MXNetError:
            print("fell back quietly")
    """
    with script_job(tmp_path, {"train.py": script}).start(env=pretend_gpu(tmp_path, 9)) as job:
        assert_fails(job, "Test GPU, compute capability 9.0", "torch image", "g5 instance")
    assert "on the CPU 2.0 False" in job.log()


@pytest.mark.parametrize("name", mpi._LAUNCH_PARAMETERS)
def test_an_mpi_parameter_that_the_job_sets_itself_is_dropped(name, caplog):
    assert mpi.parse_options(f"-mca {name} t -mca pml ob1") == ["-mca", "pml", "ob1"]
    assert f"{name} is ignored" in caplog.text
