"""Networks with several inputs, outputs and labels, against stock MXNet."""

import json
import sys

import numpy as np
import pandas as pd
import pytest

import mxtrain
from mxtrain.runtime.mxnet_import import mx
from tests.support import own_losses as own
from tests.support import two_heads
from tests.support.jobs import assert_close, assert_identical, local, weights_of
from tests.support.marks import mostly_slow
from tests.support.own_losses import CLASSES, L, S, X
from tests.support.two_heads import INPUTS, LABELS, USERS, TwoHeads, fit

D, nn, PRICES = mx.gluon.data, mx.gluon.nn, LABELS["price"]
BIG = 1 << 24


def card_of(folder):
    return json.loads((folder / "model/model.json").read_text())


def block(forward, **layers):
    """A block whose `hybrid_forward` is this function."""
    network = type("Net", (nn.HybridBlock,), {"hybrid_forward": forward})(prefix="net_")
    with network.name_scope():
        for name, layer in layers.items():
            setattr(network, name, layer())
    mx.random.seed(1)
    network.initialize(mx.init.Xavier())
    return network


@pytest.mark.parametrize("devices", mostly_slow([1, 3], quick={1}))
def test_two_inputs_and_two_losses_match_gluon_at_each_step_and_resume(tmp_path, devices):
    two_heads.check(tmp_path, cpu_contexts=devices)


@pytest.mark.slow
def test_so_they_do_on_two_hosts(tmp_path, **given):
    program = ["--", sys.executable, "-m", two_heads.__name__, str(tmp_path)]
    log = local(tmp_path / "job", {}, hosts=2, extra=program, **given)
    assert log.count("It matches Gluon") == 2
    assert_close(weights_of(tmp_path / "whole"), fit(tmp_path / "alone", **given).weights, 1e-6)


def summed(prices, kinds, price, kind):
    return L.HuberLoss(weight=0.5)(prices, price) + L.SoftmaxCELoss()(kinds, kind)


def backwards(arrays):
    return dict(reversed(arrays.items()))


ROWS = list(zip(USERS.tolist(), X, PRICES, CLASSES, strict=True))
AS_LIST = list(two_heads.losses().values())
COLUMNS = pd.DataFrame({"user": USERS, **LABELS}, index=range(own.SAMPLES, 0, -1))
FORMS = {
    "columns with an index": (
        D.ArrayDataset(COLUMNS.user, X, COLUMNS.price, COLUMNS.kind),
        AS_LIST,
    ),
    "lists of columns": (([COLUMNS.user, X], [COLUMNS.price, COLUMNS.kind]), AS_LIST),
    "dicts in another order": ((backwards(INPUTS), backwards(LABELS)), two_heads.losses()),
    "tuples": (((USERS, X), (PRICES, CLASSES)), AS_LIST),
    "lists of NDArrays": ([[*map(mx.nd.array, d.values())] for d in (INPUTS, LABELS)], AS_LIST),
    "a flat function": ((INPUTS, LABELS), summed),
    "a function of lists": ((INPUTS, LABELS), lambda xs, ys: summed(*xs, ys["price"], ys["kind"])),
    "an ArrayDataset": (D.ArrayDataset(USERS, X, PRICES, CLASSES), AS_LIST),
    "a flat Dataset": (D.SimpleDataset(ROWS), summed),
    "a nested Dataset": (D.SimpleDataset([(row[:2], row[2:]) for row in ROWS]), AS_LIST),
    "a Dataset of dicts": (
        D.SimpleDataset(
            [({"features": x, "user": u}, {"kind": k, "price": p}) for u, x, p, k in ROWS]
        ),
        two_heads.losses(),
    ),
    "a named NDArrayIter": (mx.io.NDArrayIter(dict(INPUTS), dict(LABELS), 8), two_heads.losses()),
    "an NDArrayIter of lists": (mx.io.NDArrayIter([USERS, X], [PRICES, CLASSES], 8), AS_LIST),
}


@pytest.fixture(scope="module")
def gluons_weights():
    return two_heads.by_gluon()[-1]


