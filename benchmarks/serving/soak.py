"""A soak test of the server on loopback, with malformed requests and killed workers.

Run `python -m benchmarks.serving.soak`. By default, 16 clients send 100,000 requests to 2 workers,
a tenth of the requests are malformed, and 10 workers are killed along the way. numpy checks every
answer. Each request has unique values, so a misrouted reply counts as wrong.

It reports the outcomes, the slowest request, the answers to /ping, memory and open files. It fails
on a wrong answer, a failed ping, too many lost requests, or growing memory.
"""

import argparse
import collections
import itertools
import json
import os
import signal
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil

from benchmarks.serving.memory import family, pss_mib
from tests.data.helpers import encoded
from tests.serving.helpers import (
    CSV,
    JSON,
    JSON_LINES,
    NPY,
    Server,
    as_csv,
    as_npy,
    is_running,
    write_dense_model,
)

SHAPE = (3, 8, 8)
CLIENTS = 16
HANG_SECONDS = 10
LONGEST_SECONDS = 900
FLAT = 1.05


def make_request(number):
    """A request's content type, body and samples. The samples are None if it is malformed."""
    random = np.random.default_rng(number)
    batch = random.integers(0, 32, (random.integers(1, 4), *SHAPE), np.uint8)
    kind = random.integers(5)
    if kind == 0:
        batch = batch[:1]
    content_type, write = [
        ("image/png", lambda: encoded(batch[0].transpose(1, 2, 0))),
        (JSON, lambda: json.dumps(batch.tolist()).encode()),
        (JSON_LINES, lambda: "\n".join(map(json.dumps, batch.tolist())).encode()),
        (CSV, lambda: as_csv(batch).encode()),
        (NPY, lambda: as_npy(batch)),
    ][kind]
    if number % 10:
        return content_type, write(), batch
    malformed = [
        (content_type, write()[: random.integers(60)]),
        (content_type, random.bytes(random.integers(1, 2000))),
        (content_type, b"a title\n" + write()),
        ("text/xml", write()),
        (NPY, as_npy(np.array([{}]))),
        (JSON, b"[" * 5000),
        (JSON, b"[[1, 2]]"),
    ]
    return *malformed[random.integers(len(malformed))], None


class Soak:
    def __init__(self, server, reference, requests):
        self._server, self._reference, self._requests = server, reference, requests
        self._numbers = itertools.count()
        self._lock = threading.Lock()
        self._deadline = time.monotonic() + LONGEST_SECONDS
        self.outcomes = collections.Counter()
        self.slowest = 0.0

    def be_client(self):
        connection = self._server.connect()
        connection.timeout = HANG_SECONDS
        while (number := next(self._numbers)) < self._requests:
            assert time.monotonic() < self._deadline
            content_type, body, batch = make_request(number)
            began = time.monotonic()
            connection.request("POST", "/invocations", body, {"Content-Type": content_type})
            response = connection.getresponse()
            outcome = self._judge(batch, response.status, response.read())
            with self._lock:
                self.outcomes[outcome] += 1
                self.slowest = max(self.slowest, time.monotonic() - began)

    def _judge(self, batch, status, body):
        if status == 500 and b"was ended by signal 9" in body:
            return "failed with their worker"
        if batch is None:
            return "refused" if 400 <= status < 500 and b"Traceback" not in body else "WRONG"
        if status != 200:
            return "WRONG"
        scores, expected = np.atleast_2d(json.loads(body)), self._reference(batch)
        is_right = scores.shape == expected.shape and np.allclose(scores, expected, atol=1e-5)
        return "right" if is_right else "WRONG"


def soak(folder, requests, kills):
    """Prints what happened, and returns whether all was well."""
    reference = write_dense_model(folder, SHAPE, prefix="image-classification")
    with (
        Server(folder, workers=2, OMP_NUM_THREADS=1) as server,
        ThreadPoolExecutor(CLIENTS) as pool,
    ):
        run = Soak(server, reference, requests)
        clients = [pool.submit(run.be_client) for _ in range(CLIENTS)]
        front, memory, pings = psutil.Process(server.process.pid), [], collections.Counter()
        for part in range(1, kills + 2):
            while run.outcomes.total() < requests * part // (kills + 1):
                if all(client.done() for client in clients):
                    break
                pings[server.ping()] += 1
                time.sleep(0.05)
            memory.append((pss_mib(family(front.pid)), pss_mib([front]), front.num_fds()))
            if part <= kills:
                # Always the newest, so that a leak in the oldest has the whole run to show up.
                os.kill([*filter(is_running, server.worker_pids)][-1], signal.SIGKILL)
                server.wait_for_log("is ready", count=2 + part)
        for client in clients:
            client.result()
    print(f"{dict(run.outcomes)}; the slowest took {run.slowest:.2f} s; /ping gave {dict(pings)}")
    for title, figures in zip(
        ("MiB, all", "MiB, front", "Open files"), np.transpose(memory), strict=True
    ):
        print(f"{title}, before each kill and at the end: {' '.join(f'{x:.0f}' for x in figures)}")
    lost = run.outcomes["failed with their worker"]
    return (
        run.outcomes.total() == requests
        and not run.outcomes["WRONG"]
        and lost <= kills * CLIENTS
        and set(pings) == {200}
        and memory[-1][0] <= FLAT * memory[1][0]
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.serving.soak", description=__doc__)
    parser.add_argument("--requests", type=int, default=100_000)
    parser.add_argument("--kills", type=int, default=10)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(0 if soak(Path(scratch), options.requests, options.kills) else "FAILED")
