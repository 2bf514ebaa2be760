"""Real pip, with no index: the packages are wheels beside the script."""

import http.server
import importlib.util
import json
import re
import shutil
import socket
import threading
import zipfile
from pathlib import Path

import numpy as np
import pytest

from mxtrain.script.old_packages import OLD_PACKAGES_VARIABLE, old_packages_for
from mxtrain.script.pip_errors import explain_failure
from tests.script.helpers import assert_fails, assert_succeeds, script_job, write_code

OFFLINE = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "wheels"}


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def write_wheel(folder, name, version="1.0", requires=(), files=(), extra=None):
    record = f"{name}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {each}\n" for each in requires)
    needs += f"Provides-Extra: {extra}\n" if extra else ""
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


def write_source_package(folder, name, setup):
    (folder / f"{name}-1.0").mkdir(parents=True)
    (folder / f"{name}-1.0/setup.py").write_text(setup)
    shutil.make_archive(folder / f"{name}-1.0", "gztar", folder, f"{name}-1.0")


@pytest.mark.slow
def test_requirements_reach_the_script_and_nothing_else(tmp_path):
    wheels = tmp_path / "source/wheels"
    write_wheel(wheels, "kitten", requires=["mxnet>=1.6", "numpy"])
    replaced = ["boto3", "charset_normalizer", "packaging", "pandas", "protobuf", "pydantic"]
    replaced += ["pip", "psutil", "setuptools", "typing_extensions", "yaml"]
    for name in replaced:  # each is empty, so whatever of ours relied on it would fail
        write_wheel(wheels, name, "1.9.0")
    script = """
        import kitten, mxnet as mx, pydantic
        def train():
            print("versions", kitten.VERSION, pydantic.VERSION)
            store, weight = mx.kv.create("dist_sync"), mx.nd.ones(1)
            store.init(0, weight)
            store.set_optimizer(mx.optimizer.SGD(learning_rate=0.25))
            store.pushpull(0, mx.nd.ones(1), weight)
            print("weight", weight.asscalar())
    """
    with script_job(tmp_path, {"train.py": script}, hosts=2) as job:
        asked = "\r\n".join(["kitten", "mxnet-cu112", *(f"{name}==1.9.0" for name in replaced)])
        (tmp_path / "source/requirements.txt").write_text(asked, "utf-16")
        assert_succeeds(job.start(env=OFFLINE))
    assert "versions 1.0 1.9.0" in job.log()
    assert "weight 0.5" in job.log()
    assert not re.search("error|incompatible|uninstall", job.log(), re.IGNORECASE), job.log()
    assert not importlib.util.find_spec("kitten")
    assert importlib.util.find_spec("pydantic.aliases")


@pytest.mark.slow
def test_pins_that_predate_this_python_are_relaxed_with_a_warning(tmp_path):
    wheels = tmp_path / "source/wheels"
    needs = ["pydantic<1.7", "numpy<1.20"]
    needs += ["scipy~=1.4.1; extra == 'all'", "h5py<3; python_version < '3'"]
    write_wheel(wheels, "old", requires=needs, extra="all")
    write_wheel(wheels, "pydantic", "1.10")
    write_wheel(wheels, "PyYAML", "5.3.1")
    pins = [
        "pandas==1.1.5",
        "mxnet-cu101==1.6.0",
        "Pillow>=8,<9",
        "scikit_learn==0.23.*",
        "sklearn",
    ]
    files = {
        "train.py": "import old, PyYAML, pydantic; assert pydantic.VERSION == '1.10'",
        "requirements.txt": "old[all]\nPyYAML<5.4\nopencv-python\n-r more.txt",
        "more.txt": "\n".join([*pins, "onnx==1.2; python_version < '3'"]),
    }
    with script_job(tmp_path, files) as job:
        assert_succeeds(job.start(env=OFFLINE))
    warned = re.findall(r"WARNING: .* too old .* Using ([\w-]+)", job.log())
    assert " ".join(sorted(warned)) == "mxnet numpy pandas pillow pydantic scikit-learn scipy"
    assert "numpy<1.20, required by old, is too old" in job.log()
    assert "opencv-python is treated as opencv-python-headless" in job.log()


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ("new", [f"numpy {np.__version__}, which", "new 1.0 depends on numpy>=9"]),
        slow("broken", ["broken-1.0.tar.gz failed to build", "OSError: no libfoo here"]),
        slow("mxnet-cu112==2.0", ["requested mxnet==2.0"]),
        slow("wrapper", ["would replace the job's"]),
        slow("absent", ["name and version exist", "found for absent"]),
        slow("fork==1.0\nfussy", ["requirements conflict", "fussy 1.0 depends on fork>1"]),
        slow("no such thing", ["Invalid requirement: 'no such thing'"]),
    ],
)
def test_what_cannot_be_installed_is_explained(tmp_path, asked, words):
    wheels = tmp_path / "source/wheels"
    write_wheel(wheels, "new", requires=["numpy>=9"])
    write_wheel(wheels, "wrapper", requires=["fork"])
    write_wheel(wheels, "fussy", requires=["fork>1"])
    write_wheel(wheels, "fork", files={"mxnet/libmxnet.so": ""})
    setup = "from collections import Mapping\nraise OSError('no libfoo here')"
    write_source_package(wheels, "broken", setup)
    with script_job(tmp_path, {"train.py": "", "requirements.txt": asked}) as job:
        # The variable's value is that of the isolation, which would need an index.
        variables = OFFLINE | {"PIP_NO_BUILD_ISOLATION": "false"}
        assert_fails(job.start(env=variables), "requirements.txt", *words)
    assert "error: error:" not in job.log().lower()


