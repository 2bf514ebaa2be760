"""Clients that stall, idle or send too much, and the ordinary ones beside them."""

import contextlib
import http.client
import re
import resource
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from mxtrain.serving.connections import MAX_HEADER_BYTES
from mxtrain.serving.uploads import MAX_UPLOAD_BYTES
from tests.serving.helpers import Server, write_script
from tests.support.jobs import TIMEOUT, wait_for

ECHO = """
    import time

    def model_fn(model_dir): pass

    def transform_fn(model, body, content_type, accept):
        if body == b"slow":
            time.sleep(0.6)
        return bytes(30 << 20) if body == b"much" else body
"""
POST = b"POST /invocations HTTP/1.1\r\nHost: test\r\n"
MIB = 1 << 20


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_script(tmp_path_factory.mktemp("echo"), ECHO)


@pytest.fixture(scope="module")
def server(model):
    with Server(model) as running:
        yield running


@pytest.fixture
def send():
    """Opens a connection and sends as much as the server takes."""
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(limits[1], 8192), limits[1]))
    with contextlib.ExitStack() as stack:

        def connect(server, *pieces):
            client = socket.create_connection(("127.0.0.1", server.port), TIMEOUT)
            stack.enter_context(client)
            with contextlib.suppress(ConnectionError):
                for piece in pieces:
                    client.sendall(piece)
            return client

        connect.close_all = stack.close
        yield connect
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def request(body, headers=b"", length=None):
    return POST + headers + b"Content-Length: %d\r\n\r\n" % (length or len(body)) + body


def reply_to(client):
    response = http.client.HTTPResponse(client)
    response.begin()
    return response.status, response.read()


def peak_memory(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) << 10


def open_files(server):
    return len(list(Path(f"/proc/{server.process.pid}/fd").iterdir()))


def assert_answers(server):
    assert server.ping() == 200
    assert server.invoke("[1]").json == [1]


@pytest.mark.slow
def test_stalled_uploads_idle_connections_and_huge_headers_starve_nobody(model, send):
    with Server(model, open_files=(1024, 8192)) as server:
        assert_answers(server)
        before, idle = peak_memory(server), []
        for _ in range(10):
            idle += [send(server) for _ in range(200)]
            for _ in range(30):
                send(server, request(b"[1, ", length=6 * MIB))
            assert reply_to(send(server, POST, b"X: ", *[b"x" * MIB] * 200))[0] == 431
            assert_answers(server)
        assert open_files(server) > 2300
        assert server.invoke(bytes(6 * MIB), "image/png").body == bytes(6 * MIB)
        idle[0].sendall(request(b"still here"))
        assert reply_to(idle[0]) == (200, b"still here")
        assert peak_memory(server) - before < 64 * MIB
        send.close_all()  # or the server waits for the uploads before it stops


@pytest.mark.slow
def test_uploads_that_stall_half_way_share_a_fixed_amount_of_memory(server, send):
    before, most_of_it = peak_memory(server), request(bytes(3 * MIB), length=3 * MIB + 1)
    stalled = [send(server, most_of_it) for _ in range(300)]
    assert_answers(server)
    assert server.invoke(bytes(6 * MIB), "image/png").status == 200
    # 900 MiB were sent. An upload is stopped only after a read or two of 256 KiB.
    assert peak_memory(server) - before < MAX_UPLOAD_BYTES + 300 * MIB // 2
    assert reply_to(stalled[0])[0] == 503


@pytest.mark.slow
def test_with_few_files_allowed_the_longest_silent_connection_makes_room(model, send):
    with Server(model, open_files=(256, 256)) as server:
        working = send(server, request(b"slow"))
        assert server.ping() == 200
        idle = [send(server) for _ in range(600)]
        assert_answers(server)
        assert reply_to(working) == (200, b"slow")
        assert idle[0].recv(1) == b""
        idle[-1].sendall(request(b"1"))
        assert reply_to(idle[-1]) == (200, b"1")


