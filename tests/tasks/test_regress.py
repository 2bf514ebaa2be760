"""algorithm=regress, from each form of data to a served model."""

import csv
import io
import json
import re
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics as sk

import mxtrain
from mxtrain.job.channels import Channel, Channels
from mxtrain.job.errors import UserError
from mxtrain.runtime.mxnet_import import mx
from mxtrain.serving.config import HandlerConfig
from mxtrain.serving.handlers.built_in import BuiltInHandler
from mxtrain.serving.messages import Request
from tests.data.helpers import encoded, on_hosts, packed, pixels, write, write_raw_records
from tests.support.datasets import open_data
from tests.support.fitting import StopAfter
from tests.support.jobs import assert_close, assert_identical, local, metrics_of, weights_of
from tests.support.timm import write_timm_weights

X = np.random.default_rng(0).normal(size=(260, 3)).astype(np.float32)
Y = np.stack([X @ [3e4, -2e4, 1e4] + 5e5, X[:, 0] * 1e-3], axis=1)
SMALL = {"algorithm": "regress", "network": "mlp", "hidden_units": 16, "epochs": 1, "report": False}
SMALL |= {"validation_folds": 0}
NAMES = ("<b>price", "=depth")


def fit(output, train=(X[:200], Y[:200]), validation=(X[200:], Y[200:]), **given):
    given = SMALL | given
    return mxtrain.fit(given.pop("network"), train, validation, output=output, **given)


def table(path, rows):
    lines = [",".join(map(repr, [*X[n].tolist(), *Y[n].tolist()])) for n in rows]
    return write(path, "\n".join([f"a,b,c,{','.join(NAMES)}", *lines]))


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    root = tmp_path_factory.mktemp("regress")
    files = table(root / "train.csv", range(200)), table(root / "held.csv", range(200, 260))
    given = {"label_column": NAMES, "epochs": 12, "lr": 0.02, "batch_size": 32, "report": True}
    return root, fit(root / "out", *files, **given)


def test_stock_mxnet_gets_the_users_units_and_the_jobs_metrics(job):
    _, result = job
    symbol, weights, _ = mx.model.load_checkpoint(str(result.model_dir / "model"), 0)
    outputs = symbol.bind(mx.cpu(), weights | {"data": mx.nd.array(X[200:])}).forward()[0].asnumpy()
    assert (sk.r2_score(Y[200:], outputs, multioutput="raw_values") > 0.9).all()
    errors = outputs - Y[200:]
    assert result.final["validation_r2"] == pytest.approx(sk.r2_score(Y[200:], outputs))
    assert result.final["validation_mae"] == pytest.approx(np.abs(errors).mean(), rel=1e-4)
    scaled = np.square(errors / Y[:200].std(axis=0)).mean() / 2
    assert result.final["validation_loss"] == pytest.approx(scaled, rel=1e-4)
    card = json.loads((result.model_dir / "model.json").read_text())
    assert (card["format_version"], card["targets"]) == (3, list(NAMES))


def test_training_metrics_are_those_of_the_whole_epoch(tmp_path):
    final = fit(tmp_path, validation=(X[:200], Y[:200]), lr=0, dropout=0, batch_size=48).final
    for name in ("rmse", "mae", "r2", "loss"):
        assert final[f"train_{name}"] == pytest.approx(final[f"validation_{name}"], rel=1e-5)


