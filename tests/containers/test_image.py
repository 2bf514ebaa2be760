import json

import numpy as np
import pytest

from tests.script.helpers import write_code
from tests.support.containers import Containers, docker, image
from tests.support.data import make_blobs

pytestmark = pytest.mark.container


def run(*command, options=(), expect=0):
    return docker("run", "--rm", "--network=none", *options, image(), *command, expect=expect)


def test_a_bare_run_needs_only_the_data(blobs):
    log = run(options=["--volume", f"{blobs}:/opt/ml/input/data/train:ro", "--cpus=1"])
    assert "Epoch[9] Validation-accuracy=" in log
    assert "CPU threads: 1\n" in log


def test_photos_get_the_pretrained_backbone_with_no_network_and_as_any_user(tmp_path):
    x, y = make_blobs(12, shape=(3, 70, 70))
    (data := tmp_path / "data").mkdir()
    np.savez(data / "photos.npz", x=x, y=y)
    options = ["--volume", f"{data}:/data:ro", "--user=65534"]
    log = run("mxtrain", "local", "/data", "--output=/tmp/out", options=options)
    assert "Loading facebook/dinov2-small from /opt/mxtrain/weights" in log
    assert "Starting from facebook/dinov2-small" in log
    licence = run("cat", "/opt/mxtrain/weights/facebook/dinov2-small/LICENSE")
    assert licence.split()[:4] == ["Apache", "License", "Version", "2.0,"]


def test_without_data_it_says_where_to_mount_it():
    assert "mount the data at /opt/ml/input/data/train" in run("train", expect=1)


def test_any_other_command_runs_as_given():
    assert run("sh", "-c", 'echo "$$ $0"; exit 7', "a b", expect=7) == "1 a b"
    assert "Cannot run nonesuch" in run("nonesuch", expect=127)


def test_it_has_the_versions_that_scripts_expect():
    program = (
        "import sys, boto3, cv2, gluoncv, h5py, mxnet, numpy, onnx, pandas, PIL, sklearn;"
        "import sagemaker_mxnet_container.training_utils, sagemaker_training;"
        "net = gluoncv.model_zoo.get_model('cifar_resnet20_v1'); net.initialize(); net.hybridize();"
        "net(mxnet.nd.ones((1, 3, 32, 32))); files = '/tmp/n-symbol.json', '/tmp/n-0000.params';"
        "net.export('/tmp/n'); mxnet.onnx.export_model(*files, [(1, 3, 32, 32)], 'f4', '/tmp/o');"
        "onnx.checker.check_model('/tmp/o');"
        "print(*sys.version_info[:2], numpy.__version__, mxnet.__version__)"
    )
    assert run("python", "-c", program).splitlines()[-1] == "3 11 1.23.5 1.9.1"


def test_it_holds_no_keys_caches_or_build_leftovers():
    leftovers = "/build /staged /root/.cache /root/.ssh /root/.aws /etc/ssh/*key* /tmp/*"
    leftovers += " /usr/sbin/sshd /var/lib/apt/lists/* /var/cache/apt/archives/*.deb /etc/pip.conf"
    assert run("sh", "-c", f"ls -d {leftovers} 2> /dev/null", expect=None) == ""


def test_sagemaker_can_host_it():
    (described,) = json.loads(docker("image", "inspect", image()))
    assert (described["Os"], described["Architecture"]) == ("linux", "amd64")
    for capability in ("accept-bind-to-port", "multi-models"):
        label = f"com.amazonaws.sagemaker.capabilities.{capability}"
        assert described["Config"]["Labels"][label] == "true"


def test_horovod_needs_no_avx():
    library = "/opt/mxtrain/lib/python3.11/site-packages/horovod/mxnet/mpi_lib*.so"
    mnemonics = run(
        "sh", "-c", f"objdump -d --no-show-raw-insn {library} | cut -sf2 | cut -d' ' -f1 | sort -u"
    )
    assert "addsd" in mnemonics.split()
    assert [name for name in mnemonics.split() if name.startswith("v")] == []


def test_as_pid_1_it_saves_within_dockers_ten_seconds(tmp_path, blobs):
    with Containers(tmp_path, blobs, epochs=10**6, checkpoint_epochs=0).start() as job:
        job.wait_for_log("Epoch[1] Train-accuracy")
        docker("stop", "--time=10", job.names["algo-2"])
        assert job.wait() == [143, 143]
        leader = job.trees["algo-1"]
        assert not json.loads((leader.model / "model.json").read_text())["complete"]
        assert len(list(leader.checkpoints.iterdir())) == 1


def test_the_launcher_gets_sigterm_to_a_script_past_sdk_v3s_shell(tmp_path, blobs):
    script = """
        import signal, subprocess
        subprocess.run(["pip", "install", "--no-index", "mxnet"], check=True)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(print("saving")))
        print("waiting")
        time.sleep(600)
    """
    # The form in which the SDK runs a SourceCode's command.
    driver = "\n\nset -e\ncd /code\nCMD='exec mxtrain launch train.py'\neval \"$CMD\"\n"
    code = write_code(tmp_path / "code", {"train.py": script})
    (code / "driver.sh").write_text(driver)
    options = ["--entrypoint=/bin/bash", f"--volume={code}:/code"]
    with Containers(tmp_path / "job", blobs, hosts=1) as job:
        job.start(options=options, command=["-c", "chmod +x /code/driver.sh && /code/driver.sh"])
        docker("stop", "--time=10", job.wait_for_log("waiting").names["algo-1"])
        assert job.wait() == [143]
        assert "saving" in job.log()
