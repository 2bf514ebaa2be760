import numpy as np
import pytest

import mxtrain
from mxtrain.settings.config import Facts
from mxtrain.settings.resolve import resolve, without_effect
from mxtrain.tasks.registry import parse_hyperparameters
from mxtrain.training.checkpoint_format import decode
from tests.support.data import make_blobs
from tests.support.datasets import open_data
from tests.support.jobs import metrics_of

IMAGES = make_blobs(12)
DEC = {"algorithm": "dec", "num_clusters": 2}


def warnings_for(given, pairs=(IMAGES, None), **facts):
    given, found = parse_hyperparameters(given), open_data(pairs).config.facts.data
    config = resolve(given, Facts(**{"engine": "mxnet", **facts}, data=found))
    return list(without_effect(given, config))


@pytest.mark.parametrize(
    ("name", "value", "idle", "effective", "why"),
    [
        ("dropout", 0.5, {"network": "resnet18"}, {}, "with network=resnet18_v1b"),
        ("dropout", 0.5, DEC, DEC | {"preset": "paper"}, "with layerwise_steps"),
        ("hidden_units", 9, {"num_layers": 18}, {"network": "mlp"}, "to a new `mlp`"),
        ("lr_scheduler_step", 3, {"lr_schedule": "cosine"}, {}, "with lr_schedule=cosine"),
        ("poly_power", 3, {"lr_schedule": "cosine"}, {}, "only with lr_schedule poly"),
        (
            "lr_factor",
            0.5,
            {"lr_schedule": "poly"},
            {"lr_schedule": "step"},
            "factor or milestones",
        ),
        ("early_stopping_patience", 2, {}, {"early_stopping": True}, "with early_stopping"),
        ("min_crop_area", 0.5, {}, {"random_resized_crop": True}, "with random_resized_crop"),
        ("warmup_lr", 0.1, {}, {"warmup_epochs": 1}, "with warmup_epochs"),
        ("keep_best", True, {"recipe": "plain"}, {"validation_split": 0.5}, "with validation data"),
        ("gradient_compression", "2bit", {}, {"kv_store": "dist_sync"}, "several hosts"),
        ("momentum", 0.9, {"optimizer": "adam"}, {}, "has no effect with optimizer=adam"),
        ("top_k", 2, {"multi_label": True}, {}, "without multi_label"),
        ("tolerance", 0.1, DEC | {"refine_steps": 0}, DEC, "with refine_steps"),
    ],
)
def test_a_setting_without_effect_is_named_with_the_reason(name, value, idle, effective, why):
    (warning,) = warnings_for({name: value} | idle)
    assert warning.startswith(f"{name} has no effect")
    assert why in warning
    assert warnings_for({name: value} | effective) == []


def test_the_engine_and_the_data_decide_too():
    assert "on the torch engine" in warnings_for({"torch_compile": True})[0]
    assert warnings_for({"torch_compile": True}, engine="torch") == []
    assert "MXNet engine" in warnings_for({"kv_store": "dist_async"}, engine="torch")[0]
    assert "no validation data" in warnings_for({"validation_split": 0.5}, (IMAGES, IMAGES))[0]
    assert "to images" in warnings_for({"resize": 9}, ((np.eye(4), range(4)), None))[0]
    assert "to tables" in warnings_for({"decimal_mark": "comma"})[0]
    assert warnings_for({"dropout": 0, "torch_compile": False, "network": "resnet18"}) == []


def test_the_log_checkpoint_metrics_and_report_show_one_configuration(tmp_path, caplog):
    mxtrain.fit(
        train=IMAGES,
        output=tmp_path,
        epochs=1,
        augmentation_type="crop",
        hidden_units=3,
        validation_folds=0,
    )
    shown = metrics_of(tmp_path)["settings"]
    assert {
        name: shown[name] for name in ("epochs", "network", "random_flip", "learning_rate")
    } == {
        "epochs": {"value": 1, "source": "user"},
        "network": {"value": "cnn", "source": "data"},
        "random_flip": {"value": True, "source": "preset"},
        "learning_rate": {"value": 0.05, "source": "default"},
    }
    saved = decode(next((tmp_path / "checkpoints").iterdir()).read_bytes())
    assert {n: {"value": saved.settings[n], "source": s} for n, s in saved.sources.items()} == shown
    assert "hidden_units has no effect with network=cnn" in caplog.text
    assert "random_flip" in (tmp_path / "output/data/report.html").read_text()
