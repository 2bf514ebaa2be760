"""Limits on how often a run of many quick epochs writes its history and its log."""

import time

_ALWAYS_WRITTEN_EPOCHS = 50
_SECONDS_PER_EPOCH = 0.01
_LOG_SECONDS = 10.0


class HistoryThrottle:
    """Spaces out writes of the whole history, which would cost the square of the epochs.

    The longer the history, the longer the pause: 10 s at 1,000 epochs.
    """

    def __init__(self) -> None:
        self._written_at = time.monotonic()

    def allows(self, epochs: int) -> bool:
        now = time.monotonic()
        if epochs > _ALWAYS_WRITTEN_EPOCHS and now - self._written_at < epochs * _SECONDS_PER_EPOCH:
            return False
        self._written_at = now
        return True


class LogThrottle:
    """Lets the `first` entries into the log, and after them one every 10 seconds."""

    def __init__(self, first: float) -> None:
        self._first, self._logged_at = first, time.monotonic()

    def allows(self) -> bool:
        self._first, now = self._first - 1, time.monotonic()
        if self._first < 0 and now - self._logged_at < _LOG_SECONDS:
            return False
        self._logged_at = now
        return True
