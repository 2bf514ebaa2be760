"""Workers crash and hang, queues fill and signals arrive, and every request still gets a reply."""

import os
import re
import signal
import socket
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import pytest

from tests.serving.helpers import Server, is_running, write_script
from tests.support.jobs import wait_for

SABOTEUR = """
    import os, pathlib, subprocess, time

    def model_fn(model_dir):
        folder = pathlib.Path(model_dir)
        while (folder / ".slow").exists():
            time.sleep(0.02)
        if (folder / "broken").exists():
            raise OSError("the weights are gone")
        return folder

    def transform_fn(folder, body, content_type, accept):
        if body == "crash":
            os.abort()
        if body == "spawn":
            return str(subprocess.Popen(["sleep", "600"]).pid)
        if body == "wait":
            print("waiting")
            while not (folder / "go").exists():
                time.sleep(0.02)
        if body == "mark":
            (folder / "marked").touch()
        return body
"""


@pytest.fixture
def model(tmp_path):
    return write_script(tmp_path, SABOTEUR)


@pytest.fixture
def clients():
    with ThreadPoolExecutor(8) as pool:
        yield pool


def test_a_crash_fails_only_its_own_request(model, clients):
    with Server(model, workers=2) as server:
        other = clients.submit(server.invoke, "wait")
        server.wait_for_log("waiting")
        child = server.invoke("spawn").json
        assert "signal 6 (Aborted)" in server.invoke("crash").refusal(500)
        assert server.invoke("1").json == 1  # it waits for the new worker
        (model / "go").touch()
        assert other.result().body == b"wait"
        assert len(server.worker_pids) == 3
        assert not is_running(child)


@pytest.mark.slow
def test_a_hung_worker_is_replaced(model):
    with Server(model, SAGEMAKER_MODEL_SERVER_TIMEOUT=1) as server:
        assert "over 1 s (SAGEMAKER_MODEL_SERVER_TIMEOUT)" in server.invoke("wait").refusal(504)
        server.wait_for_log("is ready", count=2)
        assert server.invoke("1").json == 1
        assert not is_running(server.worker_pids[0])

        with socket.create_connection(("127.0.0.1", server.port)) as stalled:
            stalled.sendall(b"POST /invocations HTTP/1.1\r\nContent-Length: 9\r\n\r\n[1")
            assert stalled.recv(100).startswith(b"HTTP/1.1 408")

        (model / ".slow").touch()
        server.invoke("crash").refusal(500)
        assert "No worker was free for 1 s" in server.invoke("1").refusal(503)


@pytest.mark.slow
def test_ping_answers_while_the_queue_is_full(model, clients):
    with Server(model, MXTRAIN_MAX_QUEUE=3) as server:
        busy = clients.submit(server.invoke, "wait")
        server.wait_for_log("waiting")
        queued = [clients.submit(server.invoke, "1") for _ in range(4)]
        assert "queue is full (3 requests)" in next(as_completed(queued)).result().refusal(503)
        assert server.ping() == 200
        (model / "go").touch()
        assert sorted(each.result().status for each in [busy, *queued]) == [200] * 4 + [503]


@pytest.mark.slow
def test_a_request_whose_client_has_gone_is_not_run(model, clients):
    with Server(model, SAGEMAKER_CONTAINER_LOG_LEVEL=10) as server:
        clients.submit(server.invoke, "wait")
        impatient = server.wait_for_log("waiting").connect()
        impatient.request("POST", "/invocations", "mark", {"Content-Type": "text/csv"})
        server.ping()  # by now the front has queued the request before it
        impatient.close()
        server.wait_for_log("The client went away.")
        (model / "go").touch()
        assert server.invoke("1").json == 1
        assert not (model / "marked").exists()


@pytest.mark.slow
def test_ping_is_unhealthy_while_no_worker_can_predict(model):
    (model / ".slow").touch()
    server = Server(model).wait_until_listening()
    try:
        assert server.ping() == 503
        assert "not loaded yet" in server.invoke("1").refusal(503)
    finally:
        (model / ".slow").unlink()
    with server:
        assert server.ping() == 200
        (model / "broken").touch()
        os.kill(server.worker_pids[0], signal.SIGKILL)
        server.wait_for_log("cannot be replaced")
        assert server.ping() == 503
        assert "the weights are gone" in server.invoke("1").refusal(503)
        (model / "broken").unlink()
        wait_for(lambda: server.ping() == 200)
        assert server.invoke("1").json == 1


@pytest.mark.slow
def test_the_fork_server_is_replaced_and_nothing_outlives_the_front(model):
    def parent(pid):
        return int(re.search(r"PPid:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1])

    with Server(model) as server:
        os.kill(parent(server.worker_pids[0]), signal.SIGKILL)
        server.wait_for_log("is ready", count=2)
        assert server.invoke("1").json == 1
        family = [*server.worker_pids, parent(server.worker_pids[1])]
        server.process.kill()
        wait_for(lambda: not any(map(is_running, family)))


@pytest.mark.slow
def test_sigterm_lets_accepted_requests_finish(model, clients):
    with Server(model) as server:
        running = clients.submit(server.invoke, "wait")
        server.wait_for_log("waiting")
        queued = server.connect()
        queued.request("POST", "/invocations", "2", {"Content-Type": "text/csv"})
        assert server.ping() == 200  # by now the front has read the request before it
        server.process.terminate()
        server.wait_for_log("Stopping")
        (model / "go").touch()
        assert (running.result().body, queued.getresponse().read()) == (b"wait", b"2")
        assert server.process.wait() == 0
        assert not is_running(server.worker_pids[0])


@pytest.mark.slow
def test_a_drain_ends_before_sagemakers_sigkill(model, clients):
    with Server(model) as server:
        stuck = clients.submit(server.invoke, "wait")
        stalled = server.wait_for_log("waiting").connect()
        stalled.request("POST", "/invocations", "[1", {"Content-Length": "9"})
        server.ping()
        server.process.terminate()
        assert server.process.wait(30) == 0
        assert stalled.getresponse().status == 503 and "Traceback" not in server.log
        stuck.result().refusal(503)


@pytest.mark.slow
def test_sigterm_ends_a_slow_start(model):
    (model / ".slow").touch()
    server = Server(model).wait_until_listening()
    server.ping()
    server.__exit__()
    assert server.process.returncode == 0, server.log


@pytest.mark.slow
def test_a_start_that_cannot_succeed_ends_with_the_cause(model, tmp_path):
    assert "does not exist" in Server(tmp_path / "nowhere").failure()
    assert "MXTRAIN_MAX_QUEUE='many' must be" in Server(model, MXTRAIN_MAX_QUEUE="many").failure()
    (model / "broken").touch()
    assert "OSError: the weights are gone" in Server(model, workers=2).failure()
    (model / ".slow").touch()
    assert "did not load in 1 s" in Server(model, SAGEMAKER_STARTUP_TIMEOUT=1).failure()
