"""Real pip, with no index: the packages are wheels beside the script."""

import http.server
import importlib.util
import json
import threading
import zipfile

import numpy as np
import pytest

from tests.script.helpers import assert_fails, assert_succeeds, script_job

OFFLINE = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "wheels"}


def write_wheel(folder, name, version="1.0", requires=(), files=()):
    record = f"{name}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {each}\n" for each in requires)
    described = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}"
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        for path, text in {
            **dict(files or {f"{name}/__init__.py": f"VERSION = {version!r}"}),
            f"{record}/METADATA": described,
            f"{record}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            f"{record}/RECORD": "",
        }.items():
            wheel.writestr(path, text)


def test_requirements_reach_the_script_and_nothing_else(tmp_path):
    write_wheel(tmp_path / "source/wheels", "kitten", requires=["mxnet>=1.6", "numpy"])
    write_wheel(tmp_path / "source/wheels", "pydantic", "1.0")
    script = """
        import kitten, pydantic
        def train(): print("versions", kitten.VERSION, pydantic.VERSION)
    """
    with script_job(tmp_path, {"train.py": script}) as job:
        asked = "kitten\r\nmxnet-cu112\r\npydantic==1.0\r\n"
        (tmp_path / "source/requirements.txt").write_text(asked, "utf-16")
        assert_succeeds(job.start(env=OFFLINE))
    assert "versions 1.0 1.0" in job.log()
    assert not importlib.util.find_spec("kitten")
    assert importlib.util.find_spec("pydantic.aliases")


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ("old", [f"numpy {np.__version__}, which", "old 1.0 depends on numpy<1.20"]),
        pytest.param(
            "mxnet-cu101==1.6.0", ["requested mxnet-cu101==1.6.0"], marks=pytest.mark.slow
        ),
        pytest.param("wrapper", ["would replace the job's"], marks=pytest.mark.slow),
        pytest.param("absent", ["--find-links", "found for absent"], marks=pytest.mark.slow),
    ],
)
def test_what_cannot_be_installed_is_explained(tmp_path, asked, words):
    wheels = tmp_path / "source/wheels"
    write_wheel(wheels, "old", requires=["numpy<1.20"])
    write_wheel(wheels, "wrapper", requires=["mxnet-mkl"])
    write_wheel(wheels, "mxnet_mkl", files={"mxnet/libmxnet.so": ""})
    with script_job(tmp_path, {"train.py": "", "requirements.txt": asked}) as job:
        assert_fails(job.start(env=OFFLINE), "requirements.txt", *words)


@pytest.mark.slow
def test_a_package_is_installed_and_run_as_a_module(tmp_path):
    files = {
        "setup.py": "import setuptools; setuptools.setup(name='zoo', package_dir={'': 'src'})",
        "src/zoo/__init__.py": "",
        "src/zoo/train.py": "print('ran', __name__, __package__, sys.argv[1:])",
    }
    with script_job(tmp_path, files, sagemaker_program="zoo.train", epochs=2) as job:
        assert_succeeds(job.start(env=OFFLINE))
    assert "ran __main__ zoo ['--epochs', '2']" in job.log()


@pytest.mark.slow
def test_a_shell_scripts_own_pip_is_constrained_too(tmp_path):
    write_wheel(tmp_path / "source/wheels", "kitten")
    write_wheel(tmp_path / "source/wheels", "numpy", "1.0")
    script = "pip install kitten && python -c 'import kitten' && ! pip install numpy==1.0"
    with script_job(tmp_path, {"run.sh": script}) as job:
        assert_succeeds(job.start(env=OFFLINE))
    assert not importlib.util.find_spec("kitten")


@pytest.mark.slow
def test_codeartifact_becomes_the_index_and_its_token_is_not_logged(tmp_path):
    class Service(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            answer = {
                "authorizationToken": "hunter2",
                "repositoryEndpoint": "https://127.0.0.1/ml/",
            }
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        do_POST = do_GET

    with http.server.HTTPServer(("127.0.0.1", 0), Service) as service:
        threading.Thread(target=service.serve_forever, args=(0.02,), daemon=True).start()
        variables = {
            "CA_REPOSITORY_ARN": "arn:aws:codeartifact:us-east-1:111122223333:repository/team/ml",
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{service.server_port}",
            "no_proxy": "127.0.0.1",
        }
        # It is installed already, so pip only names the index.
        with script_job(tmp_path, {"train.py": "", "requirements.txt": "numpy"}) as job:
            assert_succeeds(job.start(env=variables))
        service.shutdown()
    assert "Looking in indexes: https://aws:****@127.0.0.1/ml/simple/" in job.log()
    assert "hunter2" not in job.log()
