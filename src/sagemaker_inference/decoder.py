"""Turns a request's body into a numpy array."""

import io
import json
import zipfile
from collections.abc import Callable
from typing import Any

import numpy as np

from sagemaker_inference import content_types, errors


class MalformedBodyError(errors.GenericInferenceToolkitError, ValueError):
    """Produces a 400 reply, and is still a ValueError, which scripts may catch."""


def decode(obj: Any, content_type: str) -> Any:
    if content_type not in _DECODERS:
        raise errors.UnsupportedFormatError(content_type)
    try:
        return _DECODERS[content_type](obj)
    except (ValueError, EOFError, RecursionError, zipfile.BadZipFile) as error:
        raise MalformedBodyError(400, f"The body is not valid {content_type}: {error}") from None


# Scripts call these too, despite their underscores.


def _json_to_numpy(string_like: str, dtype: Any = None) -> Any:
    return np.array(json.loads(string_like), dtype)


def _csv_to_numpy(string_like: str, dtype: Any = None) -> Any:
    return np.genfromtxt(io.StringIO(string_like), dtype, delimiter=",", encoding="utf-8")


def _npy_to_numpy(npy_array: bytes) -> Any:
    """Rejects pickles, which would let any client run code here."""
    return np.load(io.BytesIO(npy_array), allow_pickle=False)


def _npz_to_sparse(npz_bytes: bytes) -> Any:
    import scipy.sparse

    return scipy.sparse.load_npz(io.BytesIO(npz_bytes))


_DECODERS: dict[str, Callable[[Any], Any]] = {
    content_types.JSON: _json_to_numpy,
    content_types.CSV: _csv_to_numpy,
    content_types.NPY: _npy_to_numpy,
    content_types.NPZ: _npz_to_sparse,
}
