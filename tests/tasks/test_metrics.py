"""Metrics over a whole set, the metric that selects the best epoch, and the test set."""

import json
import math
import re
import subprocess
import sys

import numpy as np
import pytest
from sklearn import metrics as sk

import mxtrain
from mxtrain.cli.main import main
from mxtrain.job.channels import Channel, Channels
from mxtrain.job.communicator import failing_together
from mxtrain.job.errors import UserError
from mxtrain.tasks.classify.metrics import ClassScorer
from mxtrain.tasks.registry import metric_definitions
from mxtrain.tasks.regress.metrics import QuantityScorer
from tests.data.helpers import channels, images, on_hosts, write, write_folders
from tests.support.data import make_blobs
from tests.support.datasets import open_data
from tests.support.jobs import assert_identical, local, metrics_of

pytestmark = pytest.mark.filterwarnings("ignore:y_pred contains classes not in y_true")
POOR = {"hidden_units": 4, "lr": 0.002, "epochs": 1, "report": False}
TRAIN, VALIDATION = make_blobs(60), make_blobs(31, seed=1)


def reference(labels, scores):
    """scikit-learn's metrics, over the classes for which they are defined."""
    scores = scores.astype(np.float64)  # newer versions sum in the precision of the scores
    if labels.ndim == 2:
        chosen, flags = scores > 0.5, labels
        mixed = np.flatnonzero(flags.any(axis=0) & ~flags.all(axis=0))
        balanced = np.mean([sk.balanced_accuracy_score(flags[:, c], chosen[:, c]) for c in mixed])
    else:
        chosen, flags = scores.argmax(axis=1), np.eye(scores.shape[1])[labels]
        mixed, balanced = np.unique(labels), sk.balanced_accuracy_score(labels, chosen)
    # Of two classes, scikit-learn takes the second for the positive one.
    present = [1] if labels.ndim == 1 and flags.shape[1] == 2 else np.flatnonzero(flags.any(axis=0))
    mixed = np.intersect1d(mixed, present)
    return {
        "balanced_accuracy": balanced,
        "macro_f1": sk.f1_score(labels, chosen, average="macro", zero_division=0),
        "auc": sk.roc_auc_score(flags[:, mixed], scores[:, mixed]),
        "mean_average_precision": sk.average_precision_score(flags[:, present], scores[:, present]),
    }


