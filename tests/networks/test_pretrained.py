import http.server
import threading

import numpy as np
import pytest
import safetensors.numpy

from mxtrain.job.communicator import SingleHost
from mxtrain.networks import pretrained
from mxtrain.networks.pretrained import REVISIONS
from tests.support.jobs import local
from tests.support.timm import write_timm_weights


def test_a_damaged_copy_is_fetched_again(tmp_path, monkeypatch):
    whole = tmp_path / "model.safetensors"
    safetensors.numpy.save_file({"fc.bias": np.ones(10, np.float32)}, whole)
    monkeypatch.setattr(pretrained, "_download", lambda repository: whole)
    kept = tmp_path / "pretrained-resnet18.a1_in1k.safetensors"
    kept.write_bytes(whole.read_bytes()[:-1])
    pretrained.pretrained_weights("resnet18_v1", tmp_path, SingleHost())
    assert kept.read_bytes() == whole.read_bytes()


@pytest.mark.slow
def test_one_host_fetches_a_pinned_revision_once_and_outlasts_a_503(tmp_path, blobs):
    content = write_timm_weights(tmp_path / "model.safetensors", 1000).read_bytes()
    revision, requests = REVISIONS["timm/resnet18.a1_in1k"], []

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            requests.append((self.command, self.path))
            self.send_response(503 if len(requests) == 1 else 200)
            for name, value in {"ETag": "e", "X-Repo-Commit": revision}.items():
                self.send_header(name, value)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(content)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        for epochs in (1, 2):  # as on SageMaker, the second run has lost its cache
            env = {
                "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
                "HF_HOME": str(tmp_path / str(epochs)),
            }
            given = {
                "use_pretrained_model": True,
                "image_shape": 8,
                "epochs": epochs,
                "report": False,
            }
            log = local(tmp_path / "job", {"train": blobs}, hosts=2, env=env, **given)
            assert log.count("Fetching timm") == (epochs == 1)
        hub.shutdown()
    assert "Resuming after step" in log
    assert [path for method, path in requests if method == "GET"] == [
        f"/timm/resnet18.a1_in1k/resolve/{revision}/model.safetensors"
    ]
