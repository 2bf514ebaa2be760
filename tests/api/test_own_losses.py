"""Users' losses and Module's heads, against stock MXNet."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import mxtrain
from mxtrain.cli.main import main
from mxtrain.local.hosts import run_processes
from mxtrain.local.layout import LocalJob
from mxtrain.runtime.mxnet_import import mx
from tests.support import own_losses as own
from tests.support.jobs import assert_close, local, metrics_of, weights_of
from tests.support.marks import mostly_slow
from tests.support.own_losses import CLASSES, FLAGS, RECIPE, VALUES, L, S, X, block, scores

YES, label = FLAGS[:, 0], S.var("the_label")
ONE_HOT = np.eye(3, dtype=np.float32)[CLASSES]


def fit(network, y, folder, x=X, **given):
    return mxtrain.fit(network, (x, y), (x, y), output=folder, **RECIPE | given)


def card_of(folder):
    return json.loads((folder / "model/model.json").read_text())


def test_a_regression_symbol_and_a_gluon_loss_match_mxnet_and_resume(tmp_path):
    own.check_both(*own.whole_and_resumed(tmp_path, validation_folds=0))


@pytest.mark.slow
def test_so_they_do_on_two_hosts(tmp_path):
    program = ["--", sys.executable, "-m", own.__name__, str(tmp_path)]
    log = local(tmp_path / "job", {}, hosts=2, extra=program)
    assert log.count("Both match stock MXNet") == 2
    assert log.count("Resuming after step 3") == 2


def make_loss(reduce=lambda value: value, **options):
    return S.MakeLoss(reduce(S.square(scores(3) - label)), **options)


def with_penalty():
    out = scores(3)
    hidden = out.get_internals()["hidden_output"]
    penalty = S.MakeLoss(S.abs(hidden), grad_scale=0.1)
    return S.Group([S.SoftmaxOutput(out, label, grad_scale=2, normalization="batch"), penalty])


def cross_entropy():
    p = S.sigmoid(scores(1)).reshape((-1,))
    return S.make_loss(-(label * S.log(p + 1e-8) + (1 - label) * S.log(1 - p + 1e-8)))


def with_prediction():
    out = scores(2)
    mean, spread = S.split(out, 2, squeeze_axis=True)
    return S.Group([S.MakeLoss(S.square(mean - label) * S.exp(-spread) + spread), S.BlockGrad(out)])


HEADS = [
    (S.LinearRegressionOutput(scores(1), label), VALUES[:, 0], "regress"),
    (S.MAERegressionOutput(scores(3), label, grad_scale=2), VALUES, "regress"),
    (S.LinearRegressionOutput(scores(3), label / 10), VALUES, "custom"),
    (S.LinearRegressionOutput(out := scores(4), out.get_internals()["data"]), YES, "custom"),
    (S.LogisticRegressionOutput(scores(1), label), YES, "classify"),
    (S.LogisticRegressionOutput(scores(1), label, grad_scale=3), YES, "classify"),
    (S.LogisticRegressionOutput(scores(3), label), FLAGS, "classify"),
    (S.LogisticRegressionOutput(scores(3), label), FLAGS / 2 + 0.2, "custom"),
    (S.SVMOutput(scores(3), label, 0.7, regularization_coefficient=0.4), CLASSES, "classify"),
    (S.SVMOutput(scores(3), label, use_linear=True), CLASSES, "classify"),
    (make_loss(grad_scale=0.3), VALUES, "regress"),
    (make_loss(normalization="batch"), VALUES, "regress"),
    (make_loss(normalization="valid", valid_thresh=2), VALUES, "regress"),
    (make_loss(lambda v: S.mean(v) + S.sum(v) / 9, normalization="batch"), VALUES, "regress"),
    (S.MakeLoss(S.square(out - out.get_internals()["data"]) / 4), YES, "custom"),
    (S.MakeLoss(S.softmax_cross_entropy(scores(3), label)), CLASSES, "classify"),
    (with_penalty(), CLASSES, "classify"),
    (cross_entropy(), YES, "classify"),
    (with_prediction(), VALUES[:, 0], "custom"),
]


@pytest.mark.parametrize(("symbol", "y", "algorithm"), mostly_slow(HEADS, quick={0, 6, 13, 16}))
def test_a_head_trains_as_in_module(tmp_path, symbol, y, algorithm):
    result = fit(symbol, y, tmp_path, callbacks=[watch := own.Watch()])
    expected = own.by_module(symbol, y, watch.first)
    assert_close(own.among(result.weights, expected), expected)
    assert card_of(tmp_path)["algorithm"] == algorithm


def focal(prediction, label):
    F = mx.sym if isinstance(label, S.Symbol) else mx.nd
    right = F.pick(F.softmax(prediction), label)
    return -F.square(1 - right) * F.log(right)


LOSSES = [
    (L.L2Loss(), 1, None, VALUES[:, 0], "regress"),
    (L.HuberLoss(0.5), 3, None, VALUES, "regress"),
    (L.L1Loss(), 3, "sigmoid", FLAGS / 2, "regress"),
    (L.PoissonNLLLoss(), 1, None, CLASSES, "regress"),
    (L.SoftmaxCELoss(), 3, None, CLASSES, "classify"),
    (L.SoftmaxCELoss(sparse_label=False), 3, None, ONE_HOT, "classify"),
    (L.KLDivLoss(from_logits=False), 3, None, ONE_HOT * 0.7 + 0.1, "custom"),
    (L.SigmoidBCELoss(), 3, None, FLAGS, "classify"),
    (L.SigmoidBCELoss(from_sigmoid=True), 1, "sigmoid", YES, "classify"),
    (L.HingeLoss(), 1, None, 2 * YES - 1, "classify"),
    (L.SquaredHingeLoss(), 3, None, 2 * FLAGS - 1, "custom"),
    (L.LogisticLoss(label_format="binary"), 1, None, YES, "classify"),
    (focal, 3, None, CLASSES, "classify"),
]


@pytest.mark.parametrize(
    ("loss", "width", "activation", "y", "algorithm"), mostly_slow(LOSSES, quick={1, 8, 12})
)
def test_a_loss_trains_as_with_gluons_trainer(tmp_path, loss, width, activation, y, algorithm):
    ours = block(width, activation)
    result = fit(ours, y, tmp_path, loss=loss, cpu_contexts=1 + 2 * (width == 3))
    assert_close(own.weights_of(ours), own.by_trainer(block(width, activation), loss, y))
    outputs = ours(mx.nd.array(X))
    mean = loss(outputs, mx.nd.array(y)).mean().asscalar()
    assert result.final["validation_loss"] == pytest.approx(mean, rel=1e-5)
    assert card_of(tmp_path)["algorithm"] == algorithm
    predicted = mxtrain.load(tmp_path).predict(X)
    if algorithm != "classify":
        outputs = outputs.exp() if isinstance(loss, L.PoissonNLLLoss) else outputs
        assert predicted == pytest.approx(outputs.asnumpy(), abs=1e-5)
    elif width == 1:
        probabilities = (outputs if activation else outputs.sigmoid()).asnumpy()[:, 0]
        assert predicted[:, 1] == pytest.approx(probabilities, abs=1e-6)
        right = (probabilities > 0.5) == (y > 0)
        assert result.final["validation_accuracy"] == pytest.approx(right.mean())


def test_ctc_on_sequences_of_ids(tmp_path):
    def network():
        layers = mx.gluon.nn.HybridSequential(prefix="net_")
        with layers.name_scope():
            layers.add(mx.gluon.nn.Embedding(3000, 4))
            layers.add(mx.gluon.nn.Dense(4, flatten=False, in_units=4))
        mx.random.seed(1)
        layers.initialize(mx.init.Xavier())
        return layers

    ids = np.random.default_rng(0).integers(2990, 3000, (len(X), 6))
    y = np.stack([CLASSES, 3 * YES - 1], axis=1)
    fit(ours := network(), y, tmp_path, x=ids, loss=L.CTCLoss(), normalization=None)
    assert_close(own.weights_of(ours), own.by_trainer(network(), L.CTCLoss(), y, ids))
    assert mxtrain.load(tmp_path).predict(ids).shape == (len(X), 6, 4)


def test_ids_are_never_scaled(tmp_path):
    rows = S.Embedding(S.var("data"), input_dim=3000, output_dim=2, sparse_grad=True, name="e")
    symbol, ids = S.sum(rows, axis=1), 2997 + CLASSES[:, None]
    result = fit(symbol, CLASSES % 2, tmp_path / "a", x=ids, normalization=None)
    assert result.final["validation_accuracy"] == 1
    with pytest.raises(mxtrain.JobError, match="as ids, which cannot be scaled"):
        fit(symbol, CLASSES % 2, tmp_path / "b", x=ids, normalization="data")


def test_a_tables_ids_reach_an_embedding(tmp_path):
    lines = [f"{4000 + n % 7},{n % 11},{n % 7 + 0.5}" for n in range(200)]
    (tmp_path / "ratings.csv").write_text("\n".join(["user_id,item_id,rating", *lines]))
    rows = S.Embedding(S.var("data"), input_dim=5000, output_dim=2)
    symbol = S.LinearRegressionOutput(S.FullyConnected(rows, num_hidden=1))
    given = {"label_column": "rating", "epochs": 30, "batch_size": 20, "lr": 0.1, "report": False}
    mxtrain.fit(
        symbol, tmp_path / "ratings.csv", output=tmp_path / "job", validation_folds=0, **given
    )
    predicted = mxtrain.load(tmp_path / "job").predict([[4001, 1], [4005, 1]])
    assert predicted[:, 0] == pytest.approx([1.5, 5.5], abs=0.3)


def test_masks_reach_the_loss_in_their_own_shape(tmp_path):
    def network():
        layer = mx.gluon.nn.Conv2D(3, 1, in_channels=3, prefix="net_")
        mx.random.seed(1)
        layer.initialize()
        return layer

    images = np.random.default_rng(0).normal(size=(len(X), 3, 5, 6)).astype(np.float32)
    masks, loss = images.argmax(axis=1), L.SoftmaxCELoss(axis=1)
    fit(ours := network(), masks, tmp_path, x=images, loss=loss)
    assert_close(own.weights_of(ours), own.by_trainer(network(), loss, masks, images))


def test_samples_of_two_axes_reach_a_network_as_they_are(tmp_path):
    layers = mx.gluon.nn.HybridSequential()
    layers.add(mx.gluon.nn.Conv1D(3, 2), mx.gluon.nn.Dense(3))
    series = X.reshape(-1, 2, 2)
    fit(layers, CLASSES, tmp_path, x=series)
    expected = layers(mx.nd.array(series)).softmax().asnumpy()
    assert mxtrain.load(tmp_path).predict(series) == pytest.approx(expected, abs=1e-6)


def test_one_logit_is_two_classes_everywhere(tmp_path, capsys):
    names = np.where(YES, "yes", "no")
    result = fit(ours := block(1), names, tmp_path / "a", export_onnx=True)
    theirs = own.by_trainer(block(1), L.SigmoidBCELoss(), YES)
    assert_close(own.weights_of(ours), theirs)
    assert result.final["validation_auc"] > 0.9
    np.savez(tmp_path / "rows.npz", x=X, y=names)
    main(["evaluate", str(tmp_path / "a"), str(tmp_path / "rows.npz")])
    scored = json.loads(capsys.readouterr().out)
    assert scored["accuracy"] == pytest.approx(result.final["validation_accuracy"])
    again = fit(None, names, tmp_path / "b", start_from=result.model_dir, learning_rate=1e-9)
    assert_close(again.weights, result.weights)


@pytest.mark.parametrize("loss", [None, L.SigmoidBCELoss(from_sigmoid=True)])
def test_a_block_may_flatten_its_probability(tmp_path, loss):
    ours = block(1, "sigmoid")
    ours.add(mx.gluon.nn.HybridLambda(lambda F, p: p.reshape((-1,))))
    fit(ours, YES, tmp_path, loss=loss)
    assert_close(own.weights_of(ours), own.by_trainer(block(1), L.SigmoidBCELoss(), YES))
    probabilities = ours(mx.nd.array(X)).asnumpy()
    assert mxtrain.load(tmp_path).predict(X)[:, 1] == pytest.approx(probabilities, abs=1e-6)


def test_evaluate_scores_a_module_with_one_sigmoid(tmp_path, capsys):
    symbol = S.LogisticRegressionOutput(S.FullyConnected(S.var("data"), num_hidden=1, name="fc"))
    weights = {"fc_weight": mx.nd.array([[1, 1, 0, 0]]), "fc_bias": mx.nd.zeros(1)}
    mx.model.save_checkpoint(str(tmp_path / "old"), 0, symbol, weights, {})
    np.savez(tmp_path / "rows.npz", x=X, y=YES)
    main(["evaluate", str(tmp_path / "old"), str(tmp_path / "rows.npz")])
    scored, logits = json.loads(capsys.readouterr().out), X[:, 0] + X[:, 1]
    assert scored["accuracy"] == pytest.approx(((logits > 0) == YES).mean())
    assert scored["auc"] == pytest.approx(roc_auc_score(YES, logits))


def test_signed_labels_are_scored_by_evaluate(tmp_path, capsys):
    result = fit("mlp", 2 * YES - 1, tmp_path / "a", loss=L.HingeLoss())
    np.savez(tmp_path / "rows.npz", x=X, y=2 * YES - 1)
    main(["evaluate", str(tmp_path / "a"), str(tmp_path / "rows.npz")])
    scored = json.loads(capsys.readouterr().out)
    assert (scored["samples"], list(scored["classes"])) == (len(X), ["-1", "1"])
    assert scored["accuracy"] == pytest.approx(result.final["validation_accuracy"])
    assert scored["accuracy"] > 0.8


@pytest.mark.parametrize("choice", mostly_slow([1, "values", "values_output"], quick={1}))
def test_network_output_chooses_a_head(tmp_path, choice):
    values = own.regression_symbol()
    other = S.SoftmaxOutput(S.FullyConnected(values.get_children()[0], num_hidden=2, name="more"))
    with pytest.raises(
        mxtrain.JobError, match=r"values_label, but the data has 1.* network_output"
    ):
        fit(S.Group([other, values]), VALUES, tmp_path)
    result = fit(S.Group([other, values]), VALUES, tmp_path, network_output=choice)
    assert "validation_rmse" in result.final
    assert "more_weight" not in result.weights


def test_a_symbol_file_and_a_saved_module_need_no_algorithm(tmp_path):
    symbol, files = own.regression_symbol(), tmp_path / "files"
    files.mkdir()
    np.savez(tmp_path / "rows.npz", x=X, y=VALUES)
    symbol.save(str(tmp_path / "x-symbol.json"))
    watch, options = own.Watch(), {"train": tmp_path / "rows.npz", "validation_folds": 0, **RECIPE}
    result = mxtrain.fit(
        str(tmp_path / "x-symbol.json"), output=tmp_path / "a", callbacks=[watch], **options
    )
    expected = own.by_module(symbol, VALUES, watch.first)
    assert_close(own.among(result.weights, expected), expected)
    first = {name: mx.nd.array(watch.first[name]) for name in expected}
    mx.model.save_checkpoint(str(files / "old"), 3, symbol, first, {})
    result = mxtrain.fit(start_from=files, output=tmp_path / "b", **options)
    assert_close(own.among(result.weights, expected), expected)


@pytest.mark.slow
def test_a_job_trains_a_symbol_file_on_uneven_and_empty_shards(tmp_path):
    symbol, y = S.MakeLoss(S.abs(scores(3) - label) / label), np.exp(VALUES / 4)
    symbol.save(file := str(tmp_path / "relative-symbol.json"))
    settings = RECIPE | {"global_batch_size": 90, "epochs": 10}  # each step takes all samples
    job = LocalJob(tmp_path / "job", 3)
    job.paths.root.mkdir()
    job.lay_out(
        {}, {name: str(v) for name, v in (settings | {"network": file}).items()}, linked=True
    )
    declared = {name: {"S3DistributionType": "ShardedByS3Key"} for name in ("train", "validation")}
    for tree, rows in zip(job.trees.values(), np.split(np.arange(len(X)), [0, 5]), strict=True):
        (tree.root / "input/config/inputdataconfig.json").write_text(json.dumps(declared))
        for folder in (tree.channels / name for name in declared):
            folder.mkdir(parents=True)
            if len(rows):
                np.savez(folder / "rows.npz", x=X[rows], y=y[rows])
    assert run_processes(job, [], print) == 0
    job.collect()
    alone = fit(symbol, y, tmp_path / "alone", **settings)
    assert_close(weights_of(job.paths.root), alone.weights)
    assert metrics_of(job.paths.root)["final"] == pytest.approx(alone.final, rel=1e-5)


def test_a_loss_learns_weights_of_its_own(tmp_path):
    class Gaussian(L.Loss):
        def __init__(self):
            super().__init__(None, 0)
            self.spread = self.params.get("spread", shape=(1, 3), init="zeros")

        def hybrid_forward(self, F, prediction, label, spread):
            squares = F.broadcast_mul(F.square(prediction - label), F.exp(-spread))
            return F.broadcast_add(squares, spread).mean(axis=1)

    fit(network := block(3), VALUES, tmp_path, loss=(loss := Gaussian()))
    assert np.abs(loss.spread.data().asnumpy()).min() > 0.01
    assert mxtrain.load(tmp_path).predict(X) == pytest.approx(network(mx.nd.array(X)).asnumpy())


@pytest.mark.parametrize(
    "changed",
    mostly_slow(
        [own.Pinball(quantile=0.6), own.Pinball((1, 2, 3)), L.L1Loss(), "absolute"], quick={0}
    ),
)
def test_a_changed_loss_does_not_resume(tmp_path, changed):
    fit(block(3), VALUES, tmp_path, loss=own.Pinball(), epochs=1)
    with pytest.raises(mxtrain.JobError, match=r"belong to another job.* loss was"):
        fit(block(3), VALUES, tmp_path, loss=changed)


def two_labels():
    out = scores(3)
    return S.MakeLoss(S.square(out - label) * S.var("other_label"))


@pytest.mark.parametrize(
    ("network", "given", "message"),
    [
        (block(3), {"loss": L.L2Loss}, r"Pass an instance: L2Loss\(\)"),
        (block(3), {"loss": L.TripletLoss()}, "TripletLoss cannot be added to the graph"),
        (block(3), {"loss": lambda p, y: (p - y) / p.shape[0]}, "not shapes, values or arrays"),
        (block(3), {"loss": lambda p, y: S.sqrt(S.mean(S.square(p - y)))}, "that sample alone"),
        (block(3), {"loss": lambda p, y: S.softmax(p - y, axis=0)}, "that sample alone"),
        (block(3), {"loss": lambda p, y: S.dot(p, y, transpose_b=True)}, "that sample alone"),
        (block(2), {"loss": L.L2Loss()}, "not one for each of 3 targets.* algorithm=custom"),
        (block(2), {"loss": L.L2Loss(), "algorithm": "custom"}, r"predictions of shape \(2,\)"),
        (block(3), {"algorithm": "custom"}, "needs a symbol that ends in MakeLoss, or a `loss`"),
        (
            None,
            {"loss": L.L2Loss(), "algorithm": "regress", "target_scaling": "standard"},
            "targets unscaled",
        ),
        (make_loss(normalization="valid"), {"cpu_contexts": 2}, "normalization=batch or null"),
        (two_labels(), {}, "has the labels the_label, other_label, but the data has 1"),
        (S.MakeLoss(S.square(scores(3))), {}, "its prediction cannot be identified"),
        (scores(3), {"network_output": "nothing"}, "no such output or layer. Its outputs are out"),
    ],
)
def test_what_cannot_be_trained_is_refused(tmp_path, network, given, message):
    with pytest.raises(mxtrain.JobError, match=message):
        fit(network, VALUES, tmp_path, **given)


def test_nor_does_a_checkpoint_of_the_release_resume_with_a_loss(tmp_path):
    folder = Path(__file__).parents[1] / "fixtures/format-1"
    shutil.copytree(folder / "checkpoints", tmp_path / "checkpoints")
    with pytest.raises(mxtrain.JobError, match="loss was 'built in' and is now 'your own"):
        mxtrain.fit("mlp", folder / "data.npz", loss=focal, output=tmp_path)


def test_settings_of_the_built_in_loss_are_refused_with_another(tmp_path):
    with pytest.raises(mxtrain.JobError, match="label_smoothing cannot be used"):
        fit(block(3), CLASSES, tmp_path, loss=focal, label_smoothing=0.1)
