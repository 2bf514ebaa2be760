import pytest

from mxtrain.engines.mxnet.devices import check_precision, choose_gpus, choose_kvstore
from mxtrain.job.errors import UserError
from mxtrain.job.settings import Settings
from mxtrain.runtime import gpus
from mxtrain.runtime.gpus import Gpu, GpuSurvey

FOUR = GpuSurvey(tuple(Gpu(index, "A10G", (8, 6)) for index in range(4)))


@pytest.mark.parametrize(
    ("given", "indices"),
    [
        ({}, [0, 1, 2, 3]),
        ({"gpus": (3, 1)}, [3, 1]),
        ({"num_gpus": 2}, [0, 1]),
        ({"num_gpus": 0}, []),
    ],
)
def test_choice_of_gpus(given, indices):
    assert [gpu.index for gpu in choose_gpus(Settings(**given), FOUR, cuda_build=True)] == indices


@pytest.mark.parametrize(
    ("given", "survey", "cuda_build", "message"),
    [
        ({}, FOUR, False, "CPU build"),
        ({"gpus": (4,)}, FOUR, True, "asks for GPU 4, but this host has 4"),
        ({"num_gpus": 1}, GpuSurvey(), True, "this host has 0"),
        ({}, GpuSurvey((Gpu(0, "K80", (3, 7)),)), True, "no kernels"),
    ],
)
def test_the_cpu_is_never_a_silent_fallback(given, survey, cuda_build, message):
    with pytest.raises(UserError, match=message):
        choose_gpus(Settings(**given), survey, cuda_build=cuda_build)


def test_a_gpu_without_its_driver_is_noticed(tmp_path, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    monkeypatch.setattr(gpus, "load_driver", lambda: None)
    assert gpus.survey_gpus(tmp_path) == GpuSurvey()
    (tmp_path / "nvidia0").touch()
    assert "driver library" in gpus.survey_gpus(tmp_path).problem


@pytest.mark.parametrize(
    ("asked", "hosts", "count", "kind"),
    [
        (None, 1, 0, "local"),
        (None, 1, 4, "device"),
        (None, 2, 1, "dist_sync"),
        (None, 2, 4, "dist_device_sync"),
        ("local", 1, 4, "local"),
    ],
)
def test_choice_of_kvstore(asked, hosts, count, kind):
    assert choose_kvstore(asked, hosts, count)[0] == kind


def test_float16_on_the_cpu_is_explained():
    with pytest.raises(UserError, match="needs a GPU"):
        check_precision(Settings(precision_dtype="float16"), [])
