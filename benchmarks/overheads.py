"""A job's overheads: startup, rejecting a bad hyperparameter, and saving checkpoints.

Run `python -m benchmarks FASHION_MNIST --only starting checkpointing`.

`starting` times a small MLP job from launch to its first step. One host is compared with
`import mxnet`. Two hosts are compared with a `Module.fit` script on parameter servers under AWS's
sagemaker-mxnet-training 4.3.0, which pip installs into a temporary folder. mxtrain also runs that
same script, and a job with a mistyped hyperparameter. Results are medians of `--rounds` + 2
alternating rounds.

`checkpointing` reports the share of a Fashion-MNIST run that goes to saving a checkpoint after each
epoch: the median of `--rounds` runs of 10 epochs for `mlp`, and one epoch for `cnn`.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import mxtrain
from benchmarks.rounds import medians, print_row
from mxtrain.local.layout import LocalJob
from mxtrain.supervisor.addresses import reserve_port
from mxtrain.training.session import Session
from tests.support.data import write_blobs
from tests.support.jobs import Cluster, local, wait_for

AWS_TOOLKIT = "sagemaker-mxnet-training==4.3.0"
SCRIPT = """
import os, time
import mxnet as mx, numpy as np

data = np.load(os.environ["SM_CHANNEL_TRAIN"] + "/blobs.npz")
x = mx.sym.var("data")
for units in (128, 64):
    x = mx.sym.relu(mx.sym.FullyConnected(x, num_hidden=units))
net = mx.sym.SoftmaxOutput(mx.sym.FullyConnected(x, num_hidden=3), name="softmax")
mx.mod.Module(net).fit(
    mx.io.NDArrayIter(data["x_train"] / 255, data["y_train"], 64),
    num_epoch=1,
    kvstore="dist_sync",
    batch_end_callback=lambda _: print("Stepped", flush=True),
)
time.sleep(600)
"""
# The monitor's line is the first that proves a finished step: it shows the new weights.
BUILT_IN = {
    "recipe": "plain",
    "network": "mlp",
    "monitor_interval": 1,
    "monitor_pattern": "head_bias",
}
AS_SCRIPT = {"sagemaker_program": "train.py", "sagemaker_parameter_server_enabled": "true"}


def starting(options):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        data, code, toolkit = write_blobs(folder / "data"), folder / "code", folder / "toolkit"
        code.mkdir()
        (code / "train.py").write_text(SCRIPT)
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target"]
        subprocess.run([*install, toolkit, AWS_TOOLKIT], check=True, capture_output=True)
        contenders = {
            "import": lambda: _timed(subprocess.check_call, [sys.executable, "-c", "import mxnet"]),
            "one": lambda: _ours({"train": data}, 1, BUILT_IN, "Monitor[1]"),
            "two": lambda: _ours({"train": data}, 2, BUILT_IN, "Monitor[1]"),
            "script": lambda: _ours({"train": data, "code": code}, 2, AS_SCRIPT, "Stepped"),
            "aws": lambda: _aws(data, code, toolkit),
            "typo": lambda: _timed(local, folder / "typo", {"train": data}, expect=1, epocs=1),
        }
        took = medians(contenders, options.rounds + 2)
    shown = {name: f"{seconds:.2f}" for name, seconds in took.items()}
    more = took["one"] - took["import"]
    what = "Start to first step on 1 host against `import mxnet`, s"
    print_row(what, shown["one"], shown["import"], f"{more:+.2f}", "≤ +1", more <= 1)
    for name, what in (("two", "on 2 hosts"), ("script", "of the same script on 2 hosts")):
        ratio = took[name] / took["aws"]
        what = f"Start to first step {what} against AWS's toolkit, s"
        print_row(what, shown[name], shown["aws"], f"{ratio:.2f}", "≤ 0.7", ratio <= 0.7)
    print_row("A mistyped hyperparameter, s", shown["typo"], "", "", "< 1", took["typo"] < 1)


def checkpointing(options):
    """The saves are timed within the run: two runs differ by more than they cost."""
    save, saving = Session._save_checkpoint, []
    Session._save_checkpoint = lambda *arguments: saving.append(_timed(save, *arguments))

    def share(network, epochs):
        saving.clear()
        with tempfile.TemporaryDirectory() as output:
            given = {"output": output, "epochs": epochs, "batch_size": 128, "recipe": "plain"}
            with Path(output, "log").open("w") as log, contextlib.redirect_stdout(log):
                mxtrain.fit(network, options.data, **given, report=False)
            history = json.loads(Path(output, "output/data/metrics.json").read_text())["history"]
        return 100 * sum(saving) / (sum(saving) + sum(entry["seconds"] for entry in history))

    for network, epochs, rounds in (("mlp", 10, options.rounds), ("cnn", 1, 1)):
        found = medians({network: lambda n=network, e=epochs: share(n, e)}, rounds)[network]
        what = f"Checkpointing `{network}` after each epoch, % of the run"
        print_row(what, f"{found:.2f}", "", "", "< 2", found < 2)
    Session._save_checkpoint = save


def _timed(function, *arguments, **keywords):
    start = time.perf_counter()
    function(*arguments, **keywords)
    return time.perf_counter() - start


def _ours(channels, hosts, given, sign):
    with tempfile.TemporaryDirectory() as folder, Cluster(folder, channels, hosts, **given) as job:
        return _timed(lambda: job.start().wait_for_log(sign))


def _aws(data, code, toolkit):
    """Times AWS's toolkit on two loopback addresses. It never stops its processes, so we do."""
    hosts, processes = ["127.0.0.1", "127.0.0.2"], []
    with tempfile.TemporaryDirectory() as folder, reserve_port(hosts[0]) as port:
        job = LocalJob(Path(folder), len(hosts))
        given = {"sagemaker_submit_directory": str(code), "_ps_port": f'"{port.getsockname()[1]}"'}
        job.lay_out({"train": data}, AS_SCRIPT | given, linked=True)
        variables = os.environ | {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "PYTHONPATH": str(toolkit),
            "SAGEMAKER_TRAINING_MODULE": "sagemaker_mxnet_container.training:main",
            "DMLC_NODE_HOST": hosts[0],
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ACCESS_KEY_ID": "none",
            "AWS_SECRET_ACCESS_KEY": "none",
            "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
        }
        log, start = Path(folder, "log"), time.perf_counter()
        try:
            for host, tree in zip(hosts, job.trees.values(), strict=True):
                config = json.dumps({"current_host": host, "hosts": hosts})
                (tree.config / "resourceconfig.json").write_text(config)
                with log.open("a") as file:
                    processes.append(
                        subprocess.Popen(
                            [
                                sys.executable,
                                "-c",
                                "import sagemaker_training.trainer as t; t.train()",
                            ],
                            env=variables | {"SAGEMAKER_BASE_DIR": str(tree.root)},
                            stdout=file,
                            stderr=file,
                            start_new_session=True,
                        )
                    )
            wait_for(lambda: "Stepped" in log.read_text() or processes[0].poll() is not None)
            assert "Stepped" in log.read_text(), log.read_text()
            return time.perf_counter() - start
        finally:
            for process in processes:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