@pytest.mark.parametrize("form", mostly_slow(FORMS, quick={0, 6, 10, 12}))
def test_each_form_of_data_and_loss_trains_alike(tmp_path, gluons_weights, form):
    data, loss = FORMS[form]
    fit(tmp_path, data, network := TwoHeads(), loss=loss)
    assert_close(own.weights_of(network), gluons_weights)


@pytest.mark.slow
def test_the_model_has_every_name_and_loads_in_stock_mxnet(tmp_path):
    result = fit(tmp_path, network=(network := TwoHeads()), test=(INPUTS, LABELS), report=True)
    card = card_of(tmp_path)
    assert [(name, x["shape"], x["dtype"]) for name, x in card["inputs"].items()] == [
        ("user", [], "int64"),
        ("features", [4], "float32"),
    ]
    assert card["outputs"] == card["labels"] == ["price", "kind"]
    assert (card["classes"], card["targets"]) == ([], [])
    arrays = mx.nd.array(USERS, dtype="int64"), mx.nd.array(X)
    files = [str(tmp_path / f"model/model-{end}") for end in ("symbol.json", "0000.params")]
    stock = nn.SymbolBlock.imports(files[0], list(INPUTS), files[1])(*arrays)
    predicted = mxtrain.load(tmp_path).predict(INPUTS)
    for name, theirs, expected in zip(LABELS, stock, network(*arrays), strict=True):
        assert theirs.asnumpy() == pytest.approx(expected.asnumpy(), abs=1e-6)
        assert predicted[name] == pytest.approx(expected.asnumpy(), abs=1e-6)
    loss = summed(*network(*arrays), *map(mx.nd.array, LABELS.values())).mean().asscalar()
    assert result.final["test_loss"] == pytest.approx(loss, rel=1e-5)
    assert (tmp_path / "output/data/report.html").exists()
    options = {"start_from": result.model_dir, "loss": two_heads.losses(), "learning_rate": 1e-9}
    again = mxtrain.fit(None, (INPUTS, LABELS), output=tmp_path / "again", epochs=1, **options)
    assert_close(again.weights, result.weights)
    assert again.held_out[0]["samples"] == own.SAMPLES  # by cross-validation


def test_metrics_get_all_outputs_and_labels(tmp_path):
    def price_error(labels, predictions):
        prices, _ = predictions
        return np.abs(prices[:, 0] - labels["price"]).mean()

    accuracy = mx.metric.Accuracy(name="right", output_names=["kind"], label_names=["kind"])
    final = fit(tmp_path, network=(network := TwoHeads()), metric=[price_error, accuracy]).final
    prices, kinds = (each.asnumpy() for each in network(mx.nd.array(USERS), mx.nd.array(X)))
    assert final["validation_price_error"] == pytest.approx(np.abs(prices[:, 0] - PRICES).mean())
    assert final["validation_right"] == pytest.approx((kinds.argmax(axis=1) == CLASSES).mean())
    assert {"train_price_error", "train_right"} <= final.keys()


def test_a_frames_columns_are_inputs_and_a_metric_may_be_a_name(tmp_path):
    def forward(self, F, kind, user):
        return (self.kinds(kind) * self.users(user)).sum(axis=1)

    network = block(forward, kinds=lambda: nn.Embedding(3, 2), users=lambda: nn.Embedding(12, 2))
    data = COLUMNS[["user", "kind"]], COLUMNS.price
    final = fit(tmp_path, data, network, loss=L.L2Loss(), metric="mse").final
    errors = network(mx.nd.array(CLASSES), mx.nd.array(USERS)).asnumpy() - PRICES
    assert final["validation_mse"] == pytest.approx((errors**2).mean())


def two_head_symbol():
    rows = S.Embedding(S.var("user"), input_dim=12, output_dim=3, name="users")
    hidden = S.tanh(S.FullyConnected(S.concat(rows, S.var("features")), num_hidden=6, name="h"))
    price = S.FullyConnected(hidden, num_hidden=1, name="p")
    kind = S.SoftmaxOutput(S.FullyConnected(hidden, num_hidden=3, name="k"), name="kind")
    return S.Group([S.LinearRegressionOutput(price, grad_scale=0.5, name="price"), kind])


