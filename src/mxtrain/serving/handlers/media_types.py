"""Content types, and the choice of a reply's format."""

import functools
import re
from typing import NamedTuple

from mxtrain.job.errors import excerpt
from mxtrain.serving.messages import JSON, HttpError

CSV = "text/csv"
JSON_LINES = "application/jsonlines"
NPY = "application/x-npy"
NPZ = "application/x-npz"
IMAGE = "application/x-image"
OCTET_STREAM = "application/octet-stream"
REPLY_TYPES = (JSON, JSON_LINES, CSV, NPY, NPZ)
CUSTOM_ATTRIBUTES = "x-amzn-sagemaker-custom-attributes"

_SYNONYMS = {
    "": OCTET_STREAM,
    "application/x-www-form-urlencoded": OCTET_STREAM,  # what curl calls any body
    "file-path/raw-bytes": OCTET_STREAM,  # the SDK's DataSerializer
    "application/jsonl": JSON_LINES,
    "application/x-jsonlines": JSON_LINES,
    "application/x-ndjson": JSON_LINES,
    "text/*": CSV,
}
_WILDCARDS = ("*/*", "application/*")
_TOP_K = re.compile(r"(?:^|[;,&\s])top_k\s*=\s*([^;,&\s]*)")


class ReplyFormat(NamedTuple):
    media_type: str | None
    """None if the client accepts any type."""
    top_k: int | None = None


@functools.lru_cache(maxsize=64)
def parse_media_type(header: str) -> tuple[str, dict[str, str]]:
    """The type, in its usual spelling, and its parameters."""
    name, *parameters = (part.strip() for part in header.lower().split(";"))
    pairs = (parameter.partition("=") for parameter in parameters)
    name = IMAGE if name.startswith("image/") else _SYNONYMS.get(name, name)
    return name, {key.strip(): value.strip(' "') for key, _, value in pairs}


@functools.lru_cache(maxsize=64)
def choose_reply_format(accept: str, default: str | None, attributes: str = "") -> ReplyFormat:
    """The first known type in `accept` wins, as on AWS's image."""
    for entry in (accept.strip() or "*/*").split(","):
        name, parameters = parse_media_type(entry)
        if name in _WILDCARDS and default:
            return choose_reply_format(default, None, f"{entry};{attributes}")
        if name in (*REPLY_TYPES, *_WILDCARDS):
            found = _TOP_K.search(attributes)
            top_k = _count(parameters.get("top_k", found and found[1]))
            if top_k and name in (NPY, NPZ):
                raise HttpError(406, f"{name} cannot hold class names. With top_k, accept {JSON}.")
            return ReplyFormat(None if name in _WILDCARDS else name, top_k)
    raise HttpError(
        406, f"Cannot reply as {excerpt(accept)}. Accept one of {', '.join(REPLY_TYPES)}."
    )


def _count(text: str | None) -> int | None:
    if text is not None and not re.fullmatch(r"[1-9][0-9]{0,8}", text):
        raise HttpError(400, f"top_k={excerpt(text)} must be a positive whole number.")
    return int(text) if text else None