def test_pips_error_prefix_is_not_repeated():
    output = "Collecting absent\nerror: no such file\nERROR: No matching distribution for absent\n"
    message = explain_failure("requirements.txt", output)
    assert message.endswith("pip reported:\nno such file\nNo matching distribution for absent")


@pytest.mark.slow
def test_a_package_with_modules_from_an_old_protoc_gets_protobuf_3(tmp_path):
    wheels = tmp_path / "source/wheels"
    write_wheel(wheels, "board", files={"event_pb2.py": "_descriptor.FieldDescriptor(name='a')"})
    write_wheel(wheels, "protobuf", "3.20.3", files={"google/protobuf/__init__.py": "OLD = 1"})
    # onnx cannot be imported beside it, and MXNet tries.
    script = "import mxnet; from google.protobuf import OLD"
    with script_job(tmp_path, {"train.py": script, "requirements.txt": "board"}) as job:
        assert_succeeds(job.start(env=OFFLINE))


@pytest.mark.slow
def test_an_index_out_of_reach_is_named_as_the_cause(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as closed:
        index = f"http://127.0.0.1:{closed.getsockname()[1]}/"
    variables = {"PIP_INDEX_URL": index, "PIP_RETRIES": "1", "no_proxy": "127.0.0.1"}
    with script_job(tmp_path, {"train.py": "", "requirements.txt": "kitten"}) as job:
        assert_fails(job.start(env=variables), "cannot reach", "refused", "--find-links")


@pytest.mark.slow
def test_fit_beside_a_package_that_it_cannot_use_names_that_package(tmp_path):
    write_wheel(tmp_path / "source/wheels", "pydantic", "1.10")
    files = {"train.py": "import mxtrain; mxtrain.fit()", "requirements.txt": "pydantic<2"}
    with script_job(tmp_path, files) as job:
        words = ["mxtrain.fit and mxtrain.load need pydantic>=2", "(the script has 1.10)"]
        assert_fails(job.start(env=OFFLINE), *words)


@pytest.mark.parametrize(
    ("source", "is_old"),
    [
        ("import pandas  # as on mxtrain", True),
        ("import mxtrainer", True),
        ("import mxtrain", False),
        ("import numpy as np, mxtrain", False),
        ("def train():\n    from mxtrain.api import fit", False),
    ],
)
def test_code_gets_the_old_packages_unless_it_imports_mxtrain(
    tmp_path, monkeypatch, source, is_old
):
    monkeypatch.setenv(OLD_PACKAGES_VARIABLE, "/old")
    write_code(tmp_path, {"deep/helper.py": source})
    assert old_packages_for(tmp_path) == (Path("/old") if is_old else None)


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
    write_wheel(tmp_path / "source/wheels", "numpy", "9.0")
    script = """
        set -e
        pip uninstall --yes mxnet-mkl
        pip install --user kitten mxnet==1.6.0
        python -c 'import kitten'
        ! pip install numpy==9.0
    """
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
