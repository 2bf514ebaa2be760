import pytest

import mxtrain
from mxtrain.settings.config import Facts, ResumedRecipe
from mxtrain.settings.resolve import resolve
from mxtrain.tasks.registry import parse_hyperparameters
from tests.support.data import make_blobs
from tests.support.datasets import open_data
from tests.support.jobs import metrics_of

IMAGES = make_blobs(12)
AWS = {"num_classes": 3, "num_training_samples": 12}


def config_of(given, **facts):
    found = open_data((IMAGES, None)).config.facts.data
    return resolve(parse_hyperparameters(given), Facts(**facts, data=found))


@pytest.mark.parametrize(
    ("given", "facts", "recipe"),
    [
        ({}, {}, "auto"),
        ({"epochs": 3, "batch_size": 4, "augmentation_type": "crop"}, {}, "auto"),
        ({"model": "cnn"}, {}, "auto"),
        ({"num_layers": 18, "lr": 0.1, "epochs": 90}, {}, "auto"),
        ({"pretrained": False}, {}, "auto"),
        ({"optimizer": "sgd", "lr": 0.1}, {}, "auto"),
        ({"lr_mult": "stage1_*=0"}, {}, "auto"),
        ({"model": "cnn", "optimizer": "sgd", "lr": 0.1}, {}, "plain"),
        ({"num_layers": 18, "momentum": 0.9, "lr": 0.1}, {}, "plain"),
        ({"pretrained": True, "optimizer": "adamw", "lr": 0.003}, {}, "plain"),
        ({"model": "dinov2_base", "optimizer": "adamw", "lr": 1e-5}, {}, "auto"),
        (AWS, {}, "plain"),
        ({}, {"fine_tuning": True}, "auto"),
        ({"optimizer": "sgd", "lr": 0.1}, {"fine_tuning": True}, "plain"),
        ({}, {"has_graph": True}, "plain"),
        ({"recipe": "auto", "lr": 0.1}, {}, "auto"),
        ({}, {"resumed": ResumedRecipe("plain", {}, {})}, "plain"),
        ({"lr": 0.1}, {"resumed": ResumedRecipe("auto", {}, {})}, "auto"),
    ],
)
def test_auto_is_the_default_only_for_a_job_with_no_recipe_of_its_own(given, facts, recipe):
    assert config_of(given, **facts).run.recipe == recipe


def test_a_job_that_asks_for_auto_was_not_written_for_aws():
    assert "AWS's defaults" not in config_of(AWS | {"recipe": "auto"}).sources.values()
    assert config_of(AWS | {"recipe": "plain"}).run.epochs == 30


def test_a_checkpoint_keeps_its_choices_but_yields_to_the_user():
    resumed = ResumedRecipe("auto", {"epochs": 7, "optimizer": "adam"}, {"optimizer": "It suits."})
    config = config_of({"epochs": 9}, resumed=resumed)
    assert (config.run.epochs, config.optimizer.optimizer) == (9, "adam")
    assert "optimizer=adam: It suits." in config.choices()
    batched = ResumedRecipe("auto", {"global_batch_size": 32}, {})
    assert config_of({"batch_size": 8}, resumed=batched).data.global_batch(1) == 8
    assert config_of({"recipe": "plain"}, resumed=resumed).optimizer.optimizer == "sgd"


def test_a_job_resumes_under_its_recipe_and_shows_why(tmp_path, caplog):
    mxtrain.fit(train=IMAGES, output=tmp_path, epochs=1, recipe="plain", report=False)
    mxtrain.fit(train=IMAGES, output=tmp_path, epochs=2)
    line = "recipe=plain: Kept from the checkpoint that the job resumes from."
    assert metrics_of(tmp_path)["recipe"][0] == line
    assert line in caplog.text
    assert line in (tmp_path / "output/data/report.html").read_text()
    mxtrain.fit(
        train=IMAGES, output=tmp_path, epochs=1, fresh=True, report=False, validation_folds=0
    )
    assert metrics_of(tmp_path)["settings"]["recipe"] == {"value": "auto", "source": "recipe"}
