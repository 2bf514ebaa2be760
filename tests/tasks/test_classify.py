"""The recipe's options and the Python API, in one process."""

import json
import re

import numpy as np
import pytest

import mxtrain
from mxtrain.data.loading.order import Order
from mxtrain.engines.mxnet import trainer
from mxtrain.job.errors import UserError
from mxtrain.runtime.mxnet_import import mx
from mxtrain.tasks.registry import metric_definitions
from tests.support.data import make_blobs
from tests.support.jobs import assert_close, assert_identical, metrics_of, weights_of

TRAIN, VALIDATION = make_blobs(50, classes=5), make_blobs(23, classes=5, seed=1)
NO_EXTRAS = {"report": False, "validation_folds": 0}


def fit(output, network="mlp", validation=VALIDATION, **given):
    return mxtrain.fit(
        network,
        TRAIN,
        validation,
        output=output,
        **{"epochs": 2, "batch_size": 16, **NO_EXTRAS, **given},
    )


def test_metrics_are_those_of_the_exported_model(tmp_path):
    def confidence(labels, probabilities):
        return probabilities.max(axis=1).mean()

    result = fit(
        tmp_path, top_k=2, lr=0.002, metric={"sure": confidence, "ce": mx.metric.CrossEntropy()}
    )
    files = [str(result.model_dir / name) for name in ("model-symbol.json", "model-0000.params")]
    scores = mx.gluon.SymbolBlock.imports(files[0], "data", files[1])(mx.nd.array(VALIDATION[0]))
    references = {
        "accuracy": "acc",
        "loss": "ce",
        "ce": "ce",
        "top_k_accuracy_2": mx.metric.TopKAccuracy(2),
    }
    for name, reference in references.items():
        metric = mx.metric.create(reference)
        metric.update([mx.nd.array(VALIDATION[1])], [scores])
        assert result.final[f"validation_{name}"] == pytest.approx(metric.get()[1], rel=1e-5)
    assert result.final["validation_sure"] == pytest.approx(confidence(None, scores.asnumpy()))
    assert result.final["validation_samples"] == 23
    card = json.loads((result.model_dir / "model.json").read_text())
    assert (card["classes"], card["crop"], card["format_version"]) == (list("01234"), [8, 8], 3)


def test_the_regexes_match_the_log_and_it_shows_the_applied_learning_rate(tmp_path, caplog):
    result = fit(tmp_path, top_k=9, log_interval=4, lr=0.02, lr_scheduler_step=1)
    found = {each["Name"]: re.findall(each["Regex"], caplog.text) for each in metric_definitions()}
    assert len(found) <= 40  # the most that SageMaker takes
    found = {name: values for name, values in found.items() if not name.startswith("test:")}
    others = {name.partition(":")[2] for name, values in found.items() if len(values) != 2}
    assert others == {"rmse", "mae", "r2", "nmi", "ari", "changed", "objective"}
    assert found["train:learning_rate"] == ["0.02", "0.002"]
    assert found["validation:top_k_accuracy"] == ["1.000000"] * 2
    assert found["validation:accuracy"][1] == f"{result.final['validation_accuracy']:.6f}"


def test_early_stopping_exports_the_best_epoch(tmp_path):
    shuffled = (VALIDATION[0], (VALIDATION[1] + 1) % 5)  # so that learning makes it worse
    stopping = {
        "early_stopping_min_epochs": 1,
        "early_stopping_patience": 2,
        "early_stopping": True,
    }
    result = fit(
        tmp_path, validation=shuffled, epochs=30, lr=0.002, checkpoint_frequency=1, **stopping
    )
    scores = [entry["validation_accuracy"] for entry in result.history]
    best = int(np.argmax(scores))
    assert len(scores) == best + 3 < 30
    assert (result.final["epoch"], result.final["validation_accuracy"]) == (best, max(scores))
    assert_identical(weights_of(tmp_path), weights_of(tmp_path, epoch=best + 1))
    assert metrics_of(tmp_path)["status"] == "completed"


def test_the_monitor_reports_true_values_and_changes_nothing(tmp_path, caplog):
    recipe = {"network": "cnn", "dropout": 0.5, "optimizer": "adam"}
    plain = fit(tmp_path / "plain", **recipe)
    watch = {"monitor_interval": 2, "monitor_activations": True, "monitor_pattern": "^fc1"}
    assert_identical(fit(tmp_path / "watched", **recipe, **watch).weights, plain.weights)
    last = dict(re.findall(r"Monitor\[8\] (\S+)=(\S+)", caplog.text))
    assert {"fc1_weight", "fc1_weight_grad", "fc1_relu_output"} <= last.keys()
    assert all(name.startswith("fc1") for name in last)
    assert float(last["fc1_weight"]) == pytest.approx(
        np.abs(plain.weights["fc1_weight"]).mean(), 1e-5
    )


def test_monitored_gradients_are_those_applied(tmp_path, caplog):
    one_step = {"epochs": 1, "batch_size": 50, "lr": 0.5, "monitor_interval": 1}
    fit(tmp_path, validation=None, monitor_statistic=lambda array: array.ravel()[0], **one_step)
    seen = {
        name: float(value) for name, value in re.findall(r"\] (head_bias\S*)=(\S+)", caplog.text)
    }
    assert seen["head_bias"] == pytest.approx(-0.5 * seen["head_bias_grad"], rel=1e-4)
    assert seen["head_bias"] != 0


