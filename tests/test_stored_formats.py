"""What users have stored with a release opens, resumes and predicts as it did then."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import mxtrain
from tests.support import stored, stored_programs
from tests.support.fitting import StopAfter
from tests.support.jobs import assert_close, metrics_of, weights_of

FORMAT_1, STORED = (Path(__file__).parent / "fixtures" / name for name in ("format-1", "stored"))
PROGRAMS = STORED.parent / "programs"
JOBS = {
    "classify": {"network": "mlp", "hidden_units": 4, "optimizer": "adam", "epochs": 2},
    "dec": {
        **{"algorithm": "dec", "num_clusters": 2, "encoder_units": "4,2", "augment": False},
        **{"autoencoder_steps": 40, "refine_steps": 8, "update_interval": 4, "tolerance": 0},
        **{"kmeans_restarts": 2, "normalization": "data", "learning_rate": 0.01},
    },
}


@pytest.mark.parametrize(
    ("algorithm", "fixture", "resumed"),
    [("classify", FORMAT_1, "step 4,"), ("dec", FORMAT_1 / "dec", "step 6 of stage 2,")],
)
def test_a_format_1_checkpoint_resumes_to_the_model_that_its_release_made(
    tmp_path, caplog, algorithm, fixture, resumed
):
    shutil.copytree(fixture / "checkpoints", tmp_path / "checkpoints")
    data = FORMAT_1 / "data.npz"
    mxtrain.fit(train=data, output=tmp_path, batch_size=4, log_interval=1, **JOBS[algorithm])
    assert f"Resuming after {resumed}" in caplog.text
    assert re.findall(r"Changed since the checkpoint: (\w+)", caplog.text) == ["log_interval"]
    assert_close(weights_of(tmp_path), weights_of(fixture), 1e-4)
    for line in (r"Epoch\[\d+\] Train-loss=\d", r"Epoch\[\d+\] Time cost=\d", "Saved checkpoint-"):
        assert re.search(line, caplog.text)
    card, released = (json.loads((f / "model/model.json").read_text()) for f in (tmp_path, fixture))
    assert card.keys() >= released.keys()
    assert mxtrain.load(fixture / "model").predict(data).shape == (12, len(card["classes"]))
    if algorithm == "dec":
        ours, theirs = metrics_of(tmp_path), json.loads((fixture / "metrics.json").read_text())
        assert (ours["format_version"], ours["status"]) == (1, "completed")
        assert ours["final"] == pytest.approx(theirs["final"], abs=1e-4)
        assert list(map(set, ours["history"])) == list(map(set, theirs["history"]))


def test_a_job_that_a_release_finished_can_be_run_again(tmp_path, caplog):
    shutil.copytree(FORMAT_1 / "checkpoints", tmp_path / "checkpoints")
    given = JOBS["classify"] | {"epochs": 1}
    mxtrain.fit(train=FORMAT_1 / "data.npz", output=tmp_path, batch_size=4, **given)
    assert "nothing was trained" in caplog.text
    assert metrics_of(tmp_path)["settings"]["epochs"]["source"] == "checkpoint"


@pytest.mark.parametrize("name", stored.JOBS)
def test_a_stored_model_gives_its_recorded_answers(name):
    answers = json.loads((STORED / name / "answers.json").read_text())
    found = mxtrain.load(STORED / name / "model").predict(STORED / name / "new")
    np.testing.assert_allclose(found, answers, atol=1e-5)


@pytest.mark.parametrize("name", stored.JOBS)
def test_a_stored_checkpoint_resumes_to_the_model_that_its_release_made(tmp_path, caplog, name):
    shutil.copytree(STORED / name / "checkpoints", tmp_path / "checkpoints")
    job = {"train": STORED / name / "train", "output": tmp_path, **stored.JOBS[name]}
    mxtrain.fit(**job, callbacks=[StopAfter(stored.STOP_AT + 2)])
    assert f"Resuming after step {stored.STOP_AT}," in caplog.text
    mxtrain.fit(**job)  # from a checkpoint that this release has written
    assert_close(weights_of(tmp_path), weights_of(STORED / name), 1e-4)
    answers = json.loads((STORED / name / "answers.json").read_text())
    found = mxtrain.load(tmp_path / "model").predict(STORED / name / "new")
    np.testing.assert_allclose(found, answers, atol=1e-4)


@pytest.mark.parametrize("name", stored_programs.JOBS)
def test_a_programs_stored_checkpoint_resumes_with_its_data_as_it_was_read(tmp_path, caplog, name):
    shutil.copytree(PROGRAMS / name / "checkpoints", tmp_path / "checkpoints")
    stored_programs.fit(name, tmp_path, callbacks=[StopAfter(stored.STOP_AT + 2)])
    assert f"Resuming after step {stored.STOP_AT}," in caplog.text
    assert ("without their labels" in caplog.text) == (name == "masks")
    stored_programs.fit(name, tmp_path)  # from a checkpoint that this release has written
    assert_close(weights_of(tmp_path), weights_of(PROGRAMS / name), 1e-6)
    for folder in (PROGRAMS / name, tmp_path):
        found = mxtrain.load(folder / "model").predict(stored_programs.JOBS[name][1][0])
        np.testing.assert_allclose(found, np.load(PROGRAMS / name / "answers.npy"), atol=1e-5)


@pytest.mark.parametrize("name", ["photos", "numeric", "mixed", "skipped"])
def test_a_job_can_start_from_a_stored_model(tmp_path, name):
    given = {key: stored.JOBS[name].get(key) for key in ("algorithm", "categorical_columns")}
    given = {key: value for key, value in given.items() if value}
    old = mxtrain.load(STORED / name / "model")
    mxtrain.fit(
        **{"train": STORED / name / "train", "start_from": STORED / name / "model", **given},
        **{"output": tmp_path, "epochs": 1, "learning_rate": 1e-9, "report": False},
    )
    new = STORED / name / "new"
    np.testing.assert_allclose(
        mxtrain.load(tmp_path / "model").predict(new), old.predict(new), atol=1e-4
    )


@pytest.mark.parametrize(
    ("change", "named"), [({"resize": 12}, "resize was 10"), ({"seed": 1}, "seed")]
)
def test_a_stored_checkpoint_refuses_other_preprocessing(tmp_path, change, named):
    shutil.copytree(STORED / "photos/checkpoints", tmp_path / "checkpoints")
    with pytest.raises(mxtrain.JobError, match=named):
        mxtrain.fit(
            train=STORED / "photos/train", output=tmp_path, **stored.JOBS["photos"] | change
        )
