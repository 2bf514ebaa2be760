"""Users' handlers, as they were written for AWS's image."""

import importlib.util
import io
import json
import shutil
import sys
import tarfile

import boto3
import numpy as np
import pytest
from moto.server import ThreadedMotoServer

from mxtrain.job.errors import UserError
from mxtrain.serving.config import HandlerConfig
from mxtrain.serving.handlers.script import ScriptHandler, import_handlers
from mxtrain.serving.messages import Request, Script, WorkerSpec
from tests.script.helpers import write_code
from tests.script.test_requirements import write_wheel
from tests.serving.helpers import (
    CSV,
    JSON,
    NPY,
    Answer,
    Server,
    as_csv,
    as_npy,
    assert_near,
    rows,
    write_dense_model,
    write_script,
)

MODULE_OF_FOUR = """
    import mxnet as mx

    def model_fn(model_dir):
        module = mx.mod.Module.load(f"{model_dir}/model", 0, label_names=None)
        module.bind([("data", (4, 2, 2))], for_training=False)
        return module
"""
BLOCK = """
    import mxnet as mx

    def model_fn(model_dir, ctx=mx.cpu()):
        saved = mx.nd.load(f"{model_dir}/model-0000.params")
        block = mx.gluon.nn.Dense(3, in_units=4)
        block.initialize(ctx=ctx)
        block.weight.set_data(saved["arg:dense_weight"])
        block.bias.set_data(saved["arg:dense_bias"])
        return block
"""
ECHO = """
    def model_fn(model_dir): pass
    def transform_fn(model, body, content_type, accept): return body
"""


@pytest.fixture
def reference(tmp_path):
    return write_dense_model(tmp_path, shape=(2, 2))


@pytest.fixture
def handler_of(tmp_path, monkeypatch):
    """Loads a script in this process, and gives a function that sends it one request."""
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "argv", [*sys.argv])
    monkeypatch.setenv("PYTHONPATH", "")
    monkeypatch.chdir(tmp_path)

    def load(text, **config):
        script = Script(str(write_script(tmp_path, text) / "code"), "inference.py")
        spec = WorkerSpec("", str(tmp_path), script, None, 1, HandlerConfig(**config))
        handler = ScriptHandler(import_handlers(script, spec.model), spec)

        def invoke(body, content_type=JSON, accept="", **headers):
            headers |= {"content-type": content_type, "accept": accept}
            body = body.encode() if isinstance(body, str) else body
            return Answer(*handler.handle([Request(headers, body)])[0])

        return invoke

    yield load
    sys.modules.pop("inference", None)


def test_a_module_gives_one_row_for_each_whatever_its_batch_size(handler_of, reference):
    invoke = handler_of(MODULE_OF_FOUR)
    for count in (1, 3, 4, 6):
        batch = rows(count, (2, 2))
        assert_near(invoke(json.dumps(batch.tolist())).json, reference(batch))
    assert_near(np.loadtxt(invoke(as_csv(batch), CSV, CSV).lines, delimiter=","), reference(batch))
    reply = np.load(io.BytesIO(invoke(as_npy(batch), NPY, f"text/html, {NPY}").body))
    assert reply.dtype == np.float64
    assert_near(reply, reference(batch))
    assert "(N, 2, 2)" in invoke("[[1, 2, 3]]").refusal(400)
    invoke("<a>", "text/xml").refusal(415)
    invoke("[[1, 2, 3, 4]]", accept="text/xml").refusal(406)


def test_default_functions_keep_lines_in_batch_transform(handler_of, reference):
    invoke = handler_of(MODULE_OF_FOUR, batch_transform=True)
    first, blank, second = invoke("1,2,3,4\n\n4,3,2,1", CSV).lines
    assert_near(json.loads(first) + json.loads(second), reference([[1, 2, 3, 4], [4, 3, 2, 1]]))
    assert [blank] == invoke("\n", CSV).lines == [""]
    record = '{"features": [1, 2, 3, 4]}\n'
    assert invoke(record).lines * 2 == invoke(record * 2).lines == [first, first]


def test_a_block_is_called_on_the_whole_array(handler_of, reference):
    invoke = handler_of(BLOCK)
    powers = np.exp(invoke(json.dumps(rows(5).tolist())).json)
    assert_near(powers / powers.sum(axis=1, keepdims=True), reference(rows(5)))
    assert invoke('{"features": [[1, 2, 3, 4]]}').json == invoke("[[1, 2, 3, 4]]").json
    assert "shape (3,)" in invoke("[[1, 2, 3]]").refusal(400)


