"""The automatic recipe on photos, with a tiny backbone."""

import shutil

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import StandardScaler

import mxtrain
from mxtrain.networks.pretrained import FOLDER_VARIABLE
from mxtrain.recipes import photos
from mxtrain.runtime.mxnet_import import mx
from mxtrain.settings import summary
from mxtrain.settings.config import Facts
from mxtrain.settings.resolve import resolve
from mxtrain.settings.summary import DataSummary
from mxtrain.tasks.registry import parse_hyperparameters
from tests.support.data import make_blobs
from tests.support.fitting import StopAfter, fit
from tests.support.jobs import assert_identical, metrics_of, without_times
from tests.support.transformers import install_tiny, reference

SHAPE = (3, 14, 14)
TRAIN, VALIDATION = make_blobs(90, shape=SHAPE), make_blobs(31, shape=SHAPE, seed=1)


@pytest.fixture
def published(monkeypatch, tmp_path):
    """Images of one patch count as photos."""
    monkeypatch.setattr(photos, "SMALL_IMAGE_SIDE", 8)
    monkeypatch.setattr(summary, "SMALL_IMAGE_SIDE", 8)
    monkeypatch.setattr(photos, "_LEAST_SIDE", 14)
    return install_tiny(monkeypatch, tmp_path / "weights")


def test_the_default_job_logs_little(tmp_path, published, caplog):
    result = fit(None, TRAIN, tmp_path / "job")
    assert len(result.history) == 30 and "network=dinov2_small" in caplog.text
    assert len(caplog.records) < 80  # `mxtrain local` adds about ten lines


def choices(samples, shape=(3, 224, 224), dtype="uint8", hosts=1, gpus=0, **given):
    data = DataSummary(frozenset(), (samples,), False, {shape}, has_8bit_pixels=dtype == "uint8")
    config = resolve(parse_hyperparameters(given), Facts(hosts, gpus=gpus, data=data))
    return {name: config.get(name) for name in config.reasons}


def test_the_choices_follow_from_the_data_and_not_from_the_hardware():
    few, many = choices(300), choices(500_000)
    assert (few["network"], few["freeze_backbone"]) == ("dinov2_small", True)
    assert (few["validation_split"], many["validation_split"]) == (0.1, 0.01)
    assert (many.get("freeze_backbone"), many["keep_best"], many["head_epochs"]) == (None, True, 5)
    assert choices(500_000, hosts=4, gpus=8) == many
    assert "validation_split" not in choices(20)
    assert "random_resized_crop" not in choices(5000, algorithm="regress")


@pytest.mark.parametrize(
    ("data", "network"),
    [
        ({"shape": (1, 112, 92)}, "dinov2_small"),
        ({"image_shape": 56}, "dinov2_small"),
        ({"shape": (3, 32, 32), "image_shape": 112}, "dinov2_small"),
        ({"shape": (3, 32, 32)}, None),
        ({"image_shape": 32}, None),
        ({"shape": (4, 224, 224)}, None),
        ({"dtype": "float32"}, None),
        ({"recipe": "plain"}, None),
    ],
)
def test_what_counts_as_photos(data, network):
    assert choices(300, **data).get("network") == network


def test_what_a_job_sets_it_keeps():
    given = {"epochs": 2, "batch_size": 8, "validation_split": 0, "weight_decay": 0}
    assert not choices(300, **given).keys() & {*given, "global_batch_size"}
    assert "head_epochs" in choices(300, random_flip=True)
    assert "random_resized_crop" not in choices(300, random_crop=True)
    own = choices(5000, network="resnet18")
    assert (own["use_pretrained_model"], own["learning_rate"]) == (True, 0.001)


