"""A real server on loopback, and models whose answers numpy can check."""

import http.client
import io
import json
import os
import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mxtrain.serving.config import HandlerConfig
from mxtrain.serving.messages import Request
from tests.script.helpers import write_code
from tests.support.jobs import MXTRAIN, TIMEOUT, wait_for

JSON, CSV, NPY = "application/json", "text/csv", "application/x-npy"
JSON_LINES = "application/jsonlines"


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        assert self.status == 200, self.body
        return json.loads(self.body)

    @property
    def lines(self):
        assert self.status == 200 and self.body.endswith(b"\n"), self.body
        return self.body.decode().split("\n")[:-1]

    def refusal(self, status):
        assert self.status == status and b"Traceback" not in self.body, (self.status, self.body)
        return json.loads(self.body)["message"]


class Client:
    def __init__(self, port):
        self.port = port

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT)

    def request(self, method, path, body=None, headers=()):
        connection = self.connect()
        try:
            connection.request(method, path, body, dict(headers))
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read())
        finally:
            connection.close()

    def invoke(self, body, content_type=JSON, accept=None, path="/invocations", headers=()):
        if isinstance(body, np.ndarray):
            body = json.dumps(body.tolist())
        given = {"Content-Type": content_type, "Accept": accept, **dict(headers)}
        body = body.encode() if isinstance(body, str) else body
        return self.request("POST", path, body, {k: v for k, v in given.items() if v})

    def ping(self):
        return self.request("GET", "/ping").status


class Server(Client):
    def __init__(self, model=None, workers=1, flags=(), open_files=None, **variables):
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        variables["SAGEMAKER_MODEL_SERVER_WORKERS"] = workers
        limit = ["prlimit", "--nofile={}:{}".format(*open_files)] if open_files else []
        self.process = subprocess.Popen(
            [*limit, *MXTRAIN, "serve", *([str(model)] if model else []), "--port=0", *flags],
            env=os.environ | {name: str(value) for name, value in variables.items()},
            stdout=self._log,
            stderr=subprocess.STDOUT,
        )

    def __enter__(self):
        try:
            self.wait_until_listening().wait_for_log("Ready for POST")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.terminate()
        try:
            self.process.wait(TIMEOUT)
        finally:
            self.process.kill()

    @property
    def log(self):
        return Path(self._log.name).read_text()

    @property
    def worker_pids(self):
        """The pid of every worker so far, in the order in which they became ready."""
        return [int(pid) for pid in re.findall(r"\(pid (\d+)\) is ready", self.log)]

    def wait_until_listening(self):
        self.wait_for_log("Listening on")
        self.port = int(re.search(r"Listening on http://127.0.0.1:(\d+)", self.log)[1])
        return self

    def wait_for_log(self, text, count=1):
        def seen():
            has_ended = self.process.poll() is not None
            is_there = self.log.count(text) >= count
            assert is_there or not has_ended, self.log
            return is_there

        wait_for(seen, text)
        return self

    def failure(self):
        """The last line of a server that must not start."""
        try:
            assert self.process.wait(TIMEOUT) == 1, self.log
        finally:
            self.process.kill()
        return self.log[self.log.rindex("mxtrain: ") :]


def handler_of(folder, **config):
    from mxtrain.inference.loading import load_model
    from mxtrain.serving.handlers.built_in import BuiltInHandler

    return BuiltInHandler(load_model(folder), HandlerConfig(**config))


def ask(handler, body, content_type=JSON, accept=""):
    body = body.encode() if isinstance(body, str) else body
    (reply,) = handler.handle([Request({"content-type": content_type, "accept": accept}, body)])
    return Answer(*reply)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def write_dense_model(folder, shape=(4,), seed=0, prefix="model", epoch=0):
    """One dense layer and a softmax, as a script's Module saves it. Returns a numpy reference."""
    from mxtrain.runtime.mxnet_import import mx

    random = np.random.default_rng(seed)
    size = int(np.prod(shape))
    weight, bias = random.normal(size=(3, size)) / size, random.normal(size=3)
    scores = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=3, name="dense")
    weights = {"dense_weight": mx.nd.array(weight), "dense_bias": mx.nd.array(bias)}
    folder.mkdir(parents=True, exist_ok=True)
    symbol = mx.sym.SoftmaxOutput(scores, name="softmax")
    mx.model.save_checkpoint(str(folder / prefix), epoch, symbol, weights, {})
    (folder / "model-shapes.json").write_text(json.dumps([{"name": "data", "shape": [1, *shape]}]))

    def reference(batch):
        logits = np.reshape(batch, (-1, size)) @ weight.T + bias
        powers = np.exp(logits - logits.max(axis=1, keepdims=True))
        return powers / powers.sum(axis=1, keepdims=True)

    return reference


def write_script(model, script, name="inference.py"):
    write_code(model / "code", {name: script})
    return model


def rows(count, shape=(4,), seed=0):
    return np.random.default_rng(seed).normal(size=(count, *shape)).astype(np.float32)


def as_csv(batch):
    return "".join(",".join(map(repr, row.ravel().tolist())) + "\n" for row in batch)


def as_npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


def assert_near(ours, theirs):
    assert np.shape(ours) == np.shape(theirs)
    np.testing.assert_allclose(ours, theirs, atol=1e-5)