def test_each_step_can_be_the_scripts_own(handler_of, reference):
    invoke = handler_of("""
        import mxnet as mx
        from sagemaker_inference import decoder, encoder

        def input_fn(body, content_type, model):
            array = decoder.decode(body, content_type).reshape(-1, *model.data_shapes[0].shape[1:])
            return mx.io.NDArrayIter(mx.nd.array(array))

        def output_fn(prediction, accept):
            return encoder.encode(prediction.asnumpy().argmax(axis=1), accept)
    """)
    expected = reference(rows(9)).argmax(axis=1).tolist()
    answer = invoke(as_csv(rows(9)), CSV)
    assert (answer.json, answer.headers["content-type"]) == (expected, JSON)
    assert invoke(as_npy(rows(9)), NPY, CSV).lines == list(map(str, expected))
    assert "not valid application/json" in invoke("[1,").refusal(400)
    assert "allow_pickle" in invoke(as_npy(np.array([{}])), NPY).refusal(400)
    invoke("1", "text/xml").refusal(415)
    invoke("[1, 2, 3, 4]", accept="text/xml").refusal(406)


def test_hooks_context_and_result_types(handler_of, tmp_path, caplog):
    script = """
        from sagemaker_inference.errors import GenericInferenceToolkitError
        calls = []

        def pre_model_fn(model_dir): calls.append("before")
        def model_warmup_fn(model_dir, model): calls.append(model)

        def model_fn(model_dir, context):
            calls.append(context.system_properties["model_dir"])
            return "the model"

        def transform_fn(model, body, content_type, accept, context=None):
            if body == "pair":
                return b"\\xff", "image/png"
            if body == "refuse":
                raise GenericInferenceToolkitError(402, "pay first")
            if body == "fail":
                import mxnet as mx
                mx.nd.ones(2) + mx.nd.ones(3)
            if body == "context":
                context.set_response_status(201)
                context.set_response_header(0, "X-Echo", context.get_request_header(0, "Key"))
            return {"calls": calls, "type": type(body).__name__}

        if __name__ == "__main__":
            raise SystemExit("training")
    """
    invoke = handler_of(script, default_accept="text/plain")
    answer = invoke("{}", accept="*/*")
    expected = {"calls": ["before", str(tmp_path), "the model"], "type": "str"}
    assert answer[1:] == ({"content-type": "text/plain"}, json.dumps(expected, indent=2).encode())
    assert invoke("{}", f"{JSON}; charset=utf-8").json["type"] == "bytearray"
    assert invoke("pair") == (200, {"content-type": "image/png"}, b"\xff")
    assert invoke("refuse").refusal(402) == "pay first"
    assert "could not be broadcast" in invoke("fail").refusal(500)
    assert "Traceback" in caplog.text
    answer = invoke("context", key="a\r\nb: c")
    assert (answer.status, answer.headers["x-echo"]) == (201, "a  b: c")
    assert "not 'utf-8' text" in invoke(b"\xff").refusal(400)


def test_any_model_will_do_with_a_predict_fn(handler_of):
    invoke = handler_of("""
        def model_fn(model_dir): return {"scale": 2}
        def predict_fn(data, model): return {"doubled": data * model["scale"]}
    """)
    assert invoke("[[1, 2]]").json == {"doubled": [[2, 4]]}


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("transform_fn = output_fn = print", "both transform_fn and output_fn"),
        ("def model_fn(model_dir): return {}", "returned a dict"),
        ("def output_fn(prediction, accept): pass", "lacks model-symbol.json"),
    ],
)
def test_a_script_that_cannot_work_is_refused_at_the_start(handler_of, script, words):
    with pytest.raises(UserError, match=words):
        handler_of(script)


@pytest.mark.slow
def test_an_archive_with_requirements_and_a_module_beside_the_script(tmp_path):
    script = """
        import kitten, neighbour
        def model_fn(model_dir): pass
        def transform_fn(*_): return [kitten.VERSION, neighbour.NAME]
    """
    files = {"code.py": script, "neighbour.py": "NAME = 'next door'"}
    code = write_code(tmp_path / "code", files | {"requirements.txt": "kitten\nmxnet-cu112"})
    write_wheel(code / "wheels", "kitten", requires=["mxnet>=1.6"])
    with tarfile.open(tmp_path / "model.tar.gz", "w:gz") as archive:
        archive.add(code, "code")
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    variables = {"PIP_NO_INDEX": 1, "SAGEMAKER_PROGRAM": "code.py", "TMPDIR": scratch}
    with Server(tmp_path / "model.tar.gz", PIP_FIND_LINKS="wheels", **variables) as server:
        assert server.invoke("1").json == ["1.0", "next door"]
    assert not list(scratch.iterdir())
    shutil.rmtree(code / "wheels")
    assert "pip cannot install requirements.txt" in Server(tmp_path, **variables).failure()


