"""A default job on a mixed table, and the same answers from every way to run its model."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mxtrain
from mxtrain.serving.config import HandlerConfig
from mxtrain.serving.handlers.built_in import BuiltInHandler
from mxtrain.serving.messages import Request
from tests.serving.helpers import CSV, JSON, JSON_LINES
from tests.support.datasets import mixed_table
from tests.support.fitting import StopAfter, fit

FIXTURE = Path(__file__).parents[1] / "fixtures/format-2/table"
NEW = mixed_table(40, seed=1)
NEW.loc[0, ["city", "member", "joined"]] = "Atlantis", True, pd.NaT
FEATURES = NEW.drop(columns="label")


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    root = tmp_path_factory.mktemp("table")
    mixed_table(400).to_csv(root / "t.csv", index=False)
    NEW.to_csv(root / "new.csv", index=False)
    result = fit(None, root / "t.csv", root / "out", root / "new.csv", epochs=12, export_onnx=True)
    model = mxtrain.load(root / "out")
    return root, result, model, model.predict(root / "new.csv")


def ask(model, body, content_type, **config):
    request = Request({"content-type": content_type, "accept": CSV}, body.encode())
    (reply,) = BuiltInHandler(model, HandlerConfig(**config)).handle([request])
    return reply.status, reply.body.decode()


def scores_in(answer):
    assert answer[0] == 200, answer
    return np.loadtxt(io.StringIO(answer[1]), delimiter=",", ndmin=2)


def test_the_job_learns_and_its_model_scores_as_it_did(job):
    root, result, model, scores = job
    accuracy = np.mean(np.array(model.classes)[scores.argmax(axis=1)] == NEW["label"])
    assert accuracy == pytest.approx(result.final["validation_accuracy"])
    assert accuracy >= 0.85
    assert (model.card.network, model.card.format_version) == ("table_mlp", 3)
    assert (root / "out/model/model.onnx").exists()


def test_a_program_gives_frames_mappings_or_lists(job):
    *_, model, scores = job
    for given in (NEW, NEW.iloc[:, ::-1], NEW.to_dict("records"), FEATURES.to_numpy()):
        np.testing.assert_allclose(model.predict(given), scores, atol=1e-6)
    np.testing.assert_allclose(model.predict(NEW.iloc[3]), scores[3:4], atol=1e-6)


def as_json(frame, orient="records", **options):
    return frame.to_json(orient=orient, date_format="iso", **options)


@pytest.mark.parametrize(
    ("body", "content_type"),
    [
        (FEATURES.to_csv(index=False, header=False), CSV),
        (NEW.iloc[:, ::-1].to_csv(index=False, lineterminator="\r\n"), CSV),
        (NEW.drop(columns=["customer_id", "note"]).to_csv(index=False), CSV),
        (as_json(NEW), JSON),
        (as_json(FEATURES, "values"), JSON),
        (f'{{"instances": {as_json(NEW)}}}', JSON),
        (as_json(NEW, lines=True).replace('"age":null,', ""), JSON_LINES),
    ],
    ids=range(7),
)
def test_a_request_holds_rows_as_they_are(job, body, content_type):
    *_, model, scores = job
    np.testing.assert_allclose(scores_in(ask(model, body, content_type)), scores, atol=1e-6)


def test_batch_transform_answers_line_by_line(job):
    *_, model, scores = job
    answer = ask(model, FEATURES.to_csv(index=False), CSV, batch_transform=True)
    assert [bool(line) for line in answer[1].splitlines()] == [False] + [True] * len(NEW)
    np.testing.assert_allclose(scores_in(answer), scores, atol=1e-6)
    status, message = ask(model, NEW.iloc[:, ::-1].to_csv(), CSV, batch_transform=True)
    assert (status, "only the first has the header" in message) == (400, True)


@pytest.mark.parametrize(
    ("body", "content_type", "message"),
    [
        ("1,30,Oslo\n", CSV, "Line 1 has 3 values, but the model takes 6: 'customer_id', 'age'"),
        ("\n1,3O,Oslo,true,2024-01-01,x\n", CSV, "Line 2: column 'age' contains '3O'"),
        ("1,30,Oslo,true,01/02/2024,x\n", CSV, "day and month are not clear"),
        ("city,member,joined\nOslo,1,\n", CSV, "exactly one column for each of 'age'"),
        ('{"agee": 30, "city": "Oslo"}', JSON, "has the unknown columns 'agee'"),
        ('[1, [30], "Oslo", true, null, ""]', JSON, "contains a list"),
        ('[1, 1e99, "\\ud800", true, null, ""]', JSON, "too large a number"),
        ("7", JSON, "must be a row"),
    ],
    ids=range(8),
)
def test_a_bad_row_is_named(job, body, content_type, message):
    status, answer = ask(job[2], body, content_type)
    assert (status, message in answer) == (400, True), answer


def test_a_table_of_numbers_takes_missing_values(tmp_path):
    (tmp_path / "t.csv").write_text("a,b,label\n1,5,0\n2,7,1\n9,6,0\n")
    fit("mlp", tmp_path / "t.csv", tmp_path / "out", epochs=1)
    model = mxtrain.load(tmp_path / "out")
    expected = model.predict(np.array([[2, 4]]))
    np.testing.assert_allclose(model.predict(np.array([[np.nan, 4]])), expected)
    for body, kind in (("2,4", CSV), (",4", CSV), ("[[null, 4]]", JSON), ('{"b": 4}', JSON)):
        np.testing.assert_allclose(scores_in(ask(model, body, kind)), expected, atol=1e-6)
    (tmp_path / "t.csv").write_text("a,b,label\n1,5,0\n2,,1\n9,6,0\n")
    fit(None, tmp_path / "t.csv", tmp_path / "tuned", start_from=tmp_path / "out/model", epochs=1)
    assert mxtrain.load(tmp_path / "tuned").input_shape == (2,)


@pytest.mark.slow
def test_resuming_is_exact_and_fine_tuning_keeps_the_schema(job, tmp_path):
    root, _, model, _ = job
    whole = fit(None, root / "new.csv", tmp_path / "a", epochs=3)
    fit(None, root / "new.csv", tmp_path / "b", epochs=3, callbacks=[StopAfter(3)])
    resumed = fit(None, root / "new.csv", tmp_path / "b", epochs=3)
    assert all(np.array_equal(resumed.weights[name], a) for name, a in whole.weights.items())
    tuned = fit(None, root / "new.csv", tmp_path / "c", start_from=root / "out/model", epochs=2)
    assert mxtrain.load(tmp_path / "c").card.table == model.card.table
    assert tuned.final["train_accuracy"] >= 0.8


def test_a_stored_model_of_format_2_gives_its_recorded_answers():
    recorded = json.loads((FIXTURE / "answers.json").read_text())
    np.testing.assert_allclose(mxtrain.load(FIXTURE).predict(NEW[:5]), recorded, atol=1e-5)


@pytest.mark.slow
def test_six_megabytes_of_rows_with_600_categories_go_in_slices(tmp_path, monkeypatch):
    shops = [f"shop in a town of the region number {n}" for n in range(600)]
    table = pd.DataFrame({"shop": shops * 12, "size": np.arange(7200) % 7, "label": [0, 1] * 3600})
    table.to_csv(tmp_path / "t.csv", index=False)
    fit(None, tmp_path / "t.csv", tmp_path / "out", epochs=1, validation_folds=0)
    model, new = mxtrain.load(tmp_path / "out"), table.drop(columns="label")
    expected, text = model.predict(new), new.to_csv(index=False, header=False)
    times, sizes, run = (6 << 20) // len(text), [], model.run
    monkeypatch.setattr(model, "run", lambda batch: sizes.append(batch["data"].size) or run(batch))
    scores = scores_in(ask(model, text * times, CSV, batch_transform=True))
    np.testing.assert_allclose(scores, np.tile(expected, (times, 1)), atol=1e-5)
    assert sum(sizes) > 80_000_000 and max(sizes) <= 4_000_000
