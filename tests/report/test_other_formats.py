import sys

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import mxtrain
from mxtrain.job.errors import UserError
from mxtrain.job.paths import Paths
from mxtrain.report.tensorboard import events_folder
from mxtrain.runtime.mxnet_import import mx
from tests.support.data import make_blobs

needs_onnx = pytest.mark.skipif(sys.version_info >= (3, 13), reason="that onnx has no wheel here")
PAIR = make_blobs(20, shape=(3, 32, 32))
DEC = {"algorithm": "dec", "num_clusters": 3, "encoder_units": "8,2", "autoencoder_steps": 5}


def test_tensorboard_reads_the_whole_history_of_a_resumed_job(tmp_path):
    for epochs in (2, 14):
        result = mxtrain.fit(
            "mlp", PAIR, PAIR, output=tmp_path, epochs=epochs, batch_size=10, lr=1e-4, report=False
        )
    events = EventAccumulator(str(tmp_path / "output/tensorboard")).Reload()
    for tag, name in (("loss/train", "train_loss"), ("accuracy/validation", "validation_accuracy")):
        assert [(event.step, event.value) for event in events.Scalars(tag)] == [
            (entry["step"], np.float32(entry[name])) for entry in result.history
        ]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('{"LocalPath": "/logs/tb", "S3OutputPath": "s3://b/p"}', "/logs/tb"),
        *((text, "output/tensorboard") for text in (None, "{}", "[1]", "{", '{"LocalPath": 1}')),
    ],
)
def test_the_events_go_to_the_local_path_of_the_job(tmp_path, content, expected):
    paths = Paths(tmp_path)
    if content:
        paths.config.mkdir(parents=True)
        (paths.config / "tensorboardoutputconfig.json").write_text(content)
    assert events_folder(paths) == tmp_path / expected


@pytest.mark.slow
@needs_onnx
@pytest.mark.parametrize(
    "given",
    [
        {"network": "cnn", "epochs": 1, "dropout": 0.1},
        {"network": "resnet18_v1", "epochs": 1, "lr": 1e-4, "recipe": "plain"},
        {**DEC, "refine_steps": 0},
    ],
)
def test_onnxruntime_gives_mxnets_outputs(tmp_path, given):
    import onnxruntime

    model = mxtrain.fit(train=PAIR, output=tmp_path, export_onnx=True, **given).model_dir
    files = [str(model / name) for name in ("model-symbol.json", "model-0000.params")]
    expected = mx.gluon.SymbolBlock.imports(files[0], "data", files[1])(mx.nd.array(PAIR[0]))
    session = onnxruntime.InferenceSession(model / "model.onnx")
    found = session.run(None, {"data": PAIR[0].astype(np.float32)})
    for theirs, ours in zip(found, expected if len(found) > 1 else [expected], strict=True):
        np.testing.assert_allclose(theirs, ours.asnumpy(), rtol=1e-4, atol=1e-5)


@needs_onnx
def test_a_network_that_onnx_cannot_hold_is_refused_before_training(tmp_path):
    symbol = mx.sym.FullyConnected(mx.sym.erfinv(mx.sym.var("data") * 0), num_hidden=3)
    with pytest.raises(UserError, match=r"cannot be exported to ONNX: .*erfinv"):
        mxtrain.fit(symbol, PAIR, output=tmp_path, export_onnx=True)
    assert not list((tmp_path / "checkpoints").iterdir())
