"""When the defaults for tables apply."""

import pytest

from tests.data.helpers import opened, write

NUMBERS, MIXED = "a,b,label\n1,2,0\n3,4,1\n", "a,b,label\n1,x,0\n3,x,1\n"


@pytest.mark.parametrize(
    ("text", "given", "network", "optimizer"),
    [
        (NUMBERS, {}, "table_mlp", "adamw"),
        (NUMBERS, {"epochs": 3, "weight_decay": 0.01}, "table_mlp", "adamw"),
        (NUMBERS, {"image_shape": "1,1,2"}, "cnn", None),
        (MIXED, {"batch_size": 3}, "table_mlp", "adamw"),
        (MIXED, {"learning_rate": 0.1}, "table_mlp", "adamw"),
        (MIXED, {"learning_rate": 0.1, "network": "table_mlp"}, "table_mlp", "adamw"),
        (MIXED, {"recipe": "plain"}, "mlp", "sgd"),
    ],
)
def test_which_jobs_get_the_recipe(tmp_path, text, given, network, optimizer):
    config = opened(write(tmp_path / "t.csv", text), **given).config
    assert config.network.network == network
    assert optimizer in (None, config.optimizer.optimizer)
    assert config.network.is_robust == (network == "table_mlp")
    assert all(config.sources[name] == "user" for name in given)


@pytest.mark.parametrize(
    ("algorithm", "rows", "batch", "epochs", "dropout"),
    [
        ("regress", 300, 32, 128, 0.1),
        ("classify", 300, 32, 40, 0.25),
        ("classify", 12_000, 256, 54, 0.1),
    ],
)
def test_the_length_suits_the_size(tmp_path, algorithm, rows, batch, epochs, dropout):
    table = write(tmp_path / "t.csv", "0,1.5\n1,2.5\n" * (rows // 2))
    config = opened(table, algorithm=algorithm).config
    assert config.network.dropout == dropout
    assert (config.data.global_batch_size, config.run.epochs) == (batch, epochs)
    assert f"Chosen for a table of {rows:,} rows." in config.reasons["epochs"]
    assert config.data.validation_split == (0.1 if rows > 10_000 else 0)
