"""The manual stays short, its links and names exist, and its examples run."""

import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
from pathlib import Path

import cv2
import numpy as np
import pandas
import pytest

import mxtrain
from mxtrain.networks.pretrained import REVISIONS
from mxtrain.runtime.mxnet_import import mx
from tests.serving.helpers import Server
from tests.support.containers import docker, image
from tests.support.ecr import path_with_stand_ins
from tests.support.jobs import MXTRAIN, TIMEOUT
from tests.support.manual import DIGITS, PAGES, ROOT, blocks, commands, write_inputs
from tests.support.timm import write_timm_weights

SHORT_ON_A_CPU = ["--set=epochs=1", "--set=batch_size=4"]
SHORT_CLUSTERING = ["--set=autoencoder_steps=3", "--set=refine_steps=0"]
CI = (ROOT / ".ci/run").read_text()


def test_the_manual_is_short():
    written = [page for page in PAGES if page.name != "hyperparameters.md"]
    assert len(written) <= 16
    assert sum(len(page.read_text().split()) for page in written) <= 18_000


def test_the_readme_lists_every_page():
    assert [page for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links(page):
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        titles = re.findall(r"^#+ (.*)", target.read_text() if anchor else "", re.MULTILINE)
        anchors = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
        assert not anchor or anchor in anchors, (file, anchor)


def test_the_files_benchmarks_and_variables_that_it_names_exist():
    text = " ".join(page.read_text() for page in PAGES)
    source = " ".join(file.read_text() for file in (ROOT / "src").rglob("*.py"))
    paths = re.findall(
        r"`((?:scripts|tests|local_test|requirements)/[\w./-]+|\w+/[\w/]+\.py)", text
    )
    modules = re.findall(r"\bbenchmarks(?:\.[a-z_]+)+", text)
    paths += [name.replace(".", "/") for name in modules]
    folders = (ROOT, ROOT / "src/mxtrain")
    assert [p for p in paths if not any([*f.glob(p), *f.glob(f"{p}.py")] for f in folders)] == []
    variables = set(re.findall(r"\b(?:MXTRAIN|SAGEMAKER|MMS)_[A-Z_]+", text))
    assert {name for name in variables if name not in source} == {"SAGEMAKER_HANDLER"}  # AWS only


def is_for_the_sdk(text):
    return bool(re.search(r"from sagemaker|[Ee]stimator", text))


def test_no_example_escapes_the_tests():
    """The tests below run each kind of example, except those that CI's own steps run."""
    assert {kind for _, kind, _ in blocks()} == {"sh", "python", "text"}
    here = ("mxtrain ", "curl ", "MXTRAIN_SIMULATED_GPUS=", "docker run ")
    here += ("registry=", "aws ", "docker tag ", "scripts/push-image ")
    extras = re.findall(r"^(\w+) = \[", (ROOT / "pyproject.toml").read_text(), re.MULTILINE)
    for words in filter(None, commands("")):
        if words[:2] == ["pip", "install"]:  # local_test/install_check.sh installs for real
            assert set(re.fullmatch(r"\.\[(.*)\]", words[2])[1].split(",")) <= set(extras)
        elif not " ".join(words).startswith(here):
            assert f"\n{' '.join(words)}" in CI
    cases = " ".join(file.read_text() for file in (ROOT / "local_test/sdk").glob("v*.py"))
    run = re.findall(r'run_example\(\s*"(.*?)", "(.*?)"', cases)
    for page, _, text in (each for each in blocks("python") if is_for_the_sdk(each[2])):
        assert any(page == theirs and words in text for theirs, words in run), text
    for case in ("v2:endpoint", "v2:script_endpoint", "v2_cloud:tuning", "v3:script_on_two"):
        assert case in CI


def test_the_push_to_ecr(tmp_path):
    (text,) = (text for *_, text in blocks("sh") if "push-image" in text)
    text = text.replace("ACCOUNT", "111122223333").replace("REGION", "eu-west-1")
    variables = {"PATH": path_with_stand_ins(tmp_path)}
    subprocess.run(["bash", "-e", "-c", text], cwd=ROOT, env=variables, input=b"", check=True)
    uri = "111122223333.dkr.ecr.eu-west-1.amazonaws.com/mxtrain:gpu"
    calls = (tmp_path / "calls").read_text()
    assert f"docker tag mxtrain:gpu {uri}\n" in calls and f"docker push {uri}\n" in calls


@pytest.fixture
def home(tmp_path, monkeypatch):
    write_inputs(tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def run_command(words, variables=()):
    if words[0] == "local" and "--entry-point" not in words:
        words = words + (SHORT_CLUSTERING if "dec" in words else SHORT_ON_A_CPU)
        if "--output" not in words:  # examples on several pages share a default folder
            words.append("--fresh")
    done = subprocess.run(
        [*MXTRAIN, *words], env=os.environ | dict(variables), capture_output=True, timeout=TIMEOUT
    )
    assert done.returncode == 0, (words, (done.stdout + done.stderr).decode())
    return (done.stderr + done.stdout).decode()


def serve_and_ask(serve, curl):
    with Server(Path(serve[2]), flags=serve[3:]) as server:
        address = curl[-1].replace("8080", str(server.port))
        return json.loads(subprocess.check_output([*curl[:-1], "--noproxy", "*", address]))


def test_the_readmes_first_screen(home):
    local, serve, curl = commands("mxtrain ", "curl ")[:3]
    *_, following = run_command(local[1:]).splitlines()
    assert shlex.split(following)[2:] == ["serve", str(home / "out/model")]
    stock = mx.gluon.SymbolBlock.imports(
        "out/model/model-symbol.json", "data", "out/model/model-0000.params"
    )
    scores = stock(mx.nd.array(json.loads(Path("samples.json").read_text()))).asnumpy()
    assert serve_and_ask(serve, curl) == {"digits": scores.argmax(axis=1).tolist()}


@pytest.mark.torch
def test_a_script_on_a_simulated_gpu(home):
    ((variable, _, *words),) = commands("MXTRAIN_SIMULATED_GPUS=")
    log = run_command(words, [variable.split("=")])
    assert "mx.gpu() runs on PyTorch" in log and "Validation-accuracy=0.9" in log


@pytest.mark.slow
def test_the_other_commands_and_the_log_lines_shown(home):
    cached = home / "hub/models--timm--resnet18.a1_in1k/snapshots"
    write_timm_weights(cached / REVISIONS["timm/resnet18.a1_in1k"] / "model.safetensors", 1000)
    remaining, log = iter(commands("mxtrain ", "curl ")[3:]), ""
    for words in remaining:
        if words[1] == "serve":
            assert sorted(serve_and_ask(words, next(remaining))["classes"]) == ["cat", "dog"]
        else:
            log += run_command(words[1:], {"HF_HUB_CACHE": str(home / "hub")})
    real = {re.sub(r"\d[\d.,]*", "0", line) for line in log.splitlines()}
    for *_, text in blocks("text"):
        assert set(re.sub(r"\d[\d.,]*", "0", text).splitlines()) <= real


@pytest.mark.container
def test_docker_commands(home):
    for _, run, *words in commands("docker run "):
        line = shlex.join(words).replace("$PWD", str(home)).replace("--gpus all", "")
        words = shlex.split(line.partition(" '>' ")[0].replace("mxtrain:gpu", image()))
        docker(run, "--rm", "--network=none", "--cpus=1", *words)
    assert (home / "model/model.json").exists()


def run_python(page, **given):
    """Run the page's examples in turn, and return their variables."""
    for name, _, text in blocks("python"):
        if name == f"docs/{page}" and not is_for_the_sdk(text):
            Path("example.py").write_text(text)
            given = runpy.run_path("example.py", {"mx": mx, "mxtrain": mxtrain} | given)
    return given


def test_each_page_with_python_has_a_test():
    pages = {page for page, _, text in blocks("python") if not is_for_the_sdk(text)}
    tested = re.findall(r'= run_python\(\s*"(.*?)"', Path(__file__).read_text())
    assert pages == {f"docs/{name}" for name in tested}


def quick_fit(train, output, **given):
    return mxtrain.fit(train=train, output=output, epochs=1, validation_folds=0, **given)


@pytest.mark.slow
@pytest.mark.parametrize("given", [{"image_fit": "whole"}, {"resize": 28}, {"image_shape": 48}])
def test_the_steps_that_prepare_an_image_and_load_a_model(home, given):
    quick_fit("photos", "runs/photos", **{"image_shape": 24} | given)
    (card,) = json.loads(Path("runs/photos/model/model.json").read_text())["inputs"].values()
    sizes = {"height": card["shape"][1], "width": card["shape"][2], "resize": card["resize"]}
    found = run_python("data.md", cv2=cv2, path="photo.jpg", fit=card["fit"], **sizes)
    shutil.copytree("runs/photos/model", home, dirs_exist_ok=True)
    stock = mx.gluon.SymbolBlock.imports("model-symbol.json", "data", "model-0000.params")
    expected = stock(mx.nd.array(found["data"][None])).asnumpy()
    found = run_python("models.md", pixels=found["data"][None])
    np.testing.assert_allclose(found["probabilities"], expected, atol=1e-5)


@pytest.mark.slow
def test_a_tables_model_from_python(home):
    quick_fit("customers.csv", "runs/customers", label_column="churned")
    found = run_python("tables.md", pandas=pandas)
    assert found["model"].predict(pandas.read_csv("new-customers.csv")).shape == (60, 2)


class TwoOutputs(mx.gluon.HybridBlock):
    def __init__(self, first, second):
        super().__init__()
        self.first, self.second = first, second

    def hybrid_forward(self, F, data):
        return self.first(data / 255), self.second(data / 255)


@pytest.mark.slow
def test_the_examples_of_fit(home):
    nn, digits = mx.gluon.nn, np.load(DIGITS)
    images, labels = digits["x_train"].reshape(-1, 1, 8, 8), digits["y_train"]
    block = nn.HybridSequential()
    block.add(nn.HybridLambda(lambda F, x: x / 255), nn.Dense(10))
    found = run_python(
        "python-api.md",
        **{"gluon": mx.gluon, "block": block, "images": images[:1200], "labels": labels[:1200]},
        **{"other_images": images[1200:], "other_labels": labels[1200:]},
        two_heads=TwoOutputs(nn.Dense(1), nn.Dense(10)),
        prices=labels[:1200] / 10,
        segmenter=TwoOutputs(nn.Conv2D(2, 1), nn.Conv2D(2, 1)),
        masks=(images[:1200, 0] > 100).astype(int),
    )
    assert found["result"].final["validation_accuracy"] > 0.7
    for output in ("quantile", "heads", "masks"):
        history = json.loads(Path(output, "output/data/metrics.json").read_text())["history"]
        assert history[-1]["train_loss"] < history[0]["train_loss"]


@pytest.mark.slow
def test_the_optuna_search_has_failed_pruned_and_finished_trials(home, caplog):
    found = run_python("tuning.md")
    study = found["study"]
    assert {trial.state.name for trial in study.trials} == {"COMPLETE", "FAIL", "PRUNED"}
    assert "Epoch[" not in caplog.text
    for trial in study.trials:
        assert Path(f"trials/{trial.number}/model/model.json").exists() == (
            trial.state.name == "COMPLETE"
        )
    predictions = mxtrain.load(f"trials/{study.best_trial.number}/model").predict(found["x"][350:])
    rmse = np.sqrt(np.mean((predictions[:, 0] - found["y"][350:]) ** 2))
    assert rmse == pytest.approx(study.best_value, rel=1e-4)
    assert rmse < 0.8 * found["y"][350:].std()
