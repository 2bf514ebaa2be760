"""Models as people pack them, and folders that change while they are served."""

import asyncio
import os
import shutil
import signal
from pathlib import Path

import pytest

import mxtrain
from mxtrain.job.errors import UserError
from mxtrain.serving.config import HandlerConfig, read_server_config
from mxtrain.serving.messages import HttpError, WorkerSpec
from mxtrain.serving.model_files import FirstVersion, Scratch
from mxtrain.serving.script_code import find_script
from tests.script.helpers import write_code
from tests.serving.helpers import Server, assert_near, rows, write_dense_model, write_script

BY_NAME = """
    import logging, os
    import beside_the_weights

    def model_fn(model_dir):
        logging.info("Loading in %s", os.getcwd())
        return open("kind.txt").read()

    def transform_fn(model, *_): return [model, beside_the_weights.NAME]
"""


@pytest.fixture
def scratch():
    folder = Scratch()
    yield folder
    folder.remove()


@pytest.fixture
def find(tmp_path, scratch):
    """Writes the files, and gives the model's folder and the script, from the top."""

    def found(*names, **variables):
        write_code(tmp_path, {n: "def model_fn(_): pass" * ("plain" not in n) for n in names})
        model, script = asyncio.run(find_script(tmp_path, read_server_config(variables), scratch))
        paths = [model, Path(script.folder, script.program)] if script else [model]
        return [str(path.relative_to(tmp_path)) for path in paths]

    return found


@pytest.mark.parametrize(
    ("weights", "script", "folder"),
    [
        ("m.params", "code/inference.py", "."),
        ("inner/m.params", "code/inference.py", "."),
        ("mine/m.params", "mine/code/inference.py", "mine"),
        ("opt/ml/model/m.params", "opt/ml/model/code/inference.py", "opt/ml/model"),
        ("m.params", "inference.py", "."),
        ("mine/m.params", "mine/inference.py", "mine"),
        ("mine/m.params", "mine/src/inference.py", "mine"),
        ("a/b/m.params", "a/inference.py", "a/b"),
        ("mine/m.params", "mine/Code/inference.py", "mine"),
    ],
)
def test_the_script_is_found_wherever_it_was_packed(find, weights, script, folder):
    litter = ["__MACOSX/code/._inference.py", "code/.ipynb_checkpoints/inference.py", ".DS_Store"]
    assert find(weights, script, *litter) == [folder, script]


def test_the_script_is_found_through_a_link_and_beside_one_file_of_a_pair(tmp_path, scratch):
    write_code(tmp_path, {"src/inference.py": "\ufefftransform_fn = 1", "top/mine/m.params": ""})
    (tmp_path / "top/mine/code").symlink_to(tmp_path / "src")
    (tmp_path / "top/mine/loop").symlink_to(tmp_path / "top")
    for name in ("top", "top/mine/m.params"):
        _, script = asyncio.run(find_script(tmp_path / name, read_server_config({}), scratch))
        assert script.folder == str(tmp_path / "top/mine/code")


def test_handlers_are_never_left_out_silently(find, caplog):
    assert find("m.params", "code/plain.py", "plain/inference.py", "lib/other.py") == ["."]
    assert find("venv/pyvenv.cfg", "venv/x/inference.py") == ["."]
    assert find("code/serve.py") == ["."]
    assert "handlers in code/serve.py are not used" in caplog.text
    assert find(SAGEMAKER_PROGRAM="serve.py") == [".", "code/serve.py"]
    with pytest.raises(UserError, match=r"a/inference\.py, b/inference\.py"):
        find("a/inference.py", "b/inference.py")


@pytest.mark.slow
def test_a_handler_opens_files_by_name_in_a_folder_that_was_packed_twice(tmp_path):
    model = write_script(tmp_path / "packed" / "mine", BY_NAME)
    write_code(model, {"kind.txt": "elm", "beside_the_weights.py": "NAME = 'oak'"})
    shutil.make_archive(tmp_path / "outer" / "model", "gztar", tmp_path / "packed")
    with Server(shutil.make_archive(tmp_path / "download", "zip", tmp_path / "outer")) as server:
        assert server.invoke("1").json == ["elm", "oak"]
        assert "Loading in /" in server.log


def test_the_parts_of_a_model_need_not_share_a_folder(tmp_path):
    reference = write_dense_model(tmp_path / "weights", shape=(2, 2))
    (tmp_path / "weights/model-shapes.json").rename(tmp_path / "model-shapes.json")
    model = mxtrain.load(tmp_path)
    assert model.input_shape == (2, 2)
    assert_near(model.predict(rows(2, (2, 2))), reference(rows(2)))
    shutil.copy(tmp_path / "model-shapes.json", write_code(tmp_path / "other", {"x": ""}))
    with pytest.raises(UserError, match=r"2 files named model-shapes\.json"):
        mxtrain.load(tmp_path)


@pytest.mark.slow
def test_a_new_worker_serves_the_model_of_the_start(tmp_path):
    first = write_dense_model(tmp_path / "model")
    with Server(tmp_path / "model") as server:
        shutil.rmtree(tmp_path / "model")
        write_dense_model(tmp_path / "model", seed=1)
        os.kill(server.worker_pids[0], signal.SIGKILL)
        server.wait_for_log("is ready", count=2)
        assert_near(server.invoke(rows(2)).json, first(rows(2)))


@pytest.mark.parametrize("name", ["model-0000.params", "model-0001.params", "model.json"])
def test_with_no_copy_a_changed_model_is_not_loaded_again(tmp_path, scratch, name):
    write_dense_model(tmp_path)
    (tmp_path / "requests.log").touch()
    spec = WorkerSpec("", str(tmp_path), None, None, 1, HandlerConfig())
    version = FirstVersion(tmp_path, scratch, may_copy=False)
    (tmp_path / "requests.log").write_text("one more")
    assert version.spec_for_replacement(spec) == spec
    (tmp_path / name).write_text("other")
    with pytest.raises(HttpError, match="has changed"):
        version.spec_for_replacement(spec)
