"""The process that forks workers: python -m mxtrain.serving.fork_server SOCKET [MODULE...].

It imports the modules once. Workers share that memory, so replacing one takes only as long as
loading the model. Each message on the socket is a worker's number: with a socket attached it starts
that worker, and without one it kills it. Each reply is a number and an exit code.
"""

import contextlib
import gc
import importlib
import os
import select
import signal
import socket
import struct
import sys
import traceback

from mxtrain.runtime.parent import die_with_parent

COMMAND = struct.Struct("<Q")
EXIT_REPORT = struct.Struct("<Qi")


def main() -> None:
    die_with_parent()
    control = socket.socket(fileno=int(sys.argv[1]))
    gc.disable()  # imports make many objects and no garbage
    for module in sys.argv[2:]:
        with contextlib.suppress(Exception):  # the worker hits the same error and reports it
            importlib.import_module(module)
    gc.freeze()  # a collection in a worker would otherwise write to, and so copy, every page
    gc.enable()
    if channel := _fork_on_request(control):
        _be_worker(channel)


def _fork_on_request(control: socket.socket) -> socket.socket | None:
    """Returns the socket in each new worker, or None in the server once the front has exited."""
    woken, wake = socket.socketpair()
    wake.setblocking(False)
    signal.set_wakeup_fd(wake.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    pids: dict[int, int] = {}
    with control, woken, wake:
        while True:
            readable, _, _ = select.select([control, woken], [], [])
            if woken in readable:
                woken.recv(4096)
                _report_exits(pids, control)
                continue
            message, descriptors, _, _ = socket.recv_fds(control, COMMAND.size, 1)
            if not message:
                return None
            (number,) = COMMAND.unpack(message)
            if not descriptors:
                if number in pids:
                    os.kill(pids[number], signal.SIGKILL)
                continue
            try:
                pids[number] = os.fork()
            except OSError:  # a failed fork must not take down the other workers
                control.send(EXIT_REPORT.pack(number, -signal.SIGKILL))
            if pids.get(number) == 0:
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                return socket.socket(fileno=descriptors[0])
            os.close(descriptors[0])


def _report_exits(pids: dict[int, int], control: socket.socket) -> None:
    for number, pid in list(pids.items()):
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            del pids[number]
            with contextlib.suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGKILL)  # whatever a script started
            control.send(EXIT_REPORT.pack(number, os.waitstatus_to_exitcode(status)))


def _be_worker(channel: socket.socket) -> None:
    os.setpgid(0, 0)
    die_with_parent()
    channel.set_inheritable(False)
    try:
        importlib.import_module("mxtrain.serving.worker").work(channel)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)  # MXNet's exit handler can hang on a broken engine


if __name__ == "__main__":
    main()
