"""One model's workers and their request queue."""

import asyncio
import collections
import dataclasses
import functools
import math
import signal
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from mxtrain.job.logs import log
from mxtrain.serving.config import ServerConfig
from mxtrain.serving.messages import (
    HttpError,
    Reply,
    Request,
    WorkerSpec,
    frame,
    frame_all,
    with_bodies,
)
from mxtrain.serving.model_files import FirstVersion
from mxtrain.serving.processes import ForkServer, WorkerProcess, describe_exit

# Queued requests share a forward pass if it would finish within this time. No request ever waits
# for a batch to fill. Batching a large model helps on a GPU, but not on a CPU.
_CPU_BATCH_SECONDS = 0.02
_GPU_BATCH_SECONDS = 0.2
_LARGEST_BATCHED_BODY = 512 << 10
MAX_QUEUED_BYTES = 512 << 20
_WATCH_SECONDS = 0.25
_LONGEST_RETRY_SECONDS = 30


@dataclass(eq=False, slots=True)
class _Pending:
    request: Request
    reply: asyncio.Future[Reply]
    queued_at: float


@dataclass(eq=False)
class _Worker:
    process: WorkerProcess
    name: str
    can_batch: bool
    batch: list[_Pending] = field(default_factory=list)
    sent_at: float = 0.0


