"""Counts the operators that ran on PyTorch, and reports those that fell back to the CPU."""

import atexit
import collections
import functools
import logging

log = logging.getLogger("mxtrain.gpu")
translated = 0
fallbacks: collections.Counter[str] = collections.Counter()


def log_start(version: str, reason: str) -> None:
    """Log that PyTorch is in use, whether or not the script has configured logging."""
    log.setLevel(logging.INFO)
    if not log.hasHandlers():
        log.addHandler(handler := logging.StreamHandler())
        handler.setFormatter(logging.Formatter("mxtrain: %(message)s"))
        log.propagate = False
    log.info("mx.gpu() runs on PyTorch %s, because %s", version, reason)
    atexit.register(_log_summary)


@functools.cache
def warn_once(message: str) -> None:
    log.warning("%s", message)


def count_translated(calls: int = 1) -> None:
    global translated
    translated += calls


def count_fallback(name: str, reason: str) -> None:
    if name not in fallbacks:
        log.warning("%s runs in MXNet on the CPU, which is slow: %s.", name, reason)
    fallbacks[name] += 1


def _log_summary() -> None:
    if count := fallbacks.total():
        calls = ", ".join(f"{name} ({each:,})" for name, each in fallbacks.most_common())
        log.warning(
            "%s calls on a GPU ran on the CPU: %s", f"{count:,} of {count + translated:,}", calls
        )
