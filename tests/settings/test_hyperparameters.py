import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mxtrain.job.errors import UserError
from mxtrain.job.paths import Paths
from mxtrain.launch.job_spec import read_job
from mxtrain.settings.declare import Declaration
from mxtrain.tasks.registry import GROUPS, parse_hyperparameters
from tests.data.helpers import write
from tests.support.datasets import config_of

FIELDS = [pair for group in GROUPS.values() for pair in group.model_fields.items()]
VALUES = {
    "optimizer": "adam",
    "early_stopping": True,
    "log_file": False,
    "epochs": 7,
    "learning_rate": 1e-05,
    "clip_gradient": None,
    "image_shape": [3, 32, 32],
    "lr_mult": {"fc1_*": 0.5, "head_bias": 2},
    "monitor_pattern": "1.10",
    "num_layers": 18,
}
ENCODINGS = {
    "str": str,
    "json": json.dumps,
    "json twice": lambda value: json.dumps(json.dumps(value)),
    "tuner": lambda value: json.dumps(str(value)),
    "v3": lambda value: value if isinstance(value, str) else json.dumps(value),
    "hand-written file": lambda value: value,
}


def refusal(**raw):
    with pytest.raises(UserError) as caught:
        parse_hyperparameters(raw)
    return str(caught.value)


@pytest.mark.parametrize("encode", ENCODINGS.values(), ids=ENCODINGS)
def test_every_client_encoding_gives_the_same_settings(encode):
    values = config_of(**{key: encode(value) for key, value in VALUES.items()}).values()
    assert {name: values[name] for name in VALUES} == VALUES


@pytest.mark.parametrize(
    ("key", "text", "name", "value"),
    [
        ("mini_batch_size", "32.0", "batch_size", 32),
        ("num-epochs", " 1e2 ", "epochs", 100),
        ("LR", ".5", "learning_rate", 0.5),
        ("optimizer", "Adam", "optimizer", "adam"),
        ("use_pretrained_model", "1", "use_pretrained_model", True),
        ("image_shape", "3x28x28", "image_shape", (3, 28, 28)),
        ("gpus", "['0', '2']", "gpus", (0, 2)),
        ("lr_decay_epoch", "30, 60", "lr_scheduler_step", (30, 60)),
        ("lr_mult", "a*=0.1,b=2", "lr_mult", {"a*": 0.1, "b": 2}),
        ("kv_store", "none", "kv_store", None),
        ("normalization", "none", "normalization", "none"),
        ("seed", str(2**62 + 1), "seed", 2**62 + 1),
    ],
)
def test_spellings(key, text, name, value):
    assert config_of(**{key: text}).get(name) == value


def test_all_mistakes_come_together_with_remedies():
    message = refusal(epocs="3", lr="-1", network="resnet50_v3", batch_size=1, global_batch_size=2)
    assert message.startswith("4 hyperparameter mistakes")
    for part in ("did you mean epochs?", "lr='-1'", "did you mean resnet50_v", "keep one"):
        assert part in message


@pytest.mark.parametrize(
    "raw",
    [
        {"epochs": "2.5"},
        {"epochs": True},
        {"lr": "nan"},
        {"log_file": "maybe"},
        {"lr": 1, "base_lr": 2},
    ],
)
def test_doubtful_values_are_refused(raw):
    assert next(iter(raw)) in refusal(**raw)


def job_of(folder, given, overrides=None):
    write(folder / "input/config/hyperparameters.json", json.dumps(given))
    return read_job(Paths(folder), overrides)


def test_injected_keys_pass_and_no_secret_is_shown(tmp_path):
    injected = {"sagemaker_job_name": "hunter2", "_tuning_objective_metric": "a", "_ps_port": 1}
    assert job_of(tmp_path, {**injected, "epochs": 1}).summary == "epochs=1, log_interval=50"
    assert "hunter2" not in refusal(hf_token="hunter2")


def test_no_spelling_has_two_meanings():
    spellings = [s for name, f in FIELDS for s in (name, *Declaration.of(f).aliases)]
    assert len(spellings) == len(set(spellings))


def test_overrides_replace_any_spelling(tmp_path):
    job = job_of(tmp_path, {"lr": "1", "epochs": "2"}, {"base_lr": 3})
    assert job.hyperparameters.values == {"epochs": 2, "learning_rate": 3}


def test_a_job_for_the_aws_built_in_gets_its_defaults():
    config = config_of(num_classes="10", num_training_samples="500")
    assert (config.network.network_name, config.data.image_shape) == (
        "resnet152_v1b",
        (3, 224, 224),
    )
    assert list(map(config.get, ("epochs", "batch_size", "learning_rate"))) == [30, 32, 0.1]
    assert (config.schedule.schedule_shape, config.run.keeps_best) == ("constant", True)
    assert (config.sources["epochs"], config.sources["num_classes"]) == ("AWS's defaults", "user")


def test_clustering_takes_the_two_counts_without_those_defaults():
    config = config_of(algorithm="dec", num_clusters=3, num_classes=10, num_training_samples=500)
    assert "AWS's defaults" not in config.sources.values()


def test_every_hyperparameter_of_the_aws_built_in_is_accepted():
    config = config_of(
        **dict(
            pair.split("=")
            for pair in [
                "num_classes=5",
                "num_training_samples=9",
                "num_layers=20",
                "image_shape=3,28,28",
                "resize=32",
                "augmentation_type=crop_color",
                "epochs=2",
                "mini_batch_size=4",
                "optimizer=rmsprop",
                "learning_rate=0.2",
                "lr_scheduler_step=1,2",
                "lr_scheduler_factor=0.5",
                "momentum=0.8",
                "weight_decay=0.1",
                "beta_1=0.5",
                "beta_2=0.6",
                "eps=1e-4",
                "gamma=0.7",
                "kv_store=dist_sync",
                "precision_dtype=float32",
                "use_pretrained_model=0",
                "multi_label=1",
                "use_weighted_loss=1",
                "top_k=2",
                "checkpoint_frequency=1",
                "early_stopping=True",
                "early_stopping_min_epochs=1",
                "early_stopping_patience=2",
                "early_stopping_tolerance=0.1",
            ]
        )
    )
    assert (config.network.network_name, config.schedule.schedule_shape) == (
        "cifar_resnet20_v2",
        "milestones",
    )
    assert not config.run.keeps_best
    assert config.optimizer.weight_decay == 0  # AWS applies it to sgd and nag alone


@given(
    st.dictionaries(
        st.sampled_from(sorted(dict(FIELDS))),
        st.text('0123456789.,-e"[]{}=: xN\\') | st.floats() | st.lists(st.integers() | st.none()),
        max_size=4,
    )
)
def test_any_value_is_parsed_or_refused_cleanly(raw):
    with contextlib.suppress(UserError):
        assert json.dumps(config_of(**raw).values(), allow_nan=False)