class Pool:
    def __init__(
        self,
        specs: Sequence[WorkerSpec],
        fork_server: ForkServer,
        config: ServerConfig,
        first_version: FirstVersion,
    ) -> None:
        self._first_version = first_version
        self._specs, self._fork_server, self._config = specs, fork_server, config
        self._loop = asyncio.get_running_loop()
        self._queue: collections.deque[_Pending] = collections.deque()
        self._workers: set[_Worker] = set()
        self._idle: list[_Worker] = []
        self._tasks: list[asyncio.Task[None]] = []
        self.largest_body: int | None = None
        """The largest body whose reply is sure to be within the size limit, if known."""
        self._is_dispatch_due = False
        self._outage: str | None = None
        """The error to return immediately while there are no workers, instead of queueing."""
        self._batch_seconds = _CPU_BATCH_SECONDS if specs[0].gpu is None else _GPU_BATCH_SECONDS
        self._seconds_per_request = 2 * self._batch_seconds

    @property
    def is_healthy(self) -> bool:
        return bool(self._workers)

    async def start(self) -> None:
        """Raises HttpError unless every worker loads the model."""
        started = [self._loop.create_future() for _ in self._specs]
        self._tasks = [*map(asyncio.create_task, map(self._keep_running, self._specs, started))]
        self._tasks.append(asyncio.create_task(self._enforce_timeout()))
        await asyncio.gather(*started)

    async def close(self, reason: str) -> None:
        """Fails all pending requests, and returns once the workers' memory is freed."""
        self._outage = reason
        for worker in list(self._workers):
            self._retire(worker, Reply.of_error(503, reason))
        for task in self._tasks:
            task.cancel()
        self._fail_queue(Reply.of_error(503, reason))
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def invoke(
        self, request: Request, wait_for_disconnect: Callable[[], Awaitable[object]]
    ) -> Reply:
        if len(self._queue) >= self._config.max_queue + len(self._idle):
            raise HttpError(
                503,
                f"The queue is full ({self._config.max_queue} requests). Try again later, add "
                "instances, or raise MXTRAIN_MAX_QUEUE.",
            )
        if len(request.body) > _LARGEST_BATCHED_BODY:
            waiting = sum(len(each.request.body) for each in self._queue)
            if waiting >= max(MAX_QUEUED_BYTES, 4 * self._config.max_body_bytes):
                raise HttpError(503, "The queue is full of large requests. Try again later.")
        if self._outage and not self._workers:
            raise HttpError(503, self._outage)
        pending = _Pending(request, self._loop.create_future(), time.monotonic())
        self._queue.append(pending)
        if self._idle and not self._is_dispatch_due:
            # Dispatch after the loop's other ready requests, so that they share a batch.
            self._is_dispatch_due = True
            self._loop.call_soon(self._dispatch)
        # Watching for a disconnect costs a task, which is not worth it for a short wait.
        if len(self._queue) * self._seconds_per_request < self._batch_seconds:
            return await pending.reply
        watching = asyncio.create_task(self._drop_after(wait_for_disconnect, pending))
        try:
            return await pending.reply
        finally:
            watching.cancel()

    async def _drop_after(self, wait: Callable[[], Awaitable[object]], pending: _Pending) -> None:
        """Drops a queued request if its client disconnects, to spare an overloaded server."""
        await wait()
        if pending in self._queue:
            self._queue.remove(pending)
            _answer(pending, Reply.of_error(400, "The client went away."))

    def _dispatch(self) -> None:
        self._is_dispatch_due = False
        while self._queue and self._idle:
            share = math.ceil(len(self._queue) / len(self._idle))
            worker = self._idle.pop()  # the last to finish, whose caches are warm
            worker.batch = self._take(share if worker.can_batch else 1)
            worker.sent_at = time.monotonic()
            worker.process.send(frame_all([pending.request for pending in worker.batch]))

    def _take(self, most: int) -> list[_Pending]:
        in_time = int(self._batch_seconds / self._seconds_per_request)
        most = min(most, in_time, self._config.handler.max_batch)
        batch = [self._queue.popleft()]
        if len(batch[0].request.body) <= _LARGEST_BATCHED_BODY:
            while len(batch) < most and len(self._queue[0].request.body) <= _LARGEST_BATCHED_BODY:
                batch.append(self._queue.popleft())
        return batch

    def _on_replies(self, worker: _Worker, fields: list[list[Any]], bodies: bytes) -> None:
        if worker not in self._workers:
            return
        batch, worker.batch = worker.batch, []
        # Capped, so that one huge request does not stop batching for long.
        seconds = min((time.monotonic() - worker.sent_at) / len(batch), 2 * self._batch_seconds)
        self._seconds_per_request += 0.2 * (seconds - self._seconds_per_request)
        self._idle.append(worker)
        self._dispatch()
        for pending, reply in zip(batch, with_bodies(fields, bodies), strict=True):
            _answer(pending, Reply(*reply))

    async def _keep_running(self, spec: WorkerSpec, started: asyncio.Future[None]) -> None:
        """Runs a worker, and replaces it whenever it exits."""
        failures = 0
        while True:
            try:
                if started.done():
                    spec = await asyncio.to_thread(self._first_version.spec_for_replacement, spec)
                await self._run_worker(spec, started)
                failures = 0
            except (HttpError, OSError) as error:
                if not started.done():
                    started.set_exception(error)
                    return
                failures += 1
                delay = min(2 ** (failures - 1), _LONGEST_RETRY_SECONDS)
                log.error("%s cannot be replaced; retrying in %d s. %s", spec.name, delay, error)
                self._outage = f"No worker is available. {error}"
                if not self._workers:
                    self._fail_queue(Reply.of_error(503, self._outage))
                await asyncio.sleep(delay)

    async def _run_worker(self, spec: WorkerSpec, started: asyncio.Future[None]) -> None:
        process = await self._fork_server.fork()
        try:
            loaded = await self._load(process, spec)
            worker = _Worker(process, f"{spec.name} (pid {loaded['pid']})", loaded["can_batch"])
            log.info("%s is ready: %s", worker.name, loaded["summary"])
            self.largest_body = loaded["largest_body"]
            process.on_frame = functools.partial(self._on_replies, worker)
            process.on_disconnect = functools.partial(self._stop_using, worker)
            self._workers.add(worker)
            self._idle.append(worker)
            self._outage = None
            self._dispatch()
            if not started.done():
                started.set_result(None)
            cause = describe_exit(await asyncio.shield(process.exit_code))
            log.error("%s %s. Starting another.", worker.name, cause)
            self._retire(worker, Reply.of_error(500, f"The worker {cause}. Try again."))
        finally:
            process.disconnect()
            await asyncio.shield(process.exit_code)

    async def _load(self, process: WorkerProcess, spec: WorkerSpec) -> dict[str, Any]:
        loaded: asyncio.Future[dict[str, Any]] = self._loop.create_future()
        process.on_frame = lambda value, _: loaded.set_result(value)
        process.send(frame(dataclasses.asdict(spec)))
        either: list[asyncio.Future[Any]] = [loaded, process.exit_code]
        timeout = self._config.startup_timeout
        await asyncio.wait(either, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        if loaded.done():
            if "error" in loaded.result():
                raise HttpError(loaded.result()["status"], loaded.result()["error"])
            return loaded.result()
        if process.exit_code.done():
            code = process.exit_code.result()
            status = 507 if code == -signal.SIGKILL else 500
            raise HttpError(status, f"The worker {describe_exit(code)} while loading the model.")
        raise HttpError(
            500, f"The model did not load in {timeout} s. Raise SAGEMAKER_STARTUP_TIMEOUT."
        )

    async def _enforce_timeout(self) -> None:
        timeout = self._config.timeout
        late = Reply.of_error(503, f"No worker was free for {timeout} s. Try again later.")
        hung = f"The prediction took over {timeout} s (SAGEMAKER_MODEL_SERVER_TIMEOUT)."
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            overdue = time.monotonic() - timeout
            for worker in [each for each in self._workers if each.batch and each.sent_at < overdue]:
                log.error("Killing %s. %s", worker.name, hung)
                self._retire(worker, Reply.of_error(504, hung))
                worker.process.kill()
            while self._queue and self._queue[0].queued_at < overdue:
                _answer(self._queue.popleft(), late)

    def _stop_using(self, worker: _Worker) -> None:
        self._workers.discard(worker)
        if worker in self._idle:
            self._idle.remove(worker)

    def _retire(self, worker: _Worker, reply: Reply) -> None:
        self._stop_using(worker)
        while worker.batch:
            _answer(worker.batch.pop(), reply)

    def _fail_queue(self, reply: Reply) -> None:
        while self._queue:
            _answer(self._queue.popleft(), reply)


def _answer(pending: _Pending, reply: Reply) -> None:
    if not pending.reply.done():
        pending.reply.set_result(reply)