def test_headers_are_limited_in_size_and_number_however_they_arrive(server, send):
    def status(*pieces):
        return reply_to(send(server, *pieces))[0]

    assert status(request(bytes(MIB), b"X: %b\r\n" % (b"x" * (MAX_HEADER_BYTES - 200)))) == 200
    assert status(request(b"1", b"X: %b\r\n" % (b"x" * MAX_HEADER_BYTES))) == 431
    assert status(request(b"1", b"X: x\r\n" * 101)) == 431
    assert status(b"GET /" + b"x" * MIB) == 431
    chunked = POST + b"Transfer-Encoding: chunked\r\n\r\n"
    assert status(chunked, b"1\r\n1\r\n" * 20_000, b"0\r\n\r\n") == 200
    assert status(chunked, b"1\r\n1\r\n0\r\nTrailer: ", b"x" * MIB) == 431
    assert status(POST + b"not a header\r\n\r\n") == 400


@pytest.mark.slow
def test_a_request_has_a_deadline_even_if_it_trickles_in(model, send):
    with Server(model, SAGEMAKER_MODEL_SERVER_TIMEOUT=1) as server:
        usual = open_files(server)
        head, body = send(server, POST + b"X: "), send(server, request(b"", length=1000))
        refused = send(server, request(b"", length=1 << 40))
        assert reply_to(refused)[0] == 413

        def all_are_closed():
            for client in (head, body, refused):
                with contextlib.suppress(ConnectionError):
                    client.sendall(b"x")
            time.sleep(0.1)
            return open_files(server) == usual

        wait_for(all_are_closed)
        assert reply_to(head)[0] == reply_to(body)[0] == 408


@pytest.mark.slow
def test_a_reply_may_be_read_slowly_but_not_left_unread(model, send):
    with Server(model, SAGEMAKER_MODEL_SERVER_TIMEOUT=1) as server:
        usual, slow = open_files(server), send(server, request(b"much"))
        assert send(server, request(b"much")).recv(4) == b"HTTP"
        response, length = http.client.HTTPResponse(slow), 0
        response.begin()
        for _ in range(25):
            length += len(response.read(40_000))
            time.sleep(0.1)
        wait_for(lambda: open_files(server) == usual + 1)
        assert length + len(response.read()) == 30 * MIB


@pytest.mark.slow
def test_many_large_uploads_at_once_take_turns(server, send):
    def upload(client):
        client.sendall(request(b"", length=6 * MIB))
        for _ in range(24):
            client.sendall(bytes(MIB // 4))
            time.sleep(0.02)
        return reply_to(client)[0]

    with ThreadPoolExecutor(64) as threads:
        assert set(threads.map(upload, [send(server) for _ in range(64)])) == {200}


def test_a_body_that_is_refused_before_it_is_sent_ends_the_connection(server, send):
    client = send(server, request(b"", b"Expect: 100-continue\r\n", length=1 << 30))
    assert client.makefile("rb").read().startswith(b"HTTP/1.1 413")


@pytest.mark.parametrize("body", [b"quick", pytest.param(b"slow", marks=pytest.mark.slow)])
def test_a_client_that_has_finished_sending_gets_its_reply(server, send, body):
    client = send(server, request(body))
    client.shutdown(socket.SHUT_WR)
    whole = client.makefile("rb").read()
    assert whole.startswith(b"HTTP/1.1 200 OK\r\n") and whole.endswith(b"\r\n\r\n" + body)


def test_an_offer_of_http_2_loses_no_body(server, send):
    offer = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\n"
    client = send(server)
    for body in (b"short", b"long" * MIB):
        client.sendall(request(body, offer))
        assert reply_to(client) == (200, body)
    client.sendall(request(b"<1>", offer) + request(b"<2>", offer))
    client.shutdown(socket.SHUT_WR)
    assert re.findall(rb"<(\d)>", client.makefile("rb").read()) == [b"1", b"2"]
    assert reply_to(send(server, b"CONNECT a:1 HTTP/1.1\r\n\r\n"))[0] == 405


def test_a_few_requests_may_be_pipelined_but_not_thousands(server, send):
    client = send(server, b"".join(request(b"<%d>" % number) for number in range(5)))
    client.shutdown(socket.SHUT_WR)
    assert re.findall(rb"<(\d)>", client.makefile("rb").read()) == [b"0", b"1", b"2", b"3", b"4"]
    with contextlib.suppress(ConnectionResetError):
        assert not send(server, request(b"slow") * 5000).recv(1)
    assert_answers(server)
    assert "Traceback" not in server.log
