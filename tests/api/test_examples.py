"""The examples of `mxtrain.fit` that bring their own data."""

import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "local_test/examples"


def run(name, folder, monkeypatch):
    monkeypatch.setattr("sys.argv", [name, str(folder)])
    return runpy.run_path(str(EXAMPLES / name))


@pytest.mark.slow
def test_the_recommender_learns_the_tastes(tmp_path, monkeypatch):
    found = run("recommender.py", tmp_path, monkeypatch)
    assert found["result"].final["validation_rmse"] < found["ratings"].std() / 5
    assert found["scores"].argmax() == (found["traits"] @ found["tastes"][7]).argmax()


def test_the_text_classifier_learns_the_opinions(tmp_path, monkeypatch, capsys):
    assert (
        run("text_classifier.py", tmp_path, monkeypatch)["result"].final["validation_accuracy"] == 1
    )
    assert "A dull plot is bad" in capsys.readouterr().out


@pytest.mark.slow
def test_the_unet_learns_masks_under_flips_and_crops(tmp_path, monkeypatch, capsys):
    final = run("unet.py", tmp_path, monkeypatch)["result"].final
    on_new_images = float(capsys.readouterr().out.split()[-1])
    assert min(final["train_mean_iou"], final["validation_mean_iou"], on_new_images) > 0.9