def scored(make_scorer, labels, outputs, hosts):
    """The leader's metrics. Hosts get unequal runs of the rows, and the last one gets none."""
    shards = np.split(np.arange(len(labels)), [len(labels) // 5, len(labels)][: hosts - 1])

    def host(comm):
        scorer = make_scorer()
        for rows in np.array_split(shards[comm.rank], 4):
            scorer.add({"label": labels[rows]}, outputs[rows])
        return scorer.metrics(comm)

    return on_hosts(hosts, host)[0]


@pytest.mark.parametrize("hosts", [1, 3])
@pytest.mark.parametrize(
    "decimals", [1, pytest.param(6, marks=pytest.mark.slow)]
)  # with one, most scores tie
@pytest.mark.parametrize(
    ("classes", "present", "multi_label"),
    [(2, 2, False), (5, 5, False), (70, 66, False), (2, 2, True), (6, 5, True)],
)
def test_class_metrics_equal_scikit_learns(classes, present, multi_label, decimals, hosts):
    rng = np.random.default_rng(classes)
    labels = np.sort(rng.integers(0, present, 400))
    flags = np.eye(classes, dtype=np.uint8)[labels]
    if multi_label:
        labels = flags = flags | flags[::-1]
    scores = (0.3 * flags + 0.7 * rng.random(flags.shape)).round(decimals).astype(np.float32)
    found = scored(lambda: ClassScorer(classes, multi_label, ranks=True), labels, scores, hosts)
    assert found == pytest.approx(reference(labels, scores), abs=1e-12)


@pytest.mark.parametrize("hosts", [1, 3])
def test_regression_metrics_equal_scikit_learns(hosts):
    rng = np.random.default_rng(0)
    truth = np.sort(rng.normal([0, 1e9, 7], [1e-3, 50, 0], (200, 3)), axis=0)
    predictions = truth + rng.normal(0, [1e-3, 20, 1], truth.shape)
    expected = {
        "rmse": np.sqrt(sk.mean_squared_error(truth, predictions, multioutput="raw_values")).mean(),
        "mae": sk.mean_absolute_error(truth, predictions),
        "r2": sk.r2_score(truth, predictions),
    }
    assert scored(QuantityScorer, truth, predictions, hosts) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("hosts", [1, pytest.param(3, marks=pytest.mark.slow)])
def test_a_jobs_metrics_equal_scikit_learns_with_sorted_classes(tmp_path, capfd, caplog, hosts):
    sets = {"train": make_blobs(90, 4)}
    for seed, name in enumerate(("validation", "test"), 1):
        x, y = make_blobs(53, 4, seed=seed)
        sets[name] = x[order := np.argsort(y, kind="stable")], y[order]
    for name, (x, y) in sets.items():
        np.savez(tmp_path / f"{name}.npz", x=x, y=y)
    files = {name: tmp_path / f"{name}.npz" for name in sets}
    given = POOR | {"batch_size": 4, "selection_metric": "validation:auc"}
    if hosts == 1:
        mxtrain.fit("mlp", output=tmp_path / "out", **files, **given)
        log = caplog.text
    else:
        log = local(tmp_path / "out", files, hosts=hosts, network="mlp", **given)
        assert re.search(r"^Test accuracy: [\d.]+, auc: [\d.]+ on 53 samples", log, re.MULTILINE)
    final, model = metrics_of(tmp_path / "out")["final"], mxtrain.load(tmp_path / "out")
    logged = {each["Name"]: re.findall(each["Regex"], log) for each in metric_definitions()}
    for split in ("validation", "test"):
        (x, y), path = sets[split], files[split]
        scores = model.predict(x)
        expected = reference(y, scores) | {"accuracy": sk.accuracy_score(y, scores.argmax(axis=1))}
        assert len({round(value, 4) for value in expected.values()}) >= 4
        capfd.readouterr()
        assert main(["evaluate", str(tmp_path / "out"), str(path)]) == 0
        evaluated = json.loads(capfd.readouterr().out)
        for name, value in expected.items():
            assert final[f"{split}_{name}"] == pytest.approx(value, abs=1e-9)
            assert evaluated[name] == pytest.approx(value, abs=1e-9)
            assert logged[f"{split}:{name}"] == [f"{value:.6f}"]
    assert logged["validation:objective"] == logged["validation:auc"]


def test_many_classes_are_ranked_only_for_the_exported_model_unless_selected(tmp_path, caplog):
    data = make_blobs(48, 12)
    result = mxtrain.fit("mlp", data, data, output=tmp_path / "a", **POOR)
    assert "validation_auc" not in result.history[0]
    expected = reference(data[1], mxtrain.load(tmp_path / "a").predict(data[0]))
    assert result.final["validation_auc"] == pytest.approx(expected["auc"])
    assert caplog.text.count("Validation-auc=") == caplog.text.count("Validation-accuracy=") == 1
    again = mxtrain.fit("mlp", data, data, output=tmp_path / "b", selection_metric="auc", **POOR)
    assert again.history[0]["validation_auc"] == result.final["validation_auc"]


@pytest.mark.slow
def test_scikit_learn_is_not_imported_before_the_first_step(tmp_path):
    program = """
import sys, mxtrain, numpy
data, hook = (numpy.eye(4), [0, 1, 0, 1]), mxtrain.Callback()
hook.on_step_end = lambda progress: sys.exit("sklearn" in sys.modules)
mxtrain.fit("mlp", data, data, output=sys.argv[1], callbacks=[hook], epochs=1)
sys.exit(2)
"""
    assert subprocess.run([sys.executable, "-c", program, tmp_path]).returncode == 0


def scripted(*values):
    """A metric that gives these values for the validation set, in turn."""
    remaining = [*values, 0]  # the exported model is scored once more
    return lambda labels, _: remaining.pop(0) if len(labels) == len(VALIDATION[1]) else 0


def fit(output, **given):
    return mxtrain.fit(
        "mlp", TRAIN, given.pop("validation", VALIDATION), output=output, **POOR | given
    )


@pytest.mark.parametrize(("direction", "best", "ran"), [("minimize", 2, 5), ("maximize", 1, 4)])
def test_a_users_metric_keeps_the_best_epoch_and_stops(tmp_path, caplog, direction, best, ran):
    values = (math.nan, 5, 1, 2, 3, 0)
    given = {
        "selection_metric": "cost",
        "selection_direction": direction,
        "lr_schedule": "constant",
    }
    given |= {"early_stopping": True, "early_stopping_min_epochs": 1, "early_stopping_patience": 2}
    result = fit(tmp_path / "a", metric={"cost": scripted(*values)}, epochs=6, **given)
    assert (result.final["epoch"], len(result.history)) == (best, ran)
    assert float(re.findall(r"Validation-objective=(.*)", caplog.text)[-1]) == values[best]
    shorter = fit(tmp_path / "b", epochs=best + 1, lr_schedule="constant")
    assert_identical(result.weights, shorter.weights)


def test_a_best_score_is_not_compared_with_another_metrics(tmp_path):
    own = {"metric": {"big": scripted(900, 800)}, "selection_direction": "maximize"}
    assert fit(tmp_path, epochs=2, selection_metric="big", **own).final["epoch"] == 0
    result = fit(tmp_path, epochs=4, selection_metric="auc")
    aucs = [entry["validation_auc"] for entry in result.history]
    assert result.final["epoch"] == np.argmax(aucs) > 1
    result = fit(tmp_path, epochs=6, selection_metric="loss")
    assert result.final["epoch"] == np.argmin([e["validation_loss"] for e in result.history]) > 3


def test_top_k_accuracy_can_select(tmp_path):
    assert "validation_top_k_accuracy_2" in fit(tmp_path, selection_metric="top_k_accuracy_2").final


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (
            {"selection_metric": "f1"},
            "not a metric of algorithm=classify. Choose one of .*macro_f1",
        ),
        ({"selection_metric": "auc", "algorithm": "regress"}, "one of rmse, mae, r2, loss"),
        ({"selection_metric": "own", "metric": {"own": max}}, "Set selection_direction"),
        ({"selection_metric": "loss", "selection_direction": "maximize"}, "the worst loss"),
        (
            {"selection_metric": "auc", "validation": (TRAIN[0][::3], TRAIN[1][::3])},
            "more than one class",
        ),
    ],
)
def test_a_metric_that_cannot_select_is_refused(tmp_path, given, message):
    with pytest.raises(UserError, match=message):
        fit(tmp_path, **given)


