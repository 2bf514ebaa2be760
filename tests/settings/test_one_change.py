"""A setting changes only itself, and what the manual says follows from it."""

import re
from pathlib import Path

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from mxtrain.job.errors import UserError
from mxtrain.settings.config import Facts
from mxtrain.settings.resolve import resolve
from mxtrain.settings.summary import DataSummary
from mxtrain.tasks.registry import TASKS, parse_hyperparameters

SIZES = st.sampled_from([20, 300, 1999, 2100, 9000, 12_000, 400_000])
PHOTOS = st.sampled_from([{(3, 224, 224)}, {(3, 480, 640), (3, 640, 480)}, {(1, 112, 92)}])
OTHER_VALUES = {
    "optimizer": ["sgd", "adam", "adamw", "rmsprop"],
    "network": ["dinov2_base", "resnet50_v1b", "mlp"],
    "features": ["input", "dinov2_base"],
    "learning_rate": [1e-5, 0.003, 0.3],
    "epochs": [1, 7, 60],
    "global_batch_size": [8, 512],
    "validation_split": [0, 0.3],
    "validation_folds": [0, 2],
    "weight_decay": [0, 0.2],
    "dropout": [0, 0.5],
    "hidden_units": [(32,), (512, 512)],
    "encoder_units": [(64, 4)],
    "autoencoder_steps": [7],
    "spectral_steps": [0],
    "image_shape": [112],
    "image_fit": ["crop", "whole"],
    "resize": [300],
    "normalization": ["data"],
    "warmup_epochs": [0, 2],
    "lr_schedule": ["constant"],
    "momentum": [0.5],
    "lr_mult": ["head*=2"],
    "target_lr": [1e-6],
    "seed": [3],
    "split_by": ["random"],
    "max_rotation": [5],
    "min_crop_area": [0.3],
    **{name: [False, True] for name in ("freeze_backbone", "keep_best", "use_pretrained_model")},
    **{name: [False, True] for name in ("random_flip", "random_resized_crop", "random_crop")},
}


@st.composite
def jobs(draw):
    """The data, and the least that a job on it must say."""
    sizes, has_validation = (draw(SIZES),), draw(st.booleans())
    if draw(st.booleans()):
        shapes = frozenset(draw(PHOTOS | st.just({(1, 28, 28)})))
        data = DataSummary(frozenset({"image"}), sizes, has_validation, shapes, True, True)
    else:
        shapes, dates = (
            frozenset({(draw(st.integers(2, 300)),)}),
            draw(st.sampled_from([None, "date"])),
        )
        data = DataSummary(
            frozenset({"table"}),
            sizes,
            has_validation,
            shapes,
            split_by=dates,
            is_dated=bool(dates),
        )
    tasks = [{}, {"algorithm": "regress"}, {"algorithm": "dec", "num_clusters": 4}]
    return data, draw(st.sampled_from(tasks))


def resolved(data, given):
    return resolve(parse_hyperparameters(given), Facts(data=data))


def documented_effects():
    """Pairs of settings and the defaults that follow from them, as the manual lists them."""
    page = (Path(__file__).parents[2] / "docs/training.md").read_text()
    rows = page.partition("What follows from a setting\n")[2].partition("\n#")[0]
    cells = (row.split("|")[1:3] for row in rows.splitlines() if row.startswith("| `"))
    return [[set(re.findall(r"`(\w+)`", cell)) for cell in row] for row in cells]


@settings(max_examples=300)
@given(jobs(), st.data())
def test_giving_settings_the_values_that_were_chosen_changes_nothing(job, draws):
    data, least = job
    auto = resolved(data, least)
    filled = sorted(auto.sources.keys() - least.keys() - {*TASKS[auto.algorithm].refuses})
    one = draws.draw(st.sampled_from(filled))
    several = draws.draw(st.sets(st.sampled_from(sorted(auto.reasons))))
    for names in ({one}, several):
        again = resolved(data, least | {name: auto.get(name) for name in names})
        assert again.values() == auto.values()


@pytest.mark.slow
@settings(max_examples=1000)
@given(jobs(), st.sampled_from(sorted(OTHER_VALUES)), st.data())
def test_another_value_changes_only_what_is_documented_to_follow(job, name, draws):
    data, least = job
    value, before = draws.draw(st.sampled_from(OTHER_VALUES[name])), resolved(data, least).values()
    try:
        after = resolved(data, least | {name: value}).values()
    except UserError:  # it belongs to another algorithm
        assume(False)
    changed = {each for each in before if before[each] != after[each]}
    explained = {name}
    for causes, effects in documented_effects() * 3:  # a default that changes has effects in turn
        explained |= effects & changed if causes & explained else set()
    assert changed <= explained