def test_the_exported_head_is_logistic_regression_on_the_backbone(published, tmp_path, caplog):
    x, y = TRAIN[0][:80], np.minimum(TRAIN[1][:80], 1)  # one class is twice the other
    result = fit(None, (x, y), tmp_path / "job", (VALIDATION[0], VALIDATION[1] > 0), epochs=100)
    scaler = StandardScaler().fit(features := reference(published, x))
    # Two softmax columns share the penalty that scikit-learn puts on one.
    theirs = LogisticRegression(C=2 / 30).fit(scaler.transform(features), y)
    expected = theirs.predict_proba(scaler.transform(reference(published, VALIDATION[0])))
    found = mxtrain.load(result.model_dir).predict(VALIDATION[0])
    np.testing.assert_allclose(found, expected, atol=0.03)
    loss = -np.log(found[np.arange(31), (VALIDATION[1] > 0) * 1]).mean()
    assert result.final["validation_loss"] == pytest.approx(loss, abs=1e-4)
    assert caplog.text.count("Computing the features") == 2


@pytest.mark.slow
def test_the_head_of_a_regression_is_ridge_regression(published, tmp_path):
    x, y = TRAIN[0], TRAIN[0][:, 0].mean(axis=(1, 2))
    given = {"algorithm": "regress", "validation_split": 0}
    result = fit(None, (x, y), tmp_path / "job", **given)
    features = StandardScaler().fit_transform(reference(published, x))
    expected = Ridge(300).fit(features, y).predict(features)
    found = mxtrain.load(result.model_dir).predict(x)[:, 0]
    assert np.abs(found - expected).mean() < 0.05 * y.std()


@pytest.mark.slow
def test_grey_photos_with_several_rare_labels(published, tmp_path):
    x, y = make_blobs(100, classes=10, shape=(1, 14, 14))
    result = fit(None, (x, np.eye(10)[y]), tmp_path / "job", multi_label=True)
    model = mxtrain.load(result.model_dir)
    assert result.final["validation_samples"] == 10
    assert model.predict(x).mean() == pytest.approx(0.1, abs=0.02)
    assert (model.predict(x).argmax(axis=1) == y).mean() > 0.6


@pytest.mark.slow
@pytest.mark.parametrize(("given", "stop"), [({"epochs": 4}, 7), ({"random_flip": True}, 94)])
def test_it_resumes_exactly_and_without_the_published_weights(
    published, tmp_path, monkeypatch, given, stop
):
    whole = fit(None, TRAIN, tmp_path / "whole", VALIDATION, **given)
    fit(None, TRAIN, tmp_path / "job", VALIDATION, callbacks=[StopAfter(stop)], **given)
    shutil.rmtree(tmp_path / "weights")
    monkeypatch.setattr(photos, "_head_epochs", lambda samples: 1)  # as a later release might
    resumed = fit(None, TRAIN, tmp_path / "job", VALIDATION, **given)
    assert_identical(resumed.weights, whole.weights)
    assert without_times(resumed.history) == without_times(whole.history)


def test_one_photo_of_each_class_leaves_none_to_hold_out(published, tmp_path):
    result = fit(None, make_blobs(50, classes=50, shape=SHAPE), tmp_path / "job", epochs=1)
    assert "validation_samples" not in result.final
    assert result.history[0]["samples"] == 50


def test_fine_tuning_that_does_harm_leaves_the_head_alone(published, tmp_path):
    given = {"recipe": "auto", "freeze_backbone": False, "learning_rate": 1, "epochs": 2}
    result = fit(None, TRAIN, tmp_path / "job", VALIDATION, head_epochs=5, **given)
    head, *tuned = (entry["validation_accuracy"] for entry in result.history[4:])
    assert result.final["validation_accuracy"] == head > max(tuned)
    assert (
        mxtrain.load(result.model_dir).predict(VALIDATION[0]).argmax(1) == VALIDATION[1]
    ).mean() == head