HEADS_DATA = [
    (backwards(INPUTS), backwards(LABELS)),
    ((USERS, X), (PRICES, CLASSES)),
    D.SimpleDataset(ROWS),
    mx.io.NDArrayIter(dict(INPUTS), {f"{name}_label": y for name, y in LABELS.items()}, 8),
]


@pytest.mark.parametrize(
    "data",
    [HEADS_DATA[0], *(pytest.param(each, marks=pytest.mark.slow) for each in HEADS_DATA[1:])],
)
def test_a_symbols_heads_train_as_in_module(tmp_path, data):
    result = fit(tmp_path, data, two_head_symbol(), loss=None, callbacks=[watch := own.Watch()])
    module = mx.mod.Module(two_head_symbol(), list(INPUTS), ["price_label", "kind_label"])
    module.bind([("user", (8,)), ("features", (8, 4))], [(f"{n}_label", (8,)) for n in LABELS])
    module.set_params({name: mx.nd.array(array) for name, array in watch.first.items()}, {})
    module.init_optimizer(optimizer_params=own.UPDATE)
    for arrays in two_heads.batches(USERS, X, PRICES, CLASSES):
        module._optimizer.rescale_grad = 1 / len(arrays[0])
        module.forward_backward(mx.io.DataBatch(arrays[:2], arrays[2:]))
        module.update()
    assert_close(result.weights, {n: a.asnumpy() for n, a in module.get_params()[0].items()})
    module.forward(
        mx.io.DataBatch(*([*map(mx.nd.array, d.values())] for d in (INPUTS, LABELS))),
        is_train=False,
    )
    predicted = mxtrain.load(tmp_path).predict(INPUTS)
    assert list(predicted) == ["price_output", "kind_output"]
    for ours, theirs in zip(predicted.values(), module.get_outputs(), strict=True):
        assert ours == pytest.approx(theirs.asnumpy(), abs=1e-5)


def test_an_input_that_only_the_loss_reads_is_not_the_models(tmp_path):
    out = own.scores(1)
    loss = S.MakeLoss(S.square(out - S.var("label")) * S.var("importance").reshape((0, 1)))
    data = {"data": X, "importance": CLASSES}, PRICES
    fit(tmp_path, data, S.Group([loss, S.BlockGrad(out)]), loss=None)
    assert list(card_of(tmp_path)["inputs"]) == ["data"]


def test_gluons_losses_take_their_further_arguments(tmp_path):
    def embed(self, F, anchor, same, other):
        return self.layer(anchor), self.layer(same), self.layer(other)

    triplets = X, X + 0.5, X[::-1]
    network = block(embed, layer=lambda: nn.Dense(2, in_units=4))
    final = fit(tmp_path / "a", (triplets, None), network, loss=L.TripletLoss()).final
    expected = L.TripletLoss()(*network(*map(mx.nd.array, triplets))).mean().asscalar()
    assert final["validation_loss"] == pytest.approx(expected, rel=1e-5)
    weights, network = CLASSES[:, None] / 2, own.block(1)
    final = fit(tmp_path / "b", (X, (PRICES, weights)), network, loss=L.L2Loss()).final
    expected = L.L2Loss()(network(mx.nd.array(X)), *map(mx.nd.array, (PRICES, weights)))
    assert final["validation_loss"] == pytest.approx(expected.mean().asscalar(), rel=1e-5)


def test_inputs_of_any_shape_and_type_reach_the_network_as_they_are(tmp_path):
    def forward(self, F, maps, flag, number):
        return self.out(F.concat(maps.flatten(), F.stack(flag, number, axis=1)))

    maps = np.random.default_rng(0).normal(size=(own.SAMPLES, 6, 5, 5))
    inputs = {"maps": maps, "flag": CLASSES > 0, "number": PRICES.astype(np.float64)}
    network, watching = block(forward, out=lambda: nn.Dense(3)), {"monitor_activations": True}
    fit(tmp_path, (inputs, CLASSES), network, loss=None, monitor_interval=4, **watching)
    expected = network(*map(mx.nd.array, inputs.values())).softmax().asnumpy()
    assert mxtrain.load(tmp_path).predict(inputs) == pytest.approx(expected, abs=1e-6)


