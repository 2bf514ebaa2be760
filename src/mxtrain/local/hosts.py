"""Runs the hosts of a local job, as processes on loopback or as containers."""

import contextlib
import csv
import io
import os
import secrets
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO

from mxtrain.job.errors import UserError
from mxtrain.job.progress import PROGRESS_VARIABLE
from mxtrain.local.layout import LocalJob
from mxtrain.runtime.cpus import THREADS_VARIABLE, usable_cpus
from mxtrain.runtime.gpus import SIMULATED_VARIABLE, survey_gpus
from mxtrain.runtime.parent import die_with_parent
from mxtrain.supervisor.addresses import LOOPBACK_VARIABLE, PORT_VARIABLE, reserve_port
from mxtrain.supervisor.signals import StopSignal
from mxtrain.supervisor.wire import in_background

# Connected hosts exit together. A host that fails before that leaves the others waiting.
_FAILURE_GRACE_SECONDS = 8.0

LineHandler = Callable[[str], None] | None
"""A function that gets each line that the hosts print, or None to let them print directly."""


def run_processes(job: LocalJob, command: Sequence[str], show: LineHandler = None) -> int:
    with reserve_port("127.0.0.1") as port:
        shared = {LOOPBACK_VARIABLE: "1", PORT_VARIABLE: str(port.getsockname()[1])}
        shared = {**os.environ, **_job_variables(job, show), **shared}
        train = [sys.executable, "-P", "-m", "mxtrain", "train", "--", *command]
        if command or job.has_script:
            train = [sys.executable, "-P", "-m", "mxtrain.local.opt_ml", *train]
        roots = {host: {"SAGEMAKER_BASE_DIR": str(tree.root)} for host, tree in job.trees.items()}
        return _run_all(job, {host: (train, shared | root) for host, root in roots.items()}, show)


def run_containers(
    job: LocalJob,
    channels: Mapping[str, Path],
    image: str,
    command: Sequence[str],
    show: LineHandler = None,
) -> int:
    if not shutil.which("docker"):
        raise UserError(
            "--image needs Docker, which is not installed. Install it, or omit --image."
        )
    _docker("image", "inspect", "--", image, remedy="Build or pull the image first.")
    variables = _job_variables(job, show) | {"HOME": "/tmp"}
    network = variables["TRAINING_JOB_NAME"]
    user = f"{os.getuid()}:{os.getgid()}"
    shared = ["docker", "run", "--rm", "--network", network, "--user", user]
    shared.append("--shm-size=2g")  # NCCL and Gluon's DataLoader fail on Docker's 64 MB
    shared += [f"--env={name}={value}" for name, value in variables.items()]
    if SIMULATED_VARIABLE in os.environ:
        shared.append(f"--env={SIMULATED_VARIABLE}")
    if any(not gpu.simulated for gpu in survey_gpus().gpus):
        shared.append("--gpus=all")
    train = ["mxtrain", "train", "--", *command] if command else ["train"]
    launches = {}
    for host, tree in job.trees.items():
        writable = {Path(): tree.root, **job.result_mounts(host)}
        mounts = [_mount(*pair) for pair in writable.items()]
        mounts += [_mount(*pair, "readonly") for pair in job.channel_mounts(channels).items()]
        names = ["--name", f"{network}-{host}", "--hostname", host, "--network-alias", host]
        launches[host] = ([*shared, *names, *mounts, image, *train], dict(os.environ))
    _docker("network", "create", network, remedy="Try `docker network prune`.")
    try:
        return _run_all(job, launches, show)
    finally:
        containers = [f"{network}-{host}" for host in job.trees]
        for cleanup in (["rm", "--force", *containers], ["network", "rm", network]):
            subprocess.run(["docker", *cleanup], capture_output=True, check=False)


def _job_variables(job: LocalJob, show: LineHandler) -> dict[str, str]:
    return {
        PROGRESS_VARIABLE: "1" if show else "",
        "TRAINING_JOB_NAME": f"mxtrain-{secrets.token_hex(6)}",
        THREADS_VARIABLE: str(max(1, usable_cpus() // len(job.trees))),
    }


def _mount(inside: Path, outside: Path, *flags: str) -> str:
    text = io.StringIO()  # Docker reads --mount as CSV, so a path may hold commas and colons
    fields = ["type=bind", f"source={outside}", f"target={Path('/opt/ml', inside)}", *flags]
    csv.writer(text, lineterminator="").writerow(fields)
    return f"--mount={text.getvalue()}"


def _docker(*arguments: str, remedy: str) -> None:
    done = subprocess.run(["docker", *arguments], capture_output=True, text=True, check=False)
    if done.returncode:
        raise UserError(f"docker {' '.join(arguments)}: {done.stderr.strip()}. {remedy}")


def _relay(stream: IO[bytes], show: Callable[[str], None]) -> None:
    for line in stream:
        show(line.decode(errors="replace"))


def _run_all(
    job: LocalJob, launches: Mapping[str, tuple[list[str], dict[str, str]]], show: LineHandler
) -> int:
    with contextlib.closing(StopSignal()) as stop:
        hosts = {
            host: subprocess.Popen(
                command,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE if show else None,
                stderr=subprocess.STDOUT if show else None,
                start_new_session=True,
                preexec_fn=lambda: die_with_parent(signal.SIGTERM),
            )
            for host, (command, environment) in launches.items()
        }
        relays = [in_background(_relay, each.stdout, show) for each in hosts.values() if show]
        first_failure: tuple[str, int] | None = None
        deadline, asked = float("inf"), False
        while True:
            codes = {host: process.poll() for host, process in hosts.items()}
            failures = [(host, code) for host, code in codes.items() if code]
            if failures and not first_failure:
                first_failure, deadline = failures[0], time.monotonic() + _FAILURE_GRACE_SECONDS
            if None not in codes.values():
                break
            if not asked and (stop.received or time.monotonic() > deadline):
                asked = True
                for process in hosts.values():
                    process.terminate()
            time.sleep(0.02)
    for relay in relays:
        relay.join(timeout=1)
    if not first_failure:
        return 0
    host, code = first_failure
    if not job.paths.failure.exists() and not job.trees[host].failure.exists():
        job.paths.failure.write_text(f"{host} ended with code {code} and gave no reason.\n")
    return code if code > 0 else 1
