"""Compares `mxtrain serve` with AWS's serving stack, on loopback.

Run `python -m benchmarks.serving FOLDER --warm-up 10 --seconds 6`. It needs Java, wrk, onnx and
onnxruntime, and installs AWS's stack (sagemaker-mxnet-inference 1.5.5 on multi-model-server 1.1.8)
in FOLDER. The models are an MLP that takes JSON and a ResNet-18 that takes a JPEG. Each server has
one worker per CPU, and shares the CPUs with wrk.

It measures requests a second with 16 clients, median and 99th-percentile latency with 1 client, the
time from launch to the first prediction, and the memory (PSS) of all the server's processes.
ResNet-18 is also compared with bare ONNX Runtime on the exported file, with one single-threaded
process per CPU. Results are medians of 3 alternating rounds by default.
"""

import argparse
import contextlib
import functools
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from benchmarks.rounds import medians, print_header, print_row
from benchmarks.serving.memory import family, pss_mib
from mxtrain.runtime.cpus import usable_cpus
from tests.data.helpers import encoded, smooth, write
from tests.serving.helpers import JSON, Client
from tests.support.data import make_blobs, write_blobs
from tests.support.jobs import MXTRAIN, local, wait_for

HERE = Path(__file__).parent.absolute()
CPUS = usable_cpus()


class Work(NamedTuple):
    plain: Path
    """The model as it was exported."""
    for_aws: Path
    """A copy of /opt/ml whose model has the script that AWS's stack needs."""
    body: Path
    content_type: str


def make_mlp(folder):
    local(folder, {"train": write_blobs(folder / "data", classes=10, shape=(1, 28, 28))}, **MLP)
    body = json.dumps(make_blobs(1, shape=(1, 28, 28))[0].tolist())
    return _work(folder, "", body, JSON)


def make_resnet(folder):
    photo = smooth(375, 500) // 2 + np.random.default_rng(0).integers(0, 24, (375, 500, 3), "u1")
    body = encoded(photo, "JPEG", quality=90)
    for number in range(20):
        write(folder / f"data/{number % 10}/{number}.jpg", body)
    local(folder, {"train": folder / "data"}, **RESNET)
    return _work(folder, (HERE / "aws_image_handler.py").read_text(), body, "application/x-image")


MLP = {"recipe": "plain", "network": "mlp", "epochs": 1}
RESNET = {
    "recipe": "plain",
    "network": "resnet18_v1",
    "image_shape": 224,
    "resize": 256,
    "epochs": 1,
    "batch_size": 4,
}
MODELS = {"MLP": make_mlp, "ResNet-18": make_resnet}


def _work(folder, script, body, content_type):
    shutil.copytree(folder / "model", folder / "aws/model")
    write(folder / "aws/model/code/inference.py", script)
    write(folder / "body", body)
    return Work(folder / "model", folder / "aws", folder / "body", content_type)


def _free_port():
    """AWS's server refuses ports over 32767, which are the ones that the kernel hands out."""
    for port in range(18080, 18180):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


@contextlib.contextmanager
def running(command, work, variables):
    """Starts a server, and yields the port, the pid, and the seconds until the first prediction."""
    port = _free_port()
    variables |= {"SAGEMAKER_BIND_TO_PORT": port, "SAGEMAKER_MODEL_SERVER_WORKERS": CPUS}

    def predicts():
        assert process.poll() is None, Path(scratch, "log").read_text()
        with contextlib.suppress(OSError):
            return Client(port).invoke(work.body.read_bytes(), work.content_type).status == 200

    with tempfile.TemporaryDirectory() as scratch, Path(scratch, "log").open("w") as log:
        variables["TMPDIR"] = scratch
        environment = os.environ | {name: str(value) for name, value in variables.items()}
        began = time.monotonic()
        process = subprocess.Popen(
            command, cwd=scratch, env=environment, stdout=log, stderr=log, start_new_session=True
        )
        try:
            wait_for(predicts, pause=0.05)
            yield port, process.pid, time.monotonic() - began
        finally:
            for member in family(process.pid) if process.poll() is None else ():
                with contextlib.suppress(psutil.Error):
                    member.kill()
            process.wait()


