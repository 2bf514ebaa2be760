"""A local script job's handlers, and hints for its usual mistakes."""

import subprocess

import pytest

from mxtrain.local.scripts import model_and_script
from tests.script.helpers import write_code
from tests.serving.helpers import Server
from tests.support.jobs import MXTRAIN, local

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
@pytest.mark.parametrize("ending", ["", "raise SystemExit(1)", "time.sleep(600)"])
@pytest.mark.parametrize(("folder", "answer"), [("checkpoints", 1), ("model", 22)])
def test_a_later_run_replaces_the_handlers_only_with_the_model(
    tmp_path, blobs, code, folder, answer, ending
):
    out, script = tmp_path / "out", ["--entry-point=fit.py", f"--source-dir={code}"]
    local(out, {"training": blobs}, extra=script)
    writes = f"import time; open('{out / folder}/weights', 'w').close(); print('Saved'); {ending}"
    later = TRAINER.replace("__main__", "unused") + f"if __name__ == '__main__': {writes}"
    write_code(code, {"fit.py": later, "helper.py": "ANSWER = 22"})
    command = [*MXTRAIN, "local", f"--output={out}", *script]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as run:
        assert "Saved\n" in run.stdout
        if "sleep" in ending:
            run.kill()
        run.stdout.read()  # until its hosts have gone too

    def served():
        with Server(out) as server:
            return server.invoke("[]").json[1]

    assert served() == answer
    write_code(code, {"fit.py": "print('It only evaluates')"})
    local(out, {}, extra=script)
    assert served() == answer


def test_a_script_given_as_data_is_recognized(command, code):
    assert "use --entry-point" in command("local", code / "fit.py", code=1).err