def test_predict_and_evaluate(job, command):
    root, result = job
    expected = mxtrain.load(root / "out").predict(X[200:])
    done = command("predict", root / "out", root / "held.csv")
    rows = list(csv.DictReader(io.StringIO(done.out)))
    for kind, values in (("prediction", expected), ("label", Y[200:])):
        written = [[float(row[f"{kind}({name})"]) for name in NAMES] for row in rows]
        np.testing.assert_allclose(written, values, rtol=1e-6)
    assert f"r2 {result.final['validation_r2']:.4f} on 60 samples" in done.err
    bare = write(root / "new.csv", "c,a,b\n" + ",".join(map(str, X[200, [2, 0, 1]])))
    line = json.loads(command("predict", root / "out", bare, "--format=jsonl").out)
    assert list(line) == ["sample", "prediction"]
    assert line["prediction"] == pytest.approx(dict(zip(NAMES, expected[0], strict=True)), rel=1e-5)
    assert (
        "not probabilities" in command("predict", root / "out", bare, "--probabilities", code=1).err
    )

    scores = json.loads(command("evaluate", root / "out", root / "held.csv").out)
    for name in ("rmse", "mae", "r2", "samples"):
        assert scores[name] == pytest.approx(result.final[f"validation_{name}"], rel=1e-4)
    of_depth = sk.mean_absolute_error(Y[200:, 1], expected[:, 1])
    assert scores["targets"]["=depth"]["mae"] == pytest.approx(of_depth)


def test_a_mixed_test_table_is_encoded_as_the_training_one_was(tmp_path, command):
    def towns(name, towns, count):
        rows = (f"{towns[n % 3]},{X[n, 0] if n % 7 else ''},{Y[n, 0]}\n" for n in range(count))
        return write(tmp_path / name, "town,size,target\n" + "".join(rows))

    train, test = (
        towns("a.csv", ("Ayr", "Bath", "Cork"), 90),
        towns("b.csv", ("Cork", "Diss", "Ayr"), 20),
    )
    final = fit(tmp_path / "out", train, train, test=test, network=None, hidden_units=None).final
    scores = json.loads(command("evaluate", tmp_path / "out", test).out)
    for name in ("rmse", "r2", "samples"):
        assert final[f"test_{name}"] == pytest.approx(scores[name], rel=1e-4)


def test_the_report_shows_the_worst_case_first(job):
    root, _ = job
    page = (root / "out/output/data/report.html").read_text()
    errors = np.abs(mxtrain.load(root / "out").predict(X[200:]) - Y[200:]) / Y[:200].std(axis=0)
    lines = re.findall(r"<td>held.csv, line (\d+)", page)
    assert list(map(int, lines)) == (np.argsort(-errors.max(axis=1))[:24] + 2).tolist()
    assert "Predicted and actual &lt;b&gt;price" in page
    assert "<b>price" not in page


def test_serving_and_batch_transform(job):
    model = mxtrain.load(job[0] / "out")
    handler = BuiltInHandler(model, HandlerConfig(batch_transform=True))
    body = "\n".join(",".join(map(str, row)) for row in X[:3]).encode()
    headers = {"content-type": "text/csv", "accept": "text/csv"}
    ranked = headers | {"x-amzn-sagemaker-custom-attributes": "top_k=1"}
    plain, refused = handler.handle([Request(headers, body), Request(ranked, body)])
    found = np.loadtxt(io.BytesIO(plain.body), delimiter=",")
    np.testing.assert_allclose(found, model.predict(X[:3]), rtol=1e-5)
    assert (refused.status, b"Leave out top_k" in refused.body) == (400, True)


