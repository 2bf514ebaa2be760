"""Keeps a script's secrets out of the failure file, which SageMaker shows to anyone who asks."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from mxtrain.job.encodings import decode_for_script

MASK = "***"
_SECRET_NAME = re.compile(r"(?i)key|token|secret|passw|pwd|credential|auth|dsn|connection")
_SHORTEST_SECRET = 4


class Secrets:
    def __init__(self, hyperparameters: Mapping[str, Any], arguments: Sequence[str]) -> None:
        given = [(n, str(v)) for n, v in decode_for_script(hyperparameters).items()]
        for word, following in zip(arguments, [*arguments[1:], ""], strict=False):
            if word.startswith("-"):
                name, _, value = word.lstrip("-").partition("=")
                given.append((name, value or following))
        # Longest first, since one value may contain another.
        self._given = sorted((each for each in given if each[1]), key=lambda each: -len(each[1]))

    def masked(self, text: str) -> str:
        """Hide the values whose names suggest a secret, and those that argparse rejects."""
        for name, value in self._given:
            if (
                _SECRET_NAME.search(name)
                and len(value) >= _SHORTEST_SECRET
                and not value.isdecimal()
            ):
                text = text.replace(value, MASK).replace(repr(value)[1:-1], MASK)
            rejected = rf"(unrecognized arguments:.*-{re.escape(name)}[ =]){re.escape(value)}(?!\S)"
            text = re.sub(rejected, rf"\1{MASK}", text)
        return text
