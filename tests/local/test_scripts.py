"""A local script job's handlers, and hints for its usual mistakes."""

import pytest

from mxtrain.local.scripts import model_and_script
from tests.script.helpers import write_code
from tests.serving.helpers import Server
from tests.support.jobs import local

TRAINER = """
import os
from helper import ANSWER

def model_fn(model_dir):
    return open(model_dir + "/weights").read()

def transform_fn(model, body, content_type, accept):
    return [model, ANSWER]

if __name__ == "__main__":
    name = os.environ["SM_CHANNEL_TRAINING"][-8:]
    open(os.environ["SM_MODEL_DIR"] + "/weights", "w").write(name)
"""


@pytest.fixture
def code(tmp_path):
    return write_code(tmp_path / "src", {"fit.py": TRAINER, "helper.py": "ANSWER = 1"})


@pytest.mark.slow
def test_a_missing_source_dir_or_channel_gets_a_hint(tmp_path, blobs, code):
    script = [f"--entry-point={code}/fit.py"]
    log = local(tmp_path / "out", {"train": blobs}, extra=script, expect=1)
    assert log.endswith(f"To include helper, add --source-dir {code}\n")
    log = local(
        tmp_path / "out", {"train": blobs}, extra=[*script, f"--source-dir={code}"], expect=1
    )
    assert log.endswith("Add --channel training=PATH\n")


@pytest.mark.slow
def test_the_model_is_served_by_the_code_that_trained_it(tmp_path, blobs, code):
    out, script = tmp_path / "out", ["--entry-point=fit.py", f"--source-dir={code}"]
    local(out, {"training": blobs}, extra=script)
    write_code(code, {"helper.py": "ANSWER = 22"})
    local(out, {"train": blobs}, extra=script, expect=1)  # it changes nothing
    for model, flags, answer in ((out, [], 1), (out / "model", [], 1), (out, script, 22)):
        with Server(model, flags=flags) as server:
            assert server.invoke("[]").json == ["training", answer]

    local(out, {"train": blobs}, network="mlp", epochs=1, report=False)
    assert model_and_script(out) == (out / "model", None)


@pytest.mark.slow
@pytest.mark.parametrize(("written", "answer"), [("checkpoints/epoch", 1), ("model/weights", 22)])
def test_a_failed_run_replaces_the_handlers_only_with_the_model(
    tmp_path, blobs, code, written, answer
):
    out, script = tmp_path / "out", ["--entry-point=fit.py", f"--source-dir={code}"]
    local(out, {"training": blobs}, extra=script)
    helper = f"""
        import os
        ANSWER = 22
        if "SM_CHANNEL_TRAIN" in os.environ:
            open({str(out / written)!r}, "w").write("training")
    """
    write_code(code, {"helper.py": helper})
    local(out, {"train": blobs}, extra=script, expect=1)
    with Server(out) as server:
        assert server.invoke("[]").json == ["training", answer]


def test_a_script_given_as_data_is_recognized(command, code):
    assert "use --entry-point" in command("local", code / "fit.py", code=1).err
