"""SIGTERM and Ctrl-C as a flag."""

import signal


class StopSignal:
    """Handles SIGTERM and SIGINT. Create it early, since PID 1 drops signals with no handler."""

    def __init__(self) -> None:
        self.received = False
        numbers = (signal.SIGTERM, signal.SIGINT)
        self._previous = {number: signal.signal(number, self._receive) for number in numbers}

    def close(self) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _receive(self, *_: object) -> None:
        self.received = True
