"""The expected score that a job ends with, and its interval."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mxtrain
from mxtrain.runtime.mxnet_import import mx
from mxtrain.training.held_out import NO_ESTIMATE
from mxtrain.training.intervals import score_and_interval
from tests.support.data import make_blobs
from tests.support.fitting import StopAfter, fit
from tests.support.jobs import assert_identical, local, metrics_of

RANDOM = np.random.default_rng(0)
TRAIN, VALIDATION = make_blobs(60), make_blobs(10, seed=1)
QUICK = {"hidden_units": 32, "epochs": 2, "model": "mlp"}


@pytest.fixture
def noise(tmp_path):
    frame = pd.DataFrame(RANDOM.normal(size=(150, 30))).add_prefix("x")
    frame.assign(label=RANDOM.integers(0, 2, 150)).to_csv(tmp_path / "noise.csv", index=False)
    return tmp_path / "noise.csv"


@pytest.mark.slow
def test_a_small_table_gets_a_figure_and_keeps_all_its_rows(noise, tmp_path, caplog):
    given = {"ensemble_size": 1, "dropout": 0, "log_interval": 50}
    result = mxtrain.fit(None, noise, output=tmp_path / "job", **given)
    (estimate,) = result.held_out
    assert result.final["train_accuracy"] > 0.95
    assert estimate["interval"][0] < 0.5 < estimate["interval"][1] < 0.7
    assert (estimate["samples"], estimate["chose_model"]) == (150, False)
    assert estimate["value"] == pytest.approx(result.final["validation_accuracy"])
    # A tuner reads the last such line, and a person the report.
    assert re.findall(r"Validation-accuracy=(.*)", caplog.text) == [f"{estimate['value']:.6f}"]
    assert len(re.findall(r"Train-accuracy=", caplog.text)) == len(result.history)
    assert estimate["text"] in (tmp_path / "job/output/data/report.html").read_text()
    assert metrics_of(tmp_path / "job")["held_out"] == json.loads(json.dumps([estimate]))
    without = fit(None, noise, tmp_path / "without", validation_folds=0, **given)
    assert_identical(without.weights, result.weights)
    assert NO_ESTIMATE in caplog.text


def test_a_finished_job_repeats_its_figure_and_one_that_trains_on_measures_again(tmp_path, caplog):
    first = fit(None, TRAIN, tmp_path, **QUICK)
    caplog.clear()
    again = fit(None, TRAIN, tmp_path, learning_rate=1e-9, **QUICK)
    assert (again.final, again.held_out[0]["text"]) == (first.final, first.held_out[0]["text"])
    assert "Cross-validation, fold" not in caplog.text
    assert not fit(
        None, TRAIN, tmp_path, callbacks=[StopAfter(3)], **QUICK | {"epochs": 9}
    ).held_out
    longer = fit(None, TRAIN, tmp_path, **QUICK | {"epochs": 9})
    assert longer.final["validation_loss"] < first.final["validation_loss"]


@pytest.mark.parametrize("keep_best", [False, True])
def test_the_figure_says_whether_its_samples_chose_the_model(tmp_path, keep_best):
    test = make_blobs(20, seed=2)
    result = fit(None, TRAIN, tmp_path, VALIDATION, test=test, keep_best=keep_best, **QUICK)
    found = [(each["set"], each["samples"], each["chose_model"]) for each in result.held_out]
    assert found == [("validation", 10, keep_best), ("test", 20, False)]
    assert ("also used to select the model" in result.held_out[0]["text"]) == keep_best
    assert result.held_out[0]["interval"][0] < 0.73  # ten samples prove little


def test_copies_of_training_samples_do_not_count(tmp_path):
    wrong = VALIDATION[0], (VALIDATION[1] + 1) % 3
    mixed = tuple(
        np.concatenate([own[:30], other]) for own, other in zip(TRAIN, wrong, strict=True)
    )
    result = fit(None, TRAIN, tmp_path, mixed, **QUICK | {"epochs": 20})
    (estimate,) = result.held_out
    assert result.final["validation_accuracy"] >= 0.75
    assert (estimate["value"], estimate["samples"], estimate["copies_left_out"]) == (0, 10, 30)
    (estimate,) = fit(None, TRAIN, tmp_path, TRAIN, **QUICK | {"epochs": 20}).held_out
    assert estimate["value"] is None
    assert "all duplicate training samples" in estimate["text"]


def test_intervals_of_independent_samples_are_the_textbook_ones():
    right, values = (np.arange(80) < 60) * 1.0, RANDOM.normal(size=80)
    found = score_and_interval("share", np.ones(80), right[:, None], are_periods=False)[1]
    assert found == pytest.approx(stats.binomtest(60, 80).proportion_ci(method="wilson"), abs=0.005)
    found = score_and_interval("mean", np.ones(80), values[:, None], are_periods=False)[1]
    assert found == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval())


def test_copies_within_a_set_do_not_narrow_its_interval():
    right = (np.arange(20) < 15) * 1.0
    once = score_and_interval("share", np.ones(20), right[:, None], are_periods=False)
    tenfold = score_and_interval("share", np.full(20, 10), 10 * right[:, None], are_periods=False)
    assert tenfold[1] == pytest.approx(once[1])


@pytest.mark.parametrize("are_periods", [False, True])
def test_the_interval_of_an_error_covers_what_it_is_for(are_periods):
    covered = 0
    for _ in range(400):
        squares = np.square(RANDOM.normal(0, 3, (9, 20))).sum(axis=1, keepdims=True)
        _, (low, high) = score_and_interval(
            "root", np.full(8, 20), squares[1:], are_periods=are_periods
        )
        covered += low < (np.sqrt(squares[0, 0] / 20) if are_periods else 3) < high
    assert 0.9 < covered / 400 < 0.99


@pytest.mark.slow
def test_several_hosts_cross_validate_as_one_does(noise, tmp_path):
    given = {"epochs": 3, "dropout": 0, "report": False}
    for hosts in (1, 2):
        shown = local(tmp_path / str(hosts), {"train": noise}, hosts=hosts, **given)
        assert re.search(
            r"^Expected accuracy on new data: .* from 150 samples in cross", shown, re.M
        )
    one, two = (metrics_of(tmp_path / hosts)["final"] for hosts in "12")
    assert two == pytest.approx(one, abs=1e-3)


def test_a_gluon_dataset_may_validate_arrays(tmp_path):
    lazy = mx.gluon.data.ArrayDataset(*VALIDATION).transform_first(lambda image: image)
    assert fit(None, TRAIN, tmp_path, lazy, **QUICK).held_out[0]["samples"] == 10


def test_a_finished_job_is_measured_again_with_other_folds(tmp_path):
    assert fit(None, TRAIN, tmp_path, validation_folds=1, **QUICK).held_out[0]["samples"] == 12
    assert fit(None, TRAIN, tmp_path, validation_folds=5, **QUICK).held_out[0]["samples"] == 60