def replace_our_packages(code):
    """Requirements with empty versions of what the server itself uses."""
    names = ["pydantic", "uvicorn", "httptools", "uvloop", "boto3", "safetensors"]
    for name in names:
        write_wheel(code / "wheels", name)
    pins = "".join(f"{name}==1.0\n" for name in names)
    write_code(code, {"requirements.txt": f"--no-index\n--find-links wheels\n{pins}"})


@pytest.mark.slow
def test_requirements_may_replace_what_the_server_uses(tmp_path, reference):
    script = "import pydantic\ndef output_fn(scores, _): return [pydantic.VERSION, scores.shape]"
    replace_our_packages(write_script(tmp_path, script) / "code")
    with Server(tmp_path) as server:
        assert server.invoke(rows(2)).json == ["1.0", [2, 3]]


@pytest.mark.slow
def test_a_handlers_own_pip_runs_once_at_a_time_and_leaves_our_packages_alone(tmp_path):
    script = """
        import subprocess, sys
        subprocess.check_call([sys.executable, "-m", "pip", "install", "kitten", "numpy==1.19.5"])
        import kitten
        def model_fn(_): pass
        def transform_fn(*_): return [kitten.VERSION]
    """
    write_wheel(write_script(tmp_path, script) / "wheels", "kitten")
    with Server(tmp_path, workers=3, PIP_NO_INDEX=1, PIP_FIND_LINKS="wheels") as server:
        assert server.invoke("1").json == ["1.0"]
        assert server.log.count("Successfully installed kitten") == 1
    assert not importlib.util.find_spec("kitten")


@pytest.mark.slow
def test_handlers_see_the_pandas_that_training_saw(tmp_path, reference):
    old = write_code(tmp_path / ".old", {"pandas.py": "__version__ = 'old'"})
    write_script(tmp_path, "import pandas\ndef output_fn(*_): return [pandas.__version__]")
    with Server(tmp_path, MXTRAIN_OLD_PACKAGES=old) as server:
        assert server.invoke(rows(1)).json == ["old"]
    write_script(tmp_path, "import pandas")
    with Server(tmp_path, MXTRAIN_OLD_PACKAGES=old) as server:
        assert_near(server.invoke(rows(2)).json, reference(rows(2)))


@pytest.mark.slow
def test_a_training_script_without_handlers_leaves_the_model_to_us(tmp_path, reference):
    write_script(tmp_path, "import mxnet\ndef train(): pass", "job.py")
    for prepare in (lambda _: None, replace_our_packages):
        prepare(tmp_path / "code")
        with Server(tmp_path, SAGEMAKER_PROGRAM="/home/me/job.py") as server:
            assert_near(server.invoke(rows(2)).json, reference(rows(2)))
            assert "ERROR" not in server.log
    assert "contains job.py" in Server(tmp_path, SAGEMAKER_PROGRAM="other.py").failure()


@pytest.mark.slow
def test_code_from_s3(tmp_path):
    write_code(tmp_path / "source", {"serve.py": ECHO})
    archive = shutil.make_archive(tmp_path / "source", "gztar", tmp_path / "source")
    s3 = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    s3.start()
    try:
        endpoint = f"http://127.0.0.1:{s3.get_host_and_port()[1]}"
        client = boto3.client("s3", endpoint_url=endpoint, region_name="us-east-1")
        client.create_bucket(Bucket="handlers")
        client.upload_file(archive, "handlers", "sourcedir.tar.gz")
        variables = {
            "AWS_ENDPOINT_URL": endpoint,
            "S3_ENDPOINT_URL": endpoint,
            "AWS_REGION": "us-east-1",
            "SAGEMAKER_PROGRAM": "serve.py",
            "SAGEMAKER_SUBMIT_DIRECTORY": "s3://handlers/sourcedir.tar.gz",
        }
        with Server(tmp_path, **variables) as server:
            assert server.invoke("7").json == 7
    finally:
        s3.stop()
