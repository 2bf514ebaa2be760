"""Scripts as they were written for AWS's images train, and then serve what they have trained."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.containers.test_serving import serving
from tests.support.containers import Containers, docker, image

pytestmark = pytest.mark.container

SCRIPTS = Path(__file__).with_name("scripts")
NO_INDEX = "--env=PIP_NO_INDEX=1"
ALARMS = re.compile(r"error|traceback|incompatible|uninstall|deprecated and", re.IGNORECASE)
# What GluonTS needs beyond the image's packages. The containers can reach no index.
GLUONTS = {
    "gluonts==0.8.1": "holidays==0.25 pydantic==1.9.2 toolz<1 typing-extensions==3.10.0.2 "
    "korean-lunar-calendar",
    "gluonts[mxnet]==0.13.9": "pydantic<2 toolz<1",
}


def train_and_ask(folder, data, script, request, requirements=None, options=()):
    code = folder / "code"
    code.mkdir()
    shutil.copy(SCRIPTS / script, code)
    if requirements:
        (code / "requirements.txt").write_text(requirements)
    program = {"sagemaker_program": script, "sagemaker_submit_directory": "/code"}
    with Containers(folder / "job", data, hosts=1, **program) as job:
        assert job.start(options=[*options, f"--volume={code}:/code:ro"]).wait() == [0], job.log()
        log = job.log()
    model = job.trees["algo-1"].model
    shutil.copytree(code, model / "code")  # as the SDK repacks it
    hosting = [f"--volume={model}:/opt/ml/model:ro", f"--env=SAGEMAKER_PROGRAM={script}"]
    with serving(*options, *hosting) as (name, post):
        status, answer = post("/invocations", request)
        log += docker("logs", name)
    assert status == 200 and not ALARMS.search(log), log
    return answer


@pytest.mark.parametrize("gluonts", GLUONTS)
def test_gluonts(tmp_path, blobs, gluonts):
    # The image's pip, since a later one refuses GluonTS 0.8.1.
    wheels, pip = tmp_path / "wheels", tmp_path / "pip"
    pip.mkdir()
    packages = "/opt/mxtrain/lib/python3.11/site-packages"
    docker("run", "--rm", f"--volume={pip}:/out", image(), "cp", "-r", f"{packages}/pip", "/out")
    download = [sys.executable, pip / "pip", "download", "--quiet", "--no-deps", "--dest", wheels]
    subprocess.run([*download, gluonts, *GLUONTS[gluonts].split()], check=True)
    offline = [f"--volume={wheels}:/wheels", "--env=PIP_FIND_LINKS=/wheels", NO_INDEX]

    requirements = f"{gluonts}\nmxnet==1.8.0\nnumpy==1.19.5\n"
    request = {"start": "2021-02-01 00:00", "values": [50] * 30}
    answer = train_and_ask(tmp_path, blobs, "deepar.py", request, requirements, offline)
    assert answer == {"start": "2021-02-02 06:00", "median": pytest.approx([50] * 3, abs=10)}


def test_keras(tmp_path, blobs):
    images = np.multiply.outer([1, -1], np.ones((1, 8, 8))).tolist()
    assert train_and_ask(tmp_path, blobs, "keras_cnn.py", images) == [1, 0]


def test_gluoncv(tmp_path, blobs):
    freeze = "cffi==1.14.3 joblib==0.17.0 kiwisolver==1.2.0 matplotlib==3.3.2 pandas==1.1.3 "
    freeze += "Pillow==8.0.0 pyparsing==2.4.7 scikit-learn==0.23.2 threadpoolctl==2.1.0"
    answer = train_and_ask(
        tmp_path, blobs, "gluoncv_resnet.py", [220, 30], freeze.replace(" ", "\n"), [NO_INDEX]
    )
    assert answer == [1, 0]


def test_gluonnlp(tmp_path, blobs):
    texts = ["It was badly acted", "Very good"]
    assert train_and_ask(tmp_path, blobs, "gluonnlp_sentiment.py", texts) == [0, 1]
