import json

import pytest

import mxtrain
from mxtrain.job.errors import UserError
from mxtrain.networks.symbols import from_symbol, read_symbol
from mxtrain.runtime.mxnet_import import mx


def scores(name="data"):
    return mx.sym.FullyConnected(mx.sym.var(name), num_hidden=1000, name="fc")


@pytest.mark.parametrize(
    ("symbol", "named"),
    [
        (mx.sym.SVMOutput(scores(), name="svm"), "svm is a SVMOutput"),
        (mx.sym.LinearRegressionOutput(scores()), "LinearRegressionOutput"),
        (mx.sym.MakeLoss(scores()), "MakeLoss"),
        (mx.sym.SoftmaxOutput(scores(), grad_scale=0.3), "grad_scale=0.3"),
        (mx.sym.LogisticRegressionOutput(scores()), "multi_label=true"),
        (mx.sym.Group([scores(), mx.sym.SoftmaxOutput(scores(), name="aux")]), "2 outputs.*aux"),
    ],
)
def test_a_head_that_does_not_suit_the_built_in_loss_is_refused_by_name(symbol, named):
    with pytest.raises(UserError, match=named):
        from_symbol("net.json", symbol, multi_label=False)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_symbol_file_however_it_was_saved(tmp_path, encoding):
    text = mx.sym.SoftmaxOutput(scores("pixels")).tojson().replace("\n", "\r\n")
    (tmp_path / "net.json").write_text(text, encoding)
    network = from_symbol("net", read_symbol(tmp_path / "net.json"), multi_label=False)
    assert network.shapes((5,)) == ({"fc_weight": (1000, 5), "fc_bias": (1000,)}, (1000,))


@pytest.mark.parametrize(
    "harm",
    [
        lambda graph: graph.pop("heads"),
        lambda graph: graph["heads"][0].__setitem__(0, 99),
        lambda graph: graph["nodes"][-1]["inputs"][0].__setitem__(0, 3),
        lambda graph: graph["nodes"][-1].update(op="NoSuchOperator"),
    ],
)
def test_a_broken_symbol_file_is_named(tmp_path, harm):
    graph = json.loads(scores().tojson())
    harm(graph)
    (tmp_path / "net.json").write_text(json.dumps(graph))
    with pytest.raises(UserError, match=r"net\.json"):
        read_symbol(tmp_path / "net.json")


@pytest.mark.parametrize("file", ["", "my net.json"], ids=["a folder", "one file"])
def test_a_job_trains_a_symbol_from_a_channel(tmp_path, blobs, caplog, file):
    (channel := tmp_path / "channel").mkdir()
    mx.sym.SoftmaxOutput(scores()).save(str(channel / "my net.json"))
    given = {"start_from": channel / file, "epochs": 5, "batch_size": 16, "report": False}
    result = mxtrain.fit("my net.json", blobs, output=tmp_path / "job", **given)
    assert "Resizing the head" in caplog.text
    assert result.weights["fc_weight"].shape == (3, 64)
    assert result.final["validation_accuracy"] > 0.9