@pytest.mark.parametrize(
    ("names", "validation", "test"),
    [
        (["test"], "test", None),
        (["test", "validation"], "validation", "test"),
        (["val", "Test"], "val", "Test"),
    ],
)
def test_a_test_channel_validates_only_where_nothing_else_does(tmp_path, names, validation, test):
    job = Channels.find(tmp_path, {name: {} for name in ("train", *names)})
    found = (job.validation.name, job.test and job.test.name, job.unused)
    assert found == (validation, test, [])


def test_the_test_set_changes_nothing_and_is_in_the_report(tmp_path):
    test = make_blobs(20, seed=2)
    result = fit(tmp_path / "a", test=test, report=True)
    assert_identical(result.weights, fit(tmp_path / "b").weights)
    assert result.final["test_samples"] == 20
    assert not any(name.startswith("test_") for name in result.history[0])
    page = (tmp_path / "a/output/data/report.html").read_text()
    assert f"<b>{result.final['test_macro_f1']:.4f}</b><span>test macro f1" in page


@pytest.mark.parametrize("flaw", ["no labels", "a new class", "a damaged image", "rows"])
def test_unusable_test_data_costs_no_model(tmp_path, flaw):
    entries, test = images(), tmp_path / "test"
    train = write_folders(tmp_path / "train", entries)
    if flaw == "rows":
        write(test / "a.csv", "label,x\nant,1\nbee,2\n")
    else:
        write_folders(test, entries if flaw != "no labels" else [])
        name = {"no labels": "1.png", "a new class": "dog/1.png"}.get(flaw, "ant/1.png")
        write(test / name, entries[0][2][: 100 if flaw == "a damaged image" else None])
    result = mxtrain.fit("mlp", train, train, test=test, output=tmp_path / "out", **POOR)
    assert "validation_accuracy" in result.final
    assert "test_accuracy" not in result.final
    assert any(
        re.match("The test data .* scored", w) for w in metrics_of(tmp_path / "out")["warnings"]
    )


@pytest.mark.parametrize("last", ["cat", "dog"])
def test_a_sharded_test_channel_is_whole_or_dropped_on_all_hosts(tmp_path, last):
    entries = images()
    train = write_folders(tmp_path / "train", entries)
    shards = [entries[:3], [], [*entries[3:], (f"{last}/x.png", 2, entries[0][2])]]

    def host(comm):
        test = Channel(
            "test", write_folders(tmp_path / str(comm.rank), shards[comm.rank]), sharded=True
        )
        data = open_data(channels(train=train, validation=train, test=test), comm)
        return sum(batch.real.sum() for batch in data.test.batches()) if data.test else None

    assert on_hosts(3, host) == ([3, 0, 10] if last == "cat" else [None] * 3)


def test_one_folder_of_three_sets_serves_all_three_channels(tmp_path):
    for name, rows in (("train", 12), ("val", 6), ("test", 4)):
        write(
            tmp_path / f"{name}.csv",
            "label,x\n" + "".join(f"{n % 2},{n * 0.3}\n" for n in range(rows)),
        )
    data = open_data(channels(train=tmp_path, validation=tmp_path, test=tmp_path))
    assert (data.train.size, data.validation.size, data.test.size) == (12, 6, 4)
    assert data.description.warnings == []


def test_hosts_stay_in_step_when_one_fails():
    def host(comm):
        def work():
            with failing_together(comm) as guarded:
                if comm.rank == 1:
                    raise UserError("a bad shard")
                guarded.all_gather(1)
                guarded.all_gather(2)

        with pytest.raises(UserError, match="a bad shard"):
            work()
        return comm.all_gather(comm.rank)

    assert on_hosts(3, host) == [[0, 1, 2]] * 3
