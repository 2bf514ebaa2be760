"""CUDA graphs and torch.compile."""

import contextlib
import gc
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from mxtrain.job.errors import JobError, RestartNeeded, first_line

Capturable = Callable[[], Iterator[list[Tensor]]]
"""Work that uses the same tensors every time, and never reads a value back from the device.

It yields between its parts, and each part becomes a separate CUDA graph.
"""
Forward = Callable[[Sequence[Tensor]], list[Tensor]]

GRAPHS_VARIABLE = "MXTRAIN_CUDA_GRAPHS"
"""0 turns CUDA graphs off. The supervisor sets it when it restarts after a failed capture."""
SHARE_SAVED_BY_COMPILING = 0.25
_WARM_UPS = _TIMED_PASSES = 3
# Every device, stage and segment recompiles the same function, and the default limit is 8.
_MOST_COMPILATIONS = 256


class CompileFailed(JobError):
    """torch.compile failed. Training can continue without it."""


def seconds_to_compile(operators: int) -> float:
    """An unmeasured estimate, which gives ResNet-50's 175 operators about a minute."""
    return 15 + 0.28 * operators


@contextlib.contextmanager
def restoring(changed: Sequence[Tensor]) -> Iterator[None]:
    """Restore the tensors on exit, so that trial runs do not affect training."""
    saved = [tensor.clone() for tensor in changed]
    try:
        yield
    finally:
        for tensor, before in zip(changed, saved, strict=True):
            tensor.copy_(before)


def wait_for(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def seconds_of(device: torch.device, work: Capturable) -> float:
    list(work())
    wait_for(device)
    start = time.perf_counter()
    for _ in range(_TIMED_PASSES):
        list(work())
    wait_for(device)
    return (time.perf_counter() - start) / _TIMED_PASSES


def compiled(
    functions: Sequence[Forward], attempt: Callable[[list[Forward]], object], **options: Any
) -> list[Forward]:
    """Compile `functions` with Inductor's `options`. `attempt` must call them to trigger it."""
    try:
        faster = [
            torch.compile(each, fullgraph=True, dynamic=False, options=options or None)
            for each in functions
        ]
        with torch._dynamo.config.patch(cache_size_limit=_MOST_COMPILATIONS):
            attempt(faster)
    except Exception as error:  # the tracer, C compiler and Triton share no base class
        raise CompileFailed(
            f"torch.compile failed, so training is slower: {first_line(error)}"
        ) from None
    return faster


def captured(device: torch.device, work: Capturable) -> Capturable:
    stream, graphs = torch.cuda.Stream(device), []
    # The parts pass tensors to each other, so they share a memory pool. In the default error mode,
    # NCCL's watchdog thread would break the capture.
    options = {"pool": torch.cuda.graph_pool_handle(), "capture_error_mode": "thread_local"}
    wait_for(device)
    with torch.cuda.stream(stream), _without_garbage_collection():
        for _ in range(_WARM_UPS):  # cuDNN picks its kernels, and libraries allocate
            count = len(list(work()))
        parts = work()
        try:
            for _ in range(count):
                with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream, **options):
                    graphs.append((graph, next(parts)))
        except RuntimeError as error:
            # PyTorch's allocator and random generator now believe that a capture is still running.
            raise RestartNeeded(
                f"No CUDA graph could be captured ({first_line(error)}), and PyTorch cannot "
                f"continue in this process. A new process with {GRAPHS_VARIABLE}=0 in its "
                "environment can run without CUDA graphs, a little more slowly.",
                {GRAPHS_VARIABLE: "0"},
            ) from None
    wait_for(device)

    def replay() -> Iterator[list[Tensor]]:
        for graph, results in graphs:
            graph.replay()
            yield results

    return replay


@contextlib.contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Pause garbage collection: freeing an older graph would break the capture."""
    was_on = gc.isenabled()
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