def test_an_output_may_go_without_a_loss(tmp_path):
    result = fit(tmp_path, (INPUTS, {"kind": CLASSES}), loss=[None, L.SoftmaxCELoss()], wd=0)
    assert (
        result.weights["net_dense1_weight"] == own.weights_of(TwoHeads())["net_dense1_weight"]
    ).all()
    assert card_of(tmp_path)["labels"] == ["", "kind"]


def text_classifier():
    def forward(self, F, tokens, types=None, length=None):
        words = F.broadcast_mul(self.words(tokens), (tokens != 0).expand_dims(2))  # ids as floats
        total = words.sum(axis=1)
        return self.out(total if length is None else F.broadcast_div(total, length.expand_dims(1)))

    return block(forward, words=lambda: nn.Embedding(12, 4), out=lambda: nn.Dense(3, in_units=4))


TOKENS = np.stack([USERS, CLASSES, USERS * 0], axis=1).astype(np.int32)


@pytest.mark.parametrize("inputs", [TOKENS, {"tokens": TOKENS, "length": CLASSES + 1}])
def test_a_text_classifier_keeps_its_integers_and_its_classes(tmp_path, inputs, **given):
    network = text_classifier()
    result = fit(tmp_path, (inputs, CLASSES), network, loss=None, cpu_contexts=3, **given)
    card, length = card_of(tmp_path), None if inputs is TOKENS else mx.nd.array(CLASSES + 1)
    assert (card["input_dtype"], card["classes"]) == ("int32", ["0", "1", "2"])
    expected = network(mx.nd.array(TOKENS), None, length).softmax().asnumpy()
    assert mxtrain.load(tmp_path).predict(inputs) == pytest.approx(expected, abs=1e-6)
    assert result.final["validation_accuracy"] == (expected.argmax(axis=1) == CLASSES).mean()


def hashing():
    return block(lambda self, F, ids: self.rows(ids % 3) * 5, rows=lambda: nn.Embedding(3, 3))


def test_large_ids_are_not_rounded(tmp_path, **given):
    ids = (3 << 40) + 3 * np.arange(own.SAMPLES) + CLASSES
    result = fit(tmp_path, (ids, CLASSES), hashing(), loss=None, epochs=6, **given)
    assert result.final["validation_accuracy"] == 1
    assert (mxtrain.load(tmp_path).predict(ids).argmax(axis=1) == CLASSES).all()
    with pytest.raises(mxtrain.JobError, match="belong to another job"):
        fit(tmp_path, (ids + 3, CLASSES), hashing(), loss=None, **given)


@pytest.mark.slow
def test_an_embedding_may_have_more_rows_than_float32_tells_apart(tmp_path, **given):
    symbol = S.Embedding(S.var("data"), input_dim=BIG + 4, output_dim=1, name="rows")
    data = np.array([BIG + 1, BIG + 3]), np.array([100.0, -100.0])
    options = {"epochs": 1, "initializer": "normal", "validation_folds": 0, "loss": L.L2Loss()}
    rows = fit(tmp_path, data, symbol, **options | given).weights["rows_weight"][:, 0]
    assert np.flatnonzero(np.abs(rows) > 1).tolist() == [BIG + 1, BIG + 3]


def test_a_change_to_any_array_does_not_resume(tmp_path):
    first = fit(tmp_path, epochs=1)
    assert_identical(fit(tmp_path, epochs=1).weights, first.weights)
    for changed in ("features", "kind"):
        data = [{n: a[::-1] if n == changed else a for n, a in d.items()} for d in (INPUTS, LABELS)]
        with pytest.raises(mxtrain.JobError, match=r"belong to another job.* data"):
            fit(tmp_path, data)


def columns():
    def forward(self, F, x):
        return self.rows(x.slice_axis(axis=1, begin=1, end=2)).flatten()

    return block(forward, rows=lambda: nn.Embedding(3, 3))


