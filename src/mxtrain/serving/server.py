"""Runs the front: it listens, loads the model, and drains when it is told to stop."""

import asyncio
import functools
import signal
import socket
import time
from types import FrameType
from typing import Any

import uvicorn
import uvloop

from mxtrain.job.errors import JobError, UserError
from mxtrain.job.logs import log
from mxtrain.serving.app import App
from mxtrain.serving.config import ServerConfig
from mxtrain.serving.connections import IDLE_SECONDS, Connection, Connections
from mxtrain.serving.messages import HttpError
from mxtrain.serving.models import ONLY_MODEL, Models

# SageMaker sends SIGKILL 30 s after SIGTERM.
DRAIN_SECONDS = 25
_BACKLOG = 2048


def serve(config: ServerConfig) -> None:
    with _listen(config.host, config.port) as listener:
        uvloop.run(_serve(listener, config))


async def _serve(listener: socket.socket, config: ServerConfig) -> None:
    models, connections = Models(config), Connections(config)
    server = _Server(App(models, config), models, connections)
    host, port = listener.getsockname()[:2]
    address = f"http://{f'[{host}]' if ':' in host else host}:{port}"
    log.info("Listening on %s", address)
    loading = asyncio.create_task(_load(models, config, server))
    watching = asyncio.create_task(connections.enforce_deadlines())
    try:
        await server.serve([listener])
    finally:
        watching.cancel()
        loading.cancel()
        await asyncio.wait([loading])
        await models.close()
    if not loading.cancelled():
        loading.result()
    log.info("Stopped")


async def _load(models: Models, config: ServerConfig, server: uvicorn.Server) -> None:
    if config.model is None:
        log.info("Ready for POST /models")
        return
    began = time.monotonic()
    try:
        await models.load(ONLY_MODEL, str(config.model))
    except HttpError as error:
        raise JobError(str(error)) from None
    finally:
        server.should_exit = server.should_exit or not models.loaded
    log.info("Ready for POST /invocations after %.1f s", time.monotonic() - began)


class _Server(uvicorn.Server):
    def __init__(self, app: App, models: Models, connections: Connections) -> None:
        protocol: Any = functools.partial(Connection, connections)
        super().__init__(
            uvicorn.Config(
                app,
                http=protocol,
                ws="none",
                lifespan="off",
                log_config=None,
                access_log=False,
                proxy_headers=False,
                server_header=False,
                backlog=_BACKLOG,
                timeout_keep_alive=IDLE_SECONDS,
                timeout_graceful_shutdown=DRAIN_SECONDS + 2,
            )
        )
        self._models, self._connections = models, connections

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Unlike uvicorn's version, this does not re-raise the signal, so a drain exits with 0."""
        self.force_exit, self.should_exit = self.should_exit and sig == signal.SIGINT, True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        if self._models.loaded:
            log.info("Stopping; requests in progress have %d s to finish", DRAIN_SECONDS)
        draining = asyncio.create_task(super().shutdown(sockets))
        await asyncio.wait([draining], timeout=DRAIN_SECONDS)
        self._connections.drop_all(HttpError(503, "The server is stopping. Try again."))
        await self._models.unload_all()  # what is still unanswered gets a 503
        await draining


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except (OSError, OverflowError) as error:
        raise UserError(
            f"Cannot listen on {host}, port {port}: {error}. Choose another --host or --port."
        ) from None