def test_onnx_answers_in_the_users_units(job, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model = mxtrain.load(job[0] / "out")
    model.export_onnx(tmp_path / "model.onnx")
    (found,) = onnxruntime.InferenceSession(str(tmp_path / "model.onnx")).run(None, {"data": X})
    assert (np.abs(found - model.predict(X)) / Y.std(axis=0)).max() < 1e-4


def test_inspect(job, command):
    arguments = ["--set=algorithm=regress", "--set=label_column=3,4", "--json"]
    found = json.loads(command("inspect", job[0] / "train.csv", *arguments).out)
    assert found["samples"][0]["label"] == Y[0].tolist()
    mean, std = Y[:200, 0].mean(), Y[:200, 0].std()
    assert found["data"]["sets"][0]["label_values"].startswith(f"{mean:.6g} ± {std:.4g}, ")


def test_labels_that_float32_cannot_tell_apart_are_refused():
    assert open_data(((X, X[:, 0].astype(float) + 1e3), None), algorithm="regress").train.size
    with pytest.raises(UserError, match="Subtract a constant"):
        open_data(((X, X[:, 0].astype(float) + 1e9), None), algorithm="regress")


@pytest.mark.parametrize(
    ("given", "loss"),
    [
        ({}, mx.gluon.loss.L2Loss()),
        ({"loss": "absolute"}, mx.gluon.loss.L1Loss()),
        ({"loss": "huber", "huber_delta": 0.4}, mx.gluon.loss.HuberLoss(0.4)),
    ],
)
def test_each_loss_trains_as_gluons_does_on_scaled_targets(tmp_path, given, loss):
    ours, theirs = (mx.gluon.nn.Dense(2, in_units=3, prefix="d_") for _ in range(2))
    for block in (ours, theirs):
        block.initialize(mx.init.Constant(0.1))
    plain = {"optimizer": "sgd", "lr": 0.1, "momentum": 0, "wd": 0, "lr_schedule": "constant"}
    plain |= {"batch_size": 256, "epochs": 5, "hidden_units": None, "target_scaling": "standard"}
    result = fit(tmp_path, validation=None, network=ours, **plain, **given)
    trainer = mx.gluon.Trainer(theirs.collect_params(), "sgd", {"learning_rate": 0.1})
    scaled = mx.nd.array((Y[:200] - Y[:200].mean(axis=0)) / Y[:200].std(axis=0))
    for entry in result.history:
        with mx.autograd.record():
            terms = loss(theirs(mx.nd.array(X[:200])), scaled)
        terms.backward()
        trainer.step(200)
        assert entry["train_loss"] == pytest.approx(terms.mean().asscalar(), rel=1e-4)
    np.testing.assert_allclose(
        ours.weight.data().asnumpy(), theirs.weight.data().asnumpy(), atol=1e-5
    )


def test_a_block_learns_the_users_own_units(tmp_path):
    block = mx.gluon.nn.Dense(1, prefix="d_")
    fit(tmp_path, (X, X[:, 0] * 3 + 7), None, network=block, hidden_units=None)
    np.testing.assert_allclose(
        block(mx.nd.array(X)).asnumpy(), mxtrain.load(tmp_path).predict(X), atol=1e-6
    )


def test_resume_is_exact(tmp_path):
    given = {"epochs": 3, "keep_best": True, "loss": "huber"}
    whole = fit(tmp_path / "a", **given)
    fit(tmp_path / "b", callbacks=[StopAfter(6)], **given)
    resumed = fit(tmp_path / "b", **given)
    assert_identical(resumed.weights, whole.weights)
    assert resumed.final == whole.final


@pytest.mark.slow
def test_two_hosts_train_as_one_does(tmp_path):
    channels = {
        "train": table(tmp_path / "a.csv", range(101)),
        "validation": table(tmp_path / "b.csv", range(200, 237)),
    }
    given = {
        "label_column": "3,4",
        "global_batch_size": 16,
        "momentum": 0.5,
        "lr": 0.01,
        "dropout": 0,
    }
    one = fit(tmp_path / "one", *channels.values(), **given)
    log = local(tmp_path / "two", channels, hosts=2, **SMALL | given | {"report": True})
    assert_close(weights_of(tmp_path / "two"), weights_of(tmp_path / "one"))
    assert metrics_of(tmp_path / "two")["final"] == pytest.approx(one.final, rel=1e-4)
    assert re.search(r"Validation rmse: [\d.]+, mae: [\d.]+, r2: [-\d.]+ on 37 samples", log)
    assert "one of 37 validation" in (tmp_path / "two/output/data/report.html").read_text()


def test_shards_agree_on_the_targets_though_one_is_empty(tmp_path):
    def host(comm):
        (folder := tmp_path / str(comm.rank)).mkdir()
        if rows := [range(0), range(30), range(30, 200)][comm.rank]:
            table(folder / "part.csv", rows)
        channels = Channels(folder, {"train": Channel("train", folder, sharded=True)})
        data = open_data(channels, comm, algorithm="regress", label_column="3,4")
        return data.target_names, data.encoder.moments

    ((names, moments),) = set(on_hosts(3, host))
    assert names == NAMES
    expected = [Y[:200].mean(axis=0), Y[:200].std(axis=0)]
    np.testing.assert_allclose([moments.mean, moments.std], expected, rtol=1e-6)


@pytest.mark.parametrize(
    "form",
    [
        "manifest",
        "table",
        *(pytest.param(form, marks=pytest.mark.slow) for form in ("list", "attributes", "records")),
    ],
)
def test_images_with_two_targets(tmp_path, command, form):
    labels, data = [[n * 1.5 - 4, 1000 - n / 4] for n in range(8)], tmp_path / "data"
    contents, given = [encoded(pixels(n)) for n in range(8)], {}
    if form == "records":
        write_raw_records(data / "a.rec", [packed(labels[n], n, contents[n]) for n in range(8)])
    else:
        file, header, line = {
            "list": ("a.lst", "", "{n}\t{a}\t{b}\t{n}.png"),
            "manifest": ("a.manifest", "", '{{"source-ref": "{n}.png", "pose": [{a}, {b}]}}'),
            "attributes": ("a.manifest", "", '{{"source-ref": "{n}.png", "b": {b}, "a": {a}}}'),
            "table": ("a.csv", "b,file,a\n", "{b},{n}.png,{a}"),
        }[form]
        lines = (line.format(n=n, a=a, b=b) for n, (a, b) in enumerate(labels))
        write(data / file, header + "\n".join(lines))
        for n, content in enumerate(contents):
            write(data / f"{n}.png", content)
        given = {"label_column": "a,b"} if form in ("attributes", "table") else {}
    result = fit(tmp_path / "out", data, data, report=form == "list", **given)
    model = mxtrain.load(tmp_path / "out")
    stem = "pose" if form == "manifest" else "target"
    assert model.targets == (("a", "b") if given else (f"{stem}_0", f"{stem}_1"))
    expected = sk.mean_absolute_error(labels, model.predict(contents))
    assert result.final["validation_mae"] == pytest.approx(expected, rel=1e-4)
    evaluated = json.loads(command("evaluate", tmp_path / "out", data).out)
    assert evaluated["mae"] == pytest.approx(expected, rel=1e-4)
    assert metrics_of(tmp_path / "out")["warnings"] == []
    if form == "list":
        assert (tmp_path / "out/output/data/report.html").read_text().count("data:image/png") == 8


def test_fine_tuning_starts_from_the_models_predictions(job, tmp_path):
    root, before = job[0], mxtrain.load(job[0] / "out").predict(X)
    given = {"network": None, "hidden_units": None, "start_from": root / "out/model", "lr": 0}
    fit(tmp_path / "both", root / "held.csv", None, label_column=NAMES, **given)
    np.testing.assert_array_equal(mxtrain.load(tmp_path / "both").predict(X), before)
    fit(tmp_path / "one", root / "held.csv", None, label_column=4, ignore_columns=3, **given)
    np.testing.assert_allclose(mxtrain.load(tmp_path / "one").predict(X), before[:, 1:], atol=1e-8)


def test_a_classifier_and_a_regression_fine_tune_each_other(job, tmp_path):
    given = {"network": None, "hidden_units": None, "freeze_backbone": True}
    classes = fit(
        *(tmp_path / "a", (X, X[:, 0] > 0), None),
        **given | {"algorithm": "classify", "start_from": job[0] / "out/model"},
    )
    np.testing.assert_allclose(mxtrain.load(tmp_path / "a").predict(X).sum(axis=1), 1, rtol=1e-5)
    again = fit(tmp_path / "b", start_from=classes.model_dir, epochs=10, lr=0.01, **given)
    assert again.final["validation_r2"] > 0.8
    np.testing.assert_array_equal(again.weights["fc1_weight"], job[1].weights["fc1_weight"])


@pytest.mark.slow
def test_pretrained_weights_get_a_new_head(tmp_path):
    write_timm_weights(tmp_path / "start/model.safetensors", 1000)
    photos = np.stack([pixels(n, 32, 32) for n in range(4)]), Y[:4, 0]
    given = {"network": "resnet18_v1", "hidden_units": None, "image_shape": 32, "batch_size": 4}
    given |= {"start_from": tmp_path / "start", "freeze_backbone": True, "recipe": "plain"}
    result = fit(tmp_path / "out", photos, None, **given)
    assert {array.shape for array in result.weights.values()} >= {(1, 512), (64, 3, 7, 7)}
    assert metrics_of(tmp_path / "out")["settings"]["learning_rate"]["value"] == 2e-4


def test_a_modules_regression_is_evaluated(tmp_path, command):
    head = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=1, no_bias=True, name="fc")
    weights = {"fc_weight": mx.nd.array([[2, 0, 0]])}
    mx.model.save_checkpoint(
        str(tmp_path / "m"), 1, mx.sym.LinearRegressionOutput(head), weights, {}
    )
    np.savez(tmp_path / "data.npz", x=X, y=X[:, 0] * 2 + 0.5)
    scores = json.loads(command("evaluate", tmp_path / "m", tmp_path / "data.npz").out)
    assert scores["rmse"] == pytest.approx(0.5)