def time_first():
    return block(lambda self, F, x: (self.out(x), x.transpose()), out=lambda: nn.Dense(1))


NAN = np.where(np.arange(own.SAMPLES)[:, None] == 4, np.nan, X)
LATE = [(12 if at == 20 else u, *rest) for at, (u, *rest) in enumerate(ROWS)]


@pytest.mark.parametrize(
    ("data", "given", "message"),
    [
        ((X, LABELS), {}, "TwoHeads takes the inputs user, features, but the data has 1"),
        (({"id": USERS, "features": X}, LABELS), {}, "user, features, but the data has id, f"),
        (((USERS, X, X), LABELS), {}, "user, features, but the data has 3"),
        ((X, LABELS), {"network": two_head_symbol(), "loss": None}, "features .* pass data for it"),
        (((USERS[:9], X), LABELS), {}, "numbers of samples: 9 for user, 35 for features"),
        (
            ((USERS.astype(str), X), LABELS),
            {},
            "array user has type <U21 .* encode strings as integers",
        ),
        (((USERS, NAN), LABELS), {}, "sample 4.* NaN"),
        ((INPUTS, (PRICES, CLASSES[:9])), {}, r"35 samples, but labels of shape \(35,\), \(9,\)"),
        ((INPUTS, (NAN[:, 0], CLASSES)), {}, "sample 4.* labels contain NaN"),
        ((INPUTS, (PRICES, CLASSES + 1)), {}, "has the class 3, but its output has .* 0 to 2"),
        (({}, LABELS), {}, "contains no samples"),
        ((INPUTS, {"price": PRICES, "sort": CLASSES}), {}, "data's labels are price, sort"),
        ((INPUTS, LABELS), {"loss": [L.L2Loss()]}, "1 losses for the outputs"),
        ((INPUTS, LABELS), {"loss": None}, "2 outputs: .* a `loss` for them"),
        ((INPUTS, PRICES), {"loss": L.L2Loss()}, "a loss or None for each"),
        ((INPUTS, LABELS), {"algorithm": "regress"}, "takes one output and one label"),
        ((INPUTS, LABELS), {"normalization": "data"}, "as ids, which cannot be scaled"),
        ((INPUTS, LABELS), {"random_flip": True}, "the first must be the image"),
        ((INPUTS, LABELS), {"metric": mx.metric.MAE(output_names=["cost"])}, "cost is not among"),
        ((INPUTS, LABELS), {"metric": "closeness"}, "closeness.* is not a metric"),
        ((INPUTS, LABELS), {"metric": mx.metric.MAE}, "MAE.* is not a metric"),
        ((INPUTS, LABELS), {"metric": mx.metric.Perplexity(None, axis=5)}, "perplexity failed on"),
        ((INPUTS, LABELS), {"loss": lambda *all: S.MakeLoss(summed(*all))}, "uses MakeLoss"),
        ((INPUTS, LABELS), {"validation": (X, LABELS)}, "The job takes user, features"),
        (
            (INPUTS, LABELS),
            {"validation": ((USERS, X[:, :3]), LABELS)},
            r"features with shape \(3",
        ),
        ((X, PRICES), {"network": time_first(), "loss": [L.L2Loss(), None]}, "one row per sample"),
        (((USERS + 1, X), LABELS), {}, "training data, the input user has the id 12, .* 0 to 11"),
        ((INPUTS, LABELS), {"validation": ((USERS - 1, X), LABELS)}, "validation data, .* id -1"),
        (D.SimpleDataset(LATE), {}, "the input user has the id 12"),
        ((TOKENS + 1, CLASSES), {"network": columns(), "loss": None}, "the id 3, .* 0 to 2"),
        ((USERS + 2.0 * BIG, CLASSES), {"network": hashing(), "loss": None}, "would be rounded"),
    ],
)
def test_what_does_not_fit_is_refused(tmp_path, data, given, message):
    with pytest.raises(mxtrain.JobError, match=message):
        fit(tmp_path, data, **given)