@pytest.mark.parametrize("event", ["on_step_start", "on_step_end", "on_epoch_end"])
def test_callbacks_can_stop_the_run(tmp_path, event):
    seen, callback = [], mxtrain.Callback()

    def hook(progress):
        seen.append(progress.step)
        if progress.step == 4:
            progress.stop()

    setattr(callback, event, hook)
    result = fit(tmp_path, callbacks=[callback], epochs=5)
    assert seen == {"on_step_start": [0, 1, 2, 3, 4], "on_step_end": [1, 2, 3, 4]}.get(event, [4])
    assert (result.step, result.interrupted, result.final["validation_samples"]) == (4, False, 23)


def test_an_uninitialised_block_gets_the_trained_weights(tmp_path):
    block = mx.gluon.nn.HybridSequential()
    block.add(mx.gluon.nn.Dense(16, "relu"), mx.gluon.nn.Dense(5))
    result = fit(tmp_path, block, epochs=8, rgb_mean=128, rgb_std=64)
    guesses = block(mx.nd.array((VALIDATION[0] - 128.0) / 64)).asnumpy().argmax(axis=1)
    assert (guesses == VALIDATION[1]).mean() == result.final["validation_accuracy"] > 0.8


@pytest.mark.parametrize("batch_size", [6, 8], ids=["full", "padded"])
def test_mixup_takes_the_step_that_numpy_takes(tmp_path, batch_size):
    x, y = make_blobs(6, shape=(4,))
    given = {"epochs": 1, "batch_size": batch_size, "mixup_alpha": 5, "normalization": "none"}
    given |= NO_EXTRAS
    start, after = (
        mxtrain.fit(mx.gluon.nn.Dense(3, prefix="net_"), (x / 100, y), **given, **more).weights
        for more in ({"output": tmp_path / str(lr), "lr": lr, "wd": 0} for lr in (0, 1))
    )
    rows = Order([6], batch_size, 0, 1, seed=0).batch(0).indices
    drawn = np.random.default_rng([0, 0]).beta(5, 5)
    has_real_partner = np.arange(batch_size)[::-1, None] < 6
    share = min(drawn, 1 - drawn) * has_real_partner
    x, target = (
        (a[rows] * (1 - share) + a[rows[::-1]] * share)[:6] for a in (x / 100, np.eye(3)[y])
    )
    scores = np.exp(x @ start["net_weight"].T)
    gradient = (scores / scores.sum(axis=1, keepdims=True) - target).T @ x / 6
    np.testing.assert_allclose(start["net_weight"] - after["net_weight"], gradient, atol=1e-5)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"lr_mult": "conv*=2"}, "matches no weight"),
        ({"class_weights": "1,2"}, "has 2 values, but the data has 5"),
        (
            {"early_stopping": True, "validation": None, "recipe": "plain"},
            "needs a validation channel",
        ),
        ({"freeze_backbone": True}, "needs a `model` channel"),
        ({"precision_dtype": "float16"}, "needs a GPU"),
        ({"rgb_mean": "1,2,3"}, "one value for each channel"),
        ({"epochz": 1}, "did you mean epochs"),
    ],
)
def test_settings_that_cannot_work_are_refused(tmp_path, given, message):
    with pytest.raises(UserError, match=message):
        fit(tmp_path, **given)


def test_a_block_works_on_the_input_it_was_given_and_can_train_on(tmp_path, caplog):
    block, small = mx.gluon.nn.Dense(5, prefix="net_"), (TRAIN[0] / 255 - 0.5, TRAIN[1])
    for epochs in (1, 3):
        result = mxtrain.fit(block, small, small, output=tmp_path, epochs=epochs, report=False)
        right = block(mx.nd.array(small[0])).asnumpy().argmax(axis=1) == small[1]
        assert right.mean() == result.final["validation_accuracy"]
    assert caplog.text.count("whose weights replace the network's") == 1


def test_a_block_of_the_wrong_width_is_refused_before_training(tmp_path):
    with pytest.raises(UserError, match="each of 5 classes"):
        fit(tmp_path, mx.gluon.nn.Dense(9))


def test_a_metric_that_is_nan_does_not_fail_the_job(tmp_path):
    fit(tmp_path, report=True, metric={"odd": lambda labels, probabilities: float("nan")})
    assert metrics_of(tmp_path)["final"]["validation_odd"] is None


def test_scaling_in_the_graph_as_on_gpus_trains_alike(tmp_path, monkeypatch):
    colour = make_blobs(20, shape=(3, 4, 4))
    on_host = mxtrain.fit("mlp", colour, output=tmp_path / "host", epochs=3, **NO_EXTRAS)
    monkeypatch.setattr(trainer, "normalize_on_host", lambda graph, weights: (graph, dict))
    in_graph = mxtrain.fit("mlp", colour, output=tmp_path, epochs=3, **NO_EXTRAS)
    assert_close(in_graph.weights, on_host.weights)
