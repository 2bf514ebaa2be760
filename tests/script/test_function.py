"""The function interface: detecting it, calling it, and saving its result."""

import json

import numpy as np
import pytest

from mxtrain.job.errors import UserError
from mxtrain.runtime.mxnet_import import mx
from mxtrain.script.entry_point import detect_interface
from mxtrain.script.inside.saving import remember_input_shapes, save_model
from sagemaker_mxnet_container import training_utils
from tests.script.helpers import assert_succeeds, script_job

TRAIN = "def train(hosts, rate=1): pass\n"
FILES = ["model-0000.params", "model-shapes.json", "model-symbol.json"]
nn = mx.gluon.nn


def interface_of(folder, source, encoding="utf-8"):
    (folder / "train.py").write_bytes(source.encode(encoding))
    return detect_interface(folder / "train.py")[0]


@pytest.mark.parametrize(
    "source",
    [
        TRAIN,
        "def train(**kwargs): pass",
        "def train(): pass",
        "def train(*, num_gpus): pass",
        "from library import fit as train",
        "\ufeff# é\r\n" + TRAIN.replace("\n", "\r\n"),
        "import logging\nlogging.getLogger(__name__).info('__main__')\n" + TRAIN,
        TRAIN + "def main(): train([])",
        TRAIN + "train = timed(train)",
        TRAIN + "def load():\n    train = 1\n    return train\nDATA = load()",
        "try:\n    import fast\nexcept ImportError:\n    " + TRAIN,
    ],
)
def test_functions(tmp_path, source):
    assert interface_of(tmp_path, source) == "function"


@pytest.mark.parametrize(
    "source",
    [
        "print('no function')",
        "train = load()",
        "class Model:\n    def train(self): pass",
        TRAIN + "if __name__ == '__main__':\n    pass",
        TRAIN + "if '__main__' == __name__ and ready:\n    run()",
        TRAIN + "model = train([])",
        TRAIN + "for seed in range(3):\n    train([])",
        TRAIN + "def run(): train([])\ndef main(): run()\nmain()",
        TRAIN + "COMMANDS = {'t': train}\nCOMMANDS[name]([])",
        "def train(net, data): pass\nif __name__ == '__main__':\n    train(1, 2)",
    ],
)
def test_programs(tmp_path, source):
    assert interface_of(tmp_path, source) == "script"


@pytest.mark.parametrize(
    ("source", "encoding", "message"),
    [
        ("def train(hosts, net): pass", "utf-8", r"needs net.*sagemaker_mxtrain_interface=script"),
        ("\nprint 'old'", "utf-8", "train.py, line 2: SyntaxError.*Python 3"),
        ("x = 'é'", "cp1252", "UTF-8"),
        (TRAIN, "utf-16", "UTF-8"),
    ],
)
def test_scripts_that_cannot_run(tmp_path, source, encoding, message):
    with pytest.raises(UserError, match=message):
        interface_of(tmp_path, source, encoding)


def test_all_nine_keywords_and_the_scripts_own_save(tmp_path):
    script = """
        def train(hosts, **others):
            return {"hosts": hosts, "role": os.environ["DMLC_ROLE"], **others}
        def save(model, model_dir):
            json.dump(model, open(f"{model_dir}/{host}.json", "w"))
        if __name__ == "__main__":
            sys.exit("the main program ran")
    """
    (tmp_path / "data/below").mkdir(parents=True)
    given = {"sagemaker_mxtrain_interface": "function", "sagemaker_s3_uri_train": "below", "k": "2"}
    with script_job(
        tmp_path, {"train.py": script}, 2, {"train": tmp_path / "data"}, **given
    ) as job:
        assert_succeeds(job.start())
    tree = job.trees["algo-2"]
    declared = {"TrainingInputMode": "File", "S3DistributionType": "FullyReplicated"}
    assert json.loads((tree.model / "algo-2.json").read_text()) == {
        "hosts": ["algo-1", "algo-2"],
        "current_host": "algo-2",
        "hyperparameters": given | {"k": 2, "sagemaker_program": "train.py"},
        "input_data_config": {"code": declared, "train": declared},
        "channel_input_dirs": {
            "code": str(tree.channels / "code"),
            "train": str(tree.channels / "train/below"),
        },
        "model_dir": str(tree.model),
        "output_data_dir": str(tree.output_data / "algo-2"),
        "num_cpus": 1,
        "num_gpus": 0,
        "role": "worker",
    }
    assert (tree.output_data / "algo-2").is_dir()


@pytest.fixture
def _shapes_remembered(monkeypatch):
    monkeypatch.setattr(mx.gluon.Block, "__call__", mx.gluon.Block.__call__)
    remember_input_shapes(mx)


@pytest.mark.usefixtures("_shapes_remembered")
@pytest.mark.parametrize("form", ["hybridized", "hybrid", "plain"])
def test_a_saved_block_loads_without_its_code(tmp_path, form):
    block = nn.Sequential() if form == "plain" else nn.HybridSequential()
    block.add(nn.Conv2D(2, 3), nn.BatchNorm(), nn.Dense(3))
    block.initialize()
    block.hybridize(form == "hybridized") if form != "plain" else None
    images = mx.nd.random.uniform(shape=(4, 1, 5, 5))
    with mx.autograd.record():
        block(images).backward()  # moves the running statistics
    save_model(block, tmp_path)
    shapes = json.loads((tmp_path / FILES[1]).read_text())
    assert shapes == [{"name": "data", "shape": [4, 1, 5, 5]}]
    module = mx.mod.Module.load(str(tmp_path / "model"), 0, label_names=None)
    module.bind([("data", images.shape)], for_training=False)
    np.testing.assert_allclose(module.predict(images).asnumpy(), block(images).asnumpy(), atol=1e-5)


def test_a_block_that_cannot_be_traced_keeps_its_weights(tmp_path, caplog):
    block = nn.Sequential()
    block.add(nn.Dense(2, in_units=3), nn.Lambda(lambda x: x / x.sum().asscalar()))
    block.initialize()
    save_model(block, tmp_path)
    (saved,) = tmp_path.iterdir()
    assert mx.nd.load(str(saved)).keys() == {"0.weight", "0.bias"}
    assert "only its weights are saved, as model.params" in caplog.text


def test_anything_else_needs_a_save_of_its_own(tmp_path):
    with pytest.raises(UserError, match=r"not dict\. Define save\(model, model_dir\)"):
        save_model({"w": 1}, tmp_path)


def test_training_utils_saves_on_the_first_host_only(tmp_path, monkeypatch):
    module = mx.mod.Module(mx.sym.FullyConnected(mx.sym.var("x"), num_hidden=2), ["x"], None)
    module.bind([("x", (5, 3))])
    module.init_params()
    monkeypatch.setenv("SM_HOSTS", '["b", "a"]')
    monkeypatch.setenv("SM_CURRENT_HOST", "a")
    training_utils.save(str(tmp_path), module)
    assert not list(tmp_path.iterdir())
    training_utils.save(str(tmp_path), module, current_host="b")
    assert sorted(file.name for file in tmp_path.iterdir()) == FILES
    assert json.loads((tmp_path / FILES[1]).read_text()) == [{"name": "x", "shape": [5, 3]}]
