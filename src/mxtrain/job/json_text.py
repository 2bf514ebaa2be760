"""Parses the JSON that samples come in."""

import json
from typing import Any

import jiter


class NotJson(ValueError):
    """Text is not valid JSON. The message is the reason, to follow "is not JSON: "."""

    @property
    def has_several_values(self) -> bool:
        """Whether a whole value is followed by more, as in JSON Lines."""
        return str(self).startswith("trailing characters")


def parse_json(text: str) -> Any:
    # jiter reads floats six times faster. But it rejects half of an escaped emoji, which JavaScript
    # leaves when it truncates a string. Text that may contain one is only validated by jiter.
    checked = text.replace("\\ud", "\\u0").replace("\\uD", "\\u0") if "\\" in text else text
    try:
        value = jiter.from_json(checked.encode())
    except ValueError as error:
        is_deep = "recursion" in str(error)
        raise NotJson("it is nested too deeply" if is_deep else str(error)) from None
    return value if checked == text else json.loads(text)
