import json
import subprocess
import sys

import pytest

import mxtrain
from mxtrain.networks.pretrained import REVISIONS
from tests.data.helpers import images, logged, write, write_folders
from tests.support.datasets import mixed_table
from tests.support.jobs import MXTRAIN
from tests.support.timm import write_timm_weights

PROGRAM = """
import sys
from mxtrain.cli.main import main
code = main(sys.argv[1:])
assert "mxnet" not in sys.modules
sys.exit(code)
"""


def inspect(*arguments):
    command = [sys.executable, "-c", PROGRAM, "inspect", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.fixture
def data(tmp_path):
    rows = (f"{'ffm'[n % 3]},{n}.5,{n % 3 // 2}\n" for n in range(30))
    write(tmp_path / "data/notes.txt", "")
    return write(tmp_path / "data/t.csv", "Label,Age,Code\n" + "".join(rows)).parent


def test_it_prints_what_a_job_would_do_and_writes_nothing(data, tmp_path, command):
    before = sorted(tmp_path.rglob("*"))
    done = inspect(data, "--set", "epochs=3")
    for text in (
        "Training data: 30 samples, a table in the train channel",
        "Features: 'age', 'code'",
        "Not used in train: notes.txt",
        f"  f        20 {'#' * 30}\n  m        10 {'#' * 15}\n",
        "t.csv, line 2: 'f' [0.5, 0]",
        "epochs=3 (user)",
        "network=table_mlp (recipe)",
        "WARNING: Column 'code' may leak the label",
    ):
        assert text in done.stdout, done.stderr
    assert sorted(tmp_path.rglob("*")) == before
    wrong = "--set", "label_column=age", "--set", "ignore_columns=label"
    assert "regression target" in command("inspect", data, *wrong, code=1).err


@pytest.mark.slow
def test_it_describes_a_job_that_starts_from_published_weights(tmp_path, monkeypatch):
    cached = tmp_path / "hub/models--timm--resnet18.a1_in1k/snapshots"
    write_timm_weights(cached / REVISIONS["timm/resnet18.a1_in1k"] / "model.safetensors", 1000)
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    photos = write_folders(tmp_path / "photos", images(size=(80, 80)))
    job = [*MXTRAIN, "inspect", photos, "--use-pretrained-model", "true", "--network=resnet18_v1"]
    done = subprocess.run(job, capture_output=True, text=True)
    assert "use_pretrained_model=True (user)" in done.stdout, done.stderr


@pytest.mark.slow
def test_a_local_jobs_summary_names_the_columns_that_it_dropped(tmp_path):
    mixed_table(30).to_csv(tmp_path / "t.csv", index=False)
    job = [*MXTRAIN, "local", tmp_path / "t.csv", "--output", tmp_path / "out", "--epochs=1"]
    done = subprocess.run(job, capture_output=True, text=True, check=True)
    assert "\nColumns not used (2): 'customer_id', 'note'\n" in done.stdout


def test_a_job_says_the_same_in_its_last_lines_report_and_metrics(data, tmp_path, command):
    with logged() as lines:
        mxtrain.fit(None, data, output=tmp_path / "out", epochs=1)
    found = json.loads(command("inspect", data, "--json", "--set", "epochs=1").out)
    log, results = "\n".join(lines), tmp_path / "out/output/data"
    metrics = json.loads((results / "metrics.json").read_text())
    assert (metrics["data"], metrics["warnings"]) == (found["data"], found["warnings"])
    assert metrics["settings"].items() <= found["settings"].items()
    (warning,) = metrics["warnings"]
    assert log.count(warning) == 2
    assert warning in log.splitlines()[-2]
    assert "Label: column 'label'" in log
    page = (results / "report.html").read_text()
    assert "may leak the label" in page
    assert "notes.txt" in page


@pytest.mark.slow
@pytest.mark.parametrize("command", ["inspect", "local"])
def test_a_name_that_the_locale_lacks_is_escaped(tmp_path, monkeypatch, command):
    for name, value in {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}.items():
        monkeypatch.setenv(name, value)
    rows = "".join(f"{n}.5,{('Köln', 'Paris')[n % 2]}\n" for n in range(30))
    write(tmp_path / "data/t.csv", "age,label\n" + rows)
    done = subprocess.run(
        [sys.executable, "-m", "mxtrain", command, "data", "--epochs", "1"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert r"'K\xf6ln'" in done.stdout
    assert "UnicodeEncodeError" not in done.stdout + done.stderr