def load(port, work, clients, seconds):
    """Requests a second, p50 and p99."""
    command = [
        "wrk",
        "-t1",
        f"-c{clients}",
        f"-d{seconds}s",
        "--timeout=30s",
        "-s",
        HERE / "post.lua",
    ]
    command += [f"http://127.0.0.1:{port}/invocations", "--", work.body, work.content_type]
    *figures, failures = subprocess.check_output(command, text=True).splitlines()[-1].split()
    # This waits behind the requests that wrk abandoned, which would slow the next measurement.
    Client(port).invoke(work.body.read_bytes(), work.content_type)
    assert failures == "0", f"{failures} requests failed"
    return list(map(float, figures))


def measure(command, variables, work, options):
    with running(command, work, variables) as (port, pid, ready):
        load(port, work, 16, options.warm_up)
        rate, *_ = load(port, work, 16, options.seconds)
        _, p50, p99 = load(port, work, 1, options.seconds)
        return rate, p50, p99, ready, pss_mib(family(pid))


def bare_rate(exported, seconds):
    """One process with one thread for each CPU, as the servers have."""
    command = [sys.executable, HERE / "bare_onnx_runtime.py", exported, str(seconds)]
    quiet = {"ORT_DISABLE_TELEMETRY": "1"}
    start = functools.partial(subprocess.Popen, env=os.environ | quiet, stdout=subprocess.PIPE)
    return sum(float(each.communicate()[0]) for each in [start(command) for _ in range(CPUS)])


def compare(name, work, options):
    python = options.aws / "bin/python"
    aws = {"SAGEMAKER_BASE_DIR": work.for_aws, "PATH": f"{python.parent}:{os.environ['PATH']}"}
    aws["PYTHONPATH"] = ""  # we have a sagemaker_inference too
    contenders = {
        "ours": lambda: measure([*MXTRAIN, "serve", work.plain], {}, work, options),
        "aws": lambda: measure([python, HERE / "aws_stack.py"], aws, work, options),
    }
    if name != "MLP":
        exported = work.plain.with_name("model.onnx")
        subprocess.run([*MXTRAIN, "export", work.plain, exported], check=True, capture_output=True)
        contenders["bare"] = lambda: bare_rate(exported, options.seconds)
    figures = medians(contenders, options.rounds)
    rate, p50, p99, ready, memory = zip(figures["ours"], figures["aws"], strict=True)

    def row(what, pair, least=None, most=None):
        ratio = pair[0] / pair[1]
        target = f"over {least}" if least else f"under {most}" if most else ""
        met = ratio > least if least else ratio < most if most else None
        print_row(f"{name}: {what}", *(f"{x:.4g}" for x in pair), f"{ratio:.2f}", target, met)

    row("requests/s at 16 clients", rate, least=4 if name == "MLP" else 1.25)
    if "bare" in figures:
        row("the same, against bare ONNX Runtime", (rate[0], figures["bare"]), least=0.85)
    row("p50 at 1 client, ms", p50, most=1 if name == "MLP" else None)
    row("p99 at 1 client, ms", p99, most=1 if name == "MLP" else None)
    row("seconds to the first prediction", ready, most=0.5)
    row("memory (PSS), MiB", memory, most=0.5)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.serving", description=__doc__)
    parser.add_argument(
        "aws", type=Path, help="a folder for the virtual environment of AWS's stack"
    )
    parser.add_argument("--only", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=5, help="for each measurement")
    parser.add_argument("--warm-up", type=int, default=15, help="seconds of load, for Java's JIT")
    options = parser.parse_args()
    os.environ.pop("OMP_NUM_THREADS", None)  # each server keeps its own default
    options.aws = options.aws.absolute()
    if not (options.aws / "bin/multi-model-server").exists():
        subprocess.run([sys.executable, "-m", "venv", options.aws], check=True)
        install = [options.aws / "bin/pip", "install", "--quiet", "-r", HERE / "aws-stack.txt"]
        subprocess.run(install, check=True)
    print_header()
    for name in options.only:
        with tempfile.TemporaryDirectory() as scratch:
            compare(name, MODELS[name](Path(scratch)), options)


if __name__ == "__main__":
    main()
