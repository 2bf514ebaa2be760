import json
import tempfile
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote

import pytest

from mxtrain.serving.app import App
from mxtrain.serving.config import read_server_config
from tests.serving.helpers import (
    JSON,
    Server,
    assert_near,
    is_running,
    rows,
    write_dense_model,
    write_script,
)


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return tmp_path_factory.mktemp("base")


@pytest.fixture
def tmp_path(base):
    """A folder under the model root."""
    (base / "models").mkdir(exist_ok=True)
    return Path(tempfile.mkdtemp(dir=base / "models"))


@pytest.fixture(scope="module")
def server(base):
    with Server(SAGEMAKER_MULTI_MODEL="true", SAGEMAKER_BASE_DIR=base) as running:
        yield running


def load(server, name, folder, content_type=JSON):
    body = json.dumps({"model_name": name, "url": str(folder)})
    return server.invoke(body, content_type, path="/models")


def test_models_are_loaded_listed_invoked_and_unloaded(server, tmp_path):
    names = ["plain", "a/b c%.tar.gz"]
    paths = [f"/models/{quote(name, safe='')}" for name in names]
    references = [write_dense_model(tmp_path / str(seed), seed=seed) for seed in (0, 1)]
    entries = [{"modelName": n, "modelUrl": str(tmp_path / str(i))} for i, n in enumerate(names)]
    assert server.ping() == 200
    for entry in entries:
        assert load(server, *entry.values()).status == 200
    load(server, "plain", tmp_path / "1").refusal(409)
    assert server.request("GET", "/models").json == {"models": entries[::-1]}
    for path, entry, reference in zip(paths, entries, references, strict=True):
        assert server.request("GET", path).json == entry
        assert_near(server.invoke(rows(3), path=f"{path}/invoke").json, reference(rows(3)))
    for path, pid in zip(paths, server.worker_pids[-2:], strict=True):
        assert is_running(pid)
        assert server.request("DELETE", path).status == 200
        assert not is_running(pid)
        for method, route in (("DELETE", path), ("GET", path), ("POST", f"{path}/invoke")):
            assert "is not loaded" in server.request(method, route).refusal(404)
    assert "/models/NAME/invoke" in server.invoke(rows(1)).refusal(404)


@pytest.mark.slow
def test_scripts_of_the_same_name_stay_apart(server, tmp_path):
    for number in (1, 2):
        script = f"def model_fn(_): return {number}\ndef transform_fn(model, *_): return model"
        assert load(server, f"s{number}", write_script(tmp_path / str(number), script)).json
    assert [server.invoke("0", path=f"/models/s{n}/invoke").json for n in (1, 2)] == [1, 2]
    assert [server.request("DELETE", f"/models/s{n}").status for n in (1, 2)] == [200, 200]


@pytest.mark.parametrize(
    ("action", "status"),
    [
        ("bytearray(1 << 60)", 507),
        ("import os; os.kill(os.getpid(), 9)", 507),
        (
            "import mxnet; resource = __import__('resource'); resource.setrlimit(9, (4 << 30,) * 2)"
            "; mxnet.nd.ones((1 << 15, 1 << 15)).asnumpy()",
            507,
        ),
        ("open('/dev/full', 'wb', 0).write(b'1')", 507),
        ("import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (1, 1)); open('x')", 507),
        ("open('no such file')", 500),
        ("raise SystemExit(3)", 500),
    ],
)
def test_a_failed_load_leaves_nothing_behind(server, tmp_path, action, status):
    load(server, "bad", write_script(tmp_path, f"def model_fn(_): {action}")).refusal(status)
    assert server.request("GET", "/models").json == {"models": []}
    assert server.ping() == 200


def test_bad_requests_to_load(server, tmp_path):
    assert "does not exist" in load(server, "a", tmp_path / "nowhere").refusal(400)
    load(server, "a", tmp_path).refusal(400)
    for body in (
        "",
        "[]",
        '{"model_name": 1, "url": "a"}',
        '{"model_name": "a", "url": "\\u0000"}',
    ):
        assert "must be JSON" in server.invoke(body, path="/models").refusal(400)


def test_only_json_loads_a_model_and_only_from_the_root(server, base, tmp_path):
    script = f"open({str(base / 'ran')!r}, 'w')\ndef model_fn(_): pass\ndef transform_fn(*_): pass"
    outside = write_script(base / "models-too", script)
    (tmp_path / "link").symlink_to(outside)
    for folder in (
        outside,
        tmp_path / "../../models-too",
        tmp_path / "link",
        "/nowhere",
        base / "models",
    ):
        assert str(base / "models") in load(server, "a", folder).refusal(403)
    inside = write_script(tmp_path / "inside", script)
    for content_type in ("text/plain", None):
        load(server, "a", inside, content_type).refusal(415)
    assert not (base / "ran").exists()


def test_pages_list_each_model_once_while_others_are_unloaded():
    loaded = {f"m{number:03}": SimpleNamespace(url="") for number in range(250)}
    config = read_server_config({"SAGEMAKER_MULTI_MODEL": "true"})
    app = App(SimpleNamespace(loaded=loaded, find=loaded.get), config)
    everything, seen, token = list(loaded), [], ""
    while token is not None:
        page = app._page_of_models({"query_string": f"next_page_token={token}".encode()})
        seen += [entry["modelName"] for entry in page["models"]]
        del loaded[seen[-1]]
        token = page.get("nextPageToken")
    assert seen == everything