@pytest.mark.slow
def test_fine_tuning_follows_only_a_head_that_leaves_enough_to_learn(
    published, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(photos, "_LEAST_TO_FINE_TUNE", 50)
    monkeypatch.setattr(photos, "LEAST_ERRORS_TO_FINE_TUNE", 40)

    def stages(folder, validation, **given):
        result = fit(None, TRAIN, tmp_path / folder, validation, head_epochs=3, **given)
        return [entry["stage"] for entry in result.history]

    assert stages("easy", VALIDATION) == [0] * 3
    assert "Skipping fine-tuning" in caplog.text
    assert stages("easy", VALIDATION, epochs=1) == [0] * 3 + [1]
    assert stages("hard", (VALIDATION[0], np.roll(VALIDATION[1], 1))) == [0] * 3 + [1] * 5


@pytest.mark.slow
def test_a_gluon_dataset_is_fine_tuned_on_its_own_pixels(published, tmp_path, monkeypatch):
    monkeypatch.setattr(photos, "_LEAST_TO_FINE_TUNE", 50)
    dataset = mx.gluon.data.ArrayDataset(*TRAIN).transform_first(lambda image: image)
    assert len(fit(None, dataset, tmp_path / "job").history) == 5
    settings = metrics_of(tmp_path / "job")["settings"]
    assert not settings.keys() & {"random_resized_crop", "head_epochs", "freeze_backbone"}


@pytest.mark.slow
def test_another_jobs_choices_are_not_taken(published, tmp_path):
    other = fit(None, TRAIN, tmp_path / "other", epochs=1).model_dir
    for epochs in (1, 2):
        fit(None, TRAIN, tmp_path / "job", epochs=epochs)
    for data, given, difference in [
        (TRAIN, {"start_from": other, "recipe": "auto"}, "starting weights was"),
        (TRAIN, {"start_from": other}, "starting weights was"),
        (TRAIN, {"batch_size": 4}, "was 32 and is now 4|steps in an epoch was"),
        (TRAIN, {"algorithm": "dec", "num_clusters": 2}, "network was"),
        (TRAIN, {"hidden_units": 3, "model": "mlp"}, "network was"),
        (make_blobs(60), {}, "network was"),
        (make_blobs(60, shape=(5,)), {}, "network was"),
    ]:
        with pytest.raises(mxtrain.JobError, match=f"belong to another job.*({difference})"):
            fit(None, data, tmp_path / "job", **given)


@pytest.mark.parametrize(
    "given", [{}, pytest.param({"model": "dinov2_small"}, marks=pytest.mark.slow)]
)
def test_without_weights_a_job_stops_and_names_the_ways_out(
    published, tmp_path, monkeypatch, given
):
    monkeypatch.delenv(FOLDER_VARIABLE)
    ways = rf"dinov2-small.*`model`.*{FOLDER_VARIABLE}.*use_pretrained_model=false"
    with pytest.raises(mxtrain.JobError, match=ways):
        fit(None, TRAIN, tmp_path / "job", **given)
    given = given | {"use_pretrained_model": False, "validation_folds": 0}
    assert fit(None, TRAIN, tmp_path / "job", epochs=1, **given).step


@pytest.mark.slow
def test_the_settings_that_the_recipe_chose_give_the_same_model(published, tmp_path):
    first = fit(None, TRAIN, tmp_path / "auto")
    settings = metrics_of(tmp_path / "auto")["settings"]
    for name in ("learning_rate", "network", "use_pretrained_model", "validation_split"):
        given = {name: settings[name]["value"], "report": False}
        again = mxtrain.fit(train=TRAIN, output=tmp_path / name, **given)
        assert_identical(again.weights, first.weights)


@pytest.mark.slow
def test_a_fold_takes_no_saved_features_of_another(published, tmp_path):
    few = TRAIN[0][:40], TRAIN[1][:40]
    usual = fit(None, few, tmp_path / "usual", epochs=3)
    saving = fit(None, few, tmp_path / "saving", epochs=3, checkpoint_seconds=1e-9)
    assert saving.final["validation_loss"] == usual.final["validation_loss"]
