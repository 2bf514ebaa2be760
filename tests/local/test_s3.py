import io
import os
import subprocess
import sys
import tarfile
import threading

import boto3
import pytest
from moto.server import create_backend_app
from werkzeug.serving import WSGIRequestHandler, make_server

from mxtrain.job.errors import UserError
from mxtrain.local import s3
from tests.data.helpers import images, logged, write


class Quiet(WSGIRequestHandler):
    def log(self, *arguments):
        pass


class Service:
    """moto's S3 on loopback, with pages of three keys and failures to order."""

    def __init__(self):
        self._moto = create_backend_app("s3")
        self.requests, self.failures = [], []

    def __call__(self, environ, start_response):
        self.requests.append((environ["REQUEST_METHOD"], environ["PATH_INFO"]))
        if self.failures:
            status, code = self.failures.pop()
            start_response(status, [("Content-Type", "application/xml")])
            return [f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()]
        if "list-type" in environ["QUERY_STRING"]:
            environ["QUERY_STRING"] += "&max-keys=3"
        return self._moto(environ, start_response)


@pytest.fixture(scope="module")
def service():
    service = Service()
    server = make_server("127.0.0.1", 0, service, threaded=True, request_handler=Quiet)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}",
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "no_proxy": "127.0.0.1",
        }.items():
            patch.setenv(name, value)
        service.client = boto3.Session().client("s3")
        service.client.create_bucket(Bucket="bucket")
        yield service
    server.shutdown()


def put(service, objects):
    for key, content in objects.items():
        service.client.put_object(Bucket="bucket", Key=key, Body=content)


def files(folder):
    found = (path for path in folder.rglob("*") if path.is_file() and path.name != s3.MANIFEST)
    return {str(path.relative_to(folder)): path.read_bytes() for path in found}


def test_a_prefix_comes_down_page_by_page_and_later_only_its_changes(service, tmp_path):
    objects = {f"class {n % 3}/é #{n}?.png": b"%d" % n for n in range(7)} | {"old/a": b"a"}
    put(service, {f"one/train/{name}": content for name, content in objects.items()})
    put(service, {"one/train/empty/": b"", "one/train_lst/a.lst": b"other"})
    with logged() as lines:
        s3.download("s3://bucket/one/train", tmp_path)
    assert files(tmp_path) == objects
    assert lines[0].endswith("fetching 8 of 8 objects.")
    assert lines[-1].endswith("MB.")

    changed = {"class 0/é #0?.png": b"X"}
    put(service, {f"one/train/{name}": content for name, content in changed.items()})
    service.client.delete_object(Bucket="bucket", Key="one/train/old/a")
    del objects["old/a"]
    write(tmp_path / "mine.txt", b"kept")
    service.requests.clear()
    s3.download("s3://bucket/one/train/", tmp_path)
    assert files(tmp_path) == objects | changed | {"mine.txt": b"kept"}
    assert not (tmp_path / "old").exists()
    assert sum(method == "GET" and "png" in path for method, path in service.requests) == 1


@pytest.mark.slow
def test_one_object_comes_down_despite_a_passing_fault(service, tmp_path):
    put(service, {"two/a.csv": b"a", "two/a.csv.bak": b"b"})
    service.failures.append(("503 Slow Down", "SlowDown"))
    s3.download("s3://bucket/two/a.csv", tmp_path)
    assert (files(tmp_path), service.failures) == ({"a.csv": b"a"}, [])


def test_keys_cannot_write_outside_the_folder(service, tmp_path):
    put(service, {"three/../../out": b"x", "four/link/out": b"x"})
    with pytest.raises(UserError, match="points outside its folder"):
        s3.download("s3://bucket/three/", tmp_path / "a/b")
    (tmp_path / "c").mkdir()
    (tmp_path / "c/link").symlink_to(tmp_path)
    with pytest.raises(UserError, match="leads out of"):
        s3.download("s3://bucket/four/", tmp_path / "c")
    assert not (tmp_path / "out").exists()


def test_the_model_goes_up_with_its_files_at_the_root(service, tmp_path):
    write(tmp_path / "model-symbol.json", b"{}")
    write(tmp_path / "code/serve.py", b"pass")
    s3.check_destination("s3://bucket/five/")
    assert "Contents" not in service.client.list_objects_v2(Bucket="bucket", Prefix="five")
    assert "Uploads" not in service.client.list_multipart_uploads(Bucket="bucket")
    assert s3.upload_model(tmp_path, "s3://bucket/five/") == "s3://bucket/five/model.tar.gz"
    body = service.client.get_object(Bucket="bucket", Key="five/model.tar.gz")["Body"].read()
    with tarfile.open(fileobj=io.BytesIO(body)) as archive:
        found = {m.name: archive.extractfile(m).read() for m in archive if m.isfile()}
    assert found == files(tmp_path)


def test_faults_come_with_their_remedy(service, tmp_path, monkeypatch):
    with pytest.raises(UserError, match="s3://BUCKET/PREFIX"):
        s3.download("s3:/bucket", tmp_path)
    with pytest.raises(UserError, match="nothing at s3://bucket/none"):
        s3.download("s3://bucket/none", tmp_path)
    with pytest.raises(UserError, match="Check the bucket's name"):
        s3.upload_model(tmp_path, "s3://absent/models")
    service.failures.append(("403 Forbidden", "AccessDenied"))
    with pytest.raises(UserError, match=r"Cannot write to s3://bucket.*Give your AWS identity"):
        s3.check_destination("s3://bucket")


@pytest.mark.slow
def test_a_local_job_trains_from_s3_and_uploads_its_model(service, tmp_path):
    put(service, {f"six/train/{name}": content for name, _, content in images()})
    command = [sys.executable, "-m", "mxtrain", "local", "--output", str(tmp_path)]
    command += ["--channel", "train=s3://bucket/six/train", "--upload", "s3://bucket/six/models"]
    subprocess.run([*command, "--set", "epochs=1", "--set", "num_gpus=0"], check=True, timeout=60)
    body = service.client.get_object(Bucket="bucket", Key="six/models/model.tar.gz")["Body"].read()
    with tarfile.open(fileobj=io.BytesIO(body)) as archive:
        weights = archive.extractfile("model-0000.params").read()
    assert weights == (tmp_path / "model/model-0000.params").read_bytes()


def test_one_object_needs_no_listing_and_the_channel_holds_only_the_data(service, tmp_path):
    put(service, {"single/data.csv": b"1,2"})
    service.failures.append(("403 Forbidden", "AccessDenied"))
    s3.download("s3://bucket/single/data.csv", tmp_path / "train")
    assert {file.name: file.read_bytes() for file in (tmp_path / "train").iterdir()} == {
        "data.csv": b"1,2"
    }
