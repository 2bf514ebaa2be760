"""Measures how quickly a 2-host job ends after a fault, and whether it survives repeated faults.

Run `python -m benchmarks.faults TRIAL`. Timeouts are at their defaults. `silence` and `ranks` need
Docker and the project's images.

`crashes` kills each worker, server, scheduler and supervisor in turn, and times how long the last
host takes to exit. `silence` times the same for a frozen and for a disconnected mxtrain:cpu
container. `ranks` times it for 2 by 2 Horovod ranks in containers, when one rank raises, exits,
leaves early, crashes or is killed, or a host gets SIGTERM.

`soak` kills 30 random processes of a job with `max_restarts`, and checks that its weights equal an
undisturbed run's bit for bit. `race` starts 200 fresh jobs, and counts those whose first step
differs from a single host's. `--count` changes either number.
"""

import argparse
import os
import random
import signal
import tempfile
import time
from pathlib import Path

import numpy as np

from tests.support.containers import Containers, HorovodJob, docker
from tests.support.data import write_blobs
from tests.support.jobs import Cluster, assert_identical, local, weights_of

ENDLESS = {"network": "mlp", "epochs": 10**6, "checkpoint_epochs": 0}
TRAINING = "Epoch[1] Train-accuracy"
VICTIMS = [
    *((host, role) for host in ("algo-1", "algo-2") for role in ("worker", "server")),
    ("algo-1", "scheduler"),
]
RANK_ACTS = [
    "raise",
    "exit with an error",
    "leave early",
    "leave without shutdown",
    "segfault",
    "be killed",
]


def crashes(folder, data, _):
    for host, role in [*VICTIMS, ("algo-1", "supervisor"), ("algo-2", "supervisor")]:
        with Cluster(folder / f"{host}-{role}", {"train": data}, **ENDLESS).start() as cluster:
            children = cluster.wait_for_log(TRAINING).children(host)
            start = time.monotonic()
            os.kill(children.get(role, cluster.processes[host].pid), signal.SIGKILL)
            codes = cluster.wait()
            print(f"{host}'s {role} killed: {time.monotonic() - start:.2f} s, exit codes {codes}")


def silence(folder, data, _):
    for fault in ("freeze", "partition"):
        (folder / fault).mkdir()
        with Containers(folder / fault, data, **ENDLESS).start() as job:
            job.wait_for_log(TRAINING)
            start = time.monotonic()
            if fault == "freeze":
                docker("pause", job.names["algo-2"])
                codes = job.wait("algo-1")
            else:
                job.cut_off("algo-2")
                codes = job.wait()
            print(f"{fault}: {time.monotonic() - start:.1f} s, exit codes {codes}")


def ranks(folder, data, _):
    for number, act in enumerate([*RANK_ACTS, "SIGTERM"]):
        with HorovodJob(folder / str(number), data) as job:
            job.train()
            start = time.monotonic()
            if act == "SIGTERM":
                docker("kill", "--signal=TERM", job.names["algo-2"])
            else:
                job.order(act)
            codes, seconds = job.wait(), time.monotonic() - start
            cause = job.failure("algo-1").splitlines()[0][:90]
            print(f"{act}: {seconds:.1f} s, exit codes {codes}, {cause}", flush=True)


def soak(folder, data, count):
    count, chance = count or 30, random.Random(0)
    recipe = {"network": "cnn", "optimizer": "adam", "dropout": 0.3, "random_crop": True}
    recipe |= {"batch_size": 8, "epochs": 6 * count, "checkpoint_seconds": 0.05}
    local(folder / "calm", {"train": data}, hosts=2, **recipe)
    with Cluster(
        folder / "stormy", {"train": data}, max_restarts=count, **recipe
    ).start() as cluster:
        doomed = set()
        for kill in range(1, count + 1):
            if chance.random() < 0.8:  # the rest land while the processes start
                cluster.wait_for_log("Saved", count=cluster.log().count("Saved") + 1)
            time.sleep(0.1 + chance.random() * 0.3)
            host, role = chance.choice(VICTIMS)
            # The last attempt's processes may still be dying.
            while (victim := cluster.children(host).get(role)) in {None, *doomed}:
                time.sleep(0.02)
            doomed |= {pid for each in cluster.trees for pid in cluster.children(each).values()}
            os.kill(victim, signal.SIGKILL)
            cluster.wait_for_log(f"Restart {kill} of")
        assert cluster.wait() == [0, 0], cluster.log()
    assert_identical(weights_of(folder / "stormy"), weights_of(folder / "calm"))
    print(f"{count} kills and restarts; the weights equal the undisturbed run's, bit for bit")


def race(folder, data, count):
    count, recipe = count or 200, {"network": "mlp", "epochs": 1, "global_batch_size": 101}
    local(folder / "alone", {"train": data}, **recipe)
    expected, corrupt = weights_of(folder / "alone"), 0
    for start in range(count):
        local(folder / str(start), {"train": data}, hosts=2, **recipe)
        weights = weights_of(folder / str(start))
        corrupt += any(np.abs(weights[name] - expected[name]).max() > 1e-6 for name in expected)
    print(f"{corrupt} of {count} first steps on 2 hosts differ from one host's")


def main():
    trials = {trial.__name__: trial for trial in (crashes, silence, ranks, soak, race)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trial", choices=trials)
    parser.add_argument("--count", type=int, help="the number of kills or starts")
    options = parser.parse_args()
    os.environ["MXTRAIN_CPUS"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        trials[options.trial](Path(folder), write_blobs(Path(folder, "data")), options.count)


if __name__ == "__main__":
    main()
