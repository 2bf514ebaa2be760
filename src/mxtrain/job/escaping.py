"""Makes users' text safe to put in a log line."""

import re

# The published regexes are not anchored, so they would match in the middle of a line too.
_IN_METRIC_LINES = re.compile(r"(?<=Epoch)\[(?=\d)|(?<=samples)/(?=sec)")


def without_metrics(text: str) -> str:
    """Escape one character of whatever a metric's regex could match."""
    return _IN_METRIC_LINES.sub(lambda found: f"\\x{ord(found[0]):02x}", text)


def escaped(text: str) -> str:
    """Return one line, with no control character and nothing that looks like a metric."""
    if not text.isprintable():
        text = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
    return without_metrics(text)
