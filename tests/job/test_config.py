import json

import pytest

from mxtrain.job.errors import UserError
from mxtrain.job.paths import Paths
from mxtrain.launch.job_spec import read_job


def job_in(root, *channels, encoding="utf-8", **files):
    paths = Paths(root)
    paths.config.mkdir(parents=True)
    for name in channels:
        (paths.channels / name).mkdir(parents=True)
    for name, content in files.items():
        text = content if isinstance(content, str) else json.dumps(content)
        (paths.config / f"{name}.json").write_text(text, encoding)
    return read_job(paths)


def test_without_config_files_it_is_one_host_with_defaults(tmp_path):
    job = job_in(tmp_path, "train")
    assert (len(job.hosts.names), job.hosts.rank, job.hyperparameters.values) == (1, 0, {})
    assert job.channels.train.path == tmp_path / "input/data/train"


def test_hosts_have_one_order_whatever_the_file_says(tmp_path):
    config = {
        "current_host": "b-2",
        "hosts": ["b-2", "z", "b-10"],
        "network_interface_name": "ethwe",
    }
    hosts = job_in(tmp_path, resourceconfig=config).hosts
    assert (hosts.names, hosts.rank) == (("b-10", "b-2", "z"), 1)


@pytest.mark.parametrize(
    ("names", "train", "validation"),
    [(["training", "test"], "training", "test"), (["code", "photos", "Val"], "photos", "Val")],
)
def test_channel_names(tmp_path, names, train, validation):
    channels = job_in(tmp_path, *names).channels
    assert (channels.train.name, channels.validation.name) == (train, validation)


def test_two_candidates_for_training_are_not_guessed_between(tmp_path):
    with pytest.raises(UserError, match=r"found: a, b"):
        _ = job_in(tmp_path, "a", "b").channels.train


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(tmp_path, encoding):
    job = job_in(tmp_path, encoding=encoding, hyperparameters='{\r\n"epochs": "3"\r\n}\r\n')
    assert job.config.run.epochs == 3


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"hyperparameters": '{\n"a": 1,\n]'}, r"hyperparameters.json is not valid JSON.*line"),
        ({"hyperparameters": "[" * 200_000}, "nested too deeply|not valid JSON"),
        (
            {
                "hyperparameters": {"max_restarts": 1},
                "inputdataconfig": {"train": {"TrainingInputMode": "Pipe"}},
            },
            "does not work with Pipe",
        ),
        ({"hyperparameters": [1]}, "one JSON object"),
        ({"inputdataconfig": {"train": 1}}, "channel 'train'"),
        ({"resourceconfig": {"hosts": ["a", "b"], "current_host": "c"}}, "current_host"),
        (
            {
                "resourceconfig": {"hosts": ["a", "b"], "current_host": "a"},
                "hyperparameters": {"kv_store": "device"},
            },
            "a separate model",
        ),
    ],
)
def test_bad_config_is_named(tmp_path, files, message):
    with pytest.raises(UserError, match=message):
        job_in(tmp_path, **files)
