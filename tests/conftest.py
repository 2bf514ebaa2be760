import atexit
import logging
import os
import socket
import tempfile

import pytest
from hypothesis import HealthCheck, settings

from mxtrain.cli.main import main
from tests.support.data import write_blobs

_HUB_HOME, _CLOSED_PORT = tempfile.TemporaryDirectory(), socket.socket()
_CLOSED_PORT.bind(("127.0.0.1", 0))
atexit.register(_HUB_HOME.cleanup)
atexit.register(_CLOSED_PORT.close)

# Tests run side by side, on the CPU, and reach no service.
os.environ.update(
    MXTRAIN_CPUS="1",
    OMP_NUM_THREADS="1",
    CUDA_VISIBLE_DEVICES="",
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_EC2_METADATA_DISABLED="true",
    # Whatever weights this machine has, a test has only those that it brings.
    HF_HOME=_HUB_HOME.name,
    HF_ENDPOINT=f"http://127.0.0.1:{_CLOSED_PORT.getsockname()[1]}",
    MXTRAIN_WEIGHTS_DIR="",
    HF_HUB_DISABLE_TELEMETRY="1",
    ORT_DISABLE_TELEMETRY="1",
)
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _log_to_caplog(caplog):
    log = logging.getLogger("mxtrain")
    log.handlers, log.propagate = [], True
    caplog.set_level(logging.INFO, "mxtrain")


@pytest.fixture(autouse=True)
def _close_data_sets():
    from tests.support.datasets import OPEN

    of_wider_fixtures = len(OPEN)
    yield
    while len(OPEN) > of_wider_fixtures:
        OPEN.pop().close()


@pytest.fixture(scope="session")
def blobs(tmp_path_factory):
    """A channel of 101 training and 37 validation images, counts that nothing divides."""
    return write_blobs(tmp_path_factory.mktemp("blobs"))


@pytest.fixture
def command(capfd):
    def run(*arguments, code=0):
        capfd.readouterr()
        assert main(list(map(str, arguments))) == code, capfd.readouterr().err
        return capfd.readouterr()

    return run