def test_a_stored_model_of_format_2_predicts():
    model = mxtrain.load(Path(__file__).parents[1] / "fixtures/format-2/regress")
    assert model.targets == ("price",)
    np.testing.assert_allclose(model.predict([[1, 2], [4, 0]]), [[134.828], [169.191]], atol=1e-3)


@pytest.mark.parametrize(
    ("text", "given", "message"),
    [
        (
            "a,b\n1,2\n3,4.5\n",
            {},
            "Set label_column to the column or columns to predict, from 'a', 'b'",
        ),
        ("label,b\nlow,2\nhigh,4\n", {}, "are text such as .*algorithm=classify"),
        ("label,b\n2.5,2\n2.5,4\n", {}, "Every training sample has the label 2.5"),
        ("label,b\n1,2\n2,3\n,4\n", {}, "line 4: its label is missing"),
        ("label,b\n1,2\n2,3\nabout 5,4\n", {}, "line 4: its label 'about 5'"),
        ("label,b\n1,2\n2,3\n1e39,4\n", {}, "line 4: its label 1e.39 is not a number between"),
        ("label,b\n1,2\n2,3\n", {"multi_label": True}, "does not take multi_label"),
        ("label,b\n1,2\n2,3\n", {"top_k": 2}, "Only classification takes top_k"),
        (
            "label,b\n" + "".join(f"{n * 1.1},{n % 7}\n" for n in range(30)),
            {"algorithm": "classify"},
            "Set algorithm=regress",
        ),
    ],
)
def test_refusals(tmp_path, text, given, message):
    with pytest.raises(UserError, match=message):
        fit(tmp_path / "out", write(tmp_path / "a.csv", text), None, **given)


@pytest.mark.parametrize("cells", [("1.250", "2,5", "1.234,5"), ("1,250", "2.5", "1,234.5")])
def test_labels_are_read_with_the_tables_decimal_mark(tmp_path, command, cells):
    file = write(
        tmp_path / "a.csv", "x;label\n" + "".join(f"{n};{cell}\n" for n, cell in enumerate(cells))
    )
    found = json.loads(command("inspect", file, "--set=algorithm=regress", "--json").out)
    assert [sample["label"] for sample in found["samples"]] == [1250, 2.5, 1234.5]
