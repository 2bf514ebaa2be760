"""Parses an operator's attributes, which MXNet stores as strings."""

import re
from collections.abc import Collection, Mapping

import torch

from mxtrain.job.errors import UserError

DTYPES = {
    name: getattr(torch, name)
    for name in ("float32", "float64", "float16", "uint8", "int8", "int32", "int64", "bool")
}
"""The types that MXNet and PyTorch share, by numpy's names."""

# These select among MXNet's own kernels, are meant for the optimizer, or repeat the shapes.
_NOT_ARITHMETIC = {
    *("workspace", "cudnn_tune", "cudnn_off", "mkldnn_off", "ctx", "ctx_group", "lr_mult"),
    *("wd_mult", "force_mirroring", "mirror_stage", "num_args", "num_arrays", "num_filter"),
    *("num_hidden", "no_bias", "input_dim", "output_dim"),
}


class Untranslatable(UserError):
    """An operator has no PyTorch translation. The argument, if any, is the attribute at fault."""


class Attributes:
    """An operator's attributes. Tracks which were read, so that none is silently ignored."""

    def __init__(self, values: Mapping[str, str], *, training: bool) -> None:
        self.training = training
        self._given = values
        self._values = {name: text for name, text in values.items() if text != "None"}
        self._unread = {name for name in self._values if not name.startswith("__")}

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def is_none(self, name: str) -> bool:
        """Whether the attribute is explicitly None, which for some operators is not the default."""
        return self._given.get(name) == "None"

    def text(self, name: str, default: str = "") -> str:
        self._unread.discard(name)
        return self._values.get(name, default)

    def ignore(self, *names: str) -> None:
        self._unread.difference_update(names)

    def choice(self, name: str, known: Collection[str], default: str = "") -> str:
        if (value := self.text(name, default)) not in known:
            raise Untranslatable(f"{name}={value}")
        return value

    def flag(self, name: str, default: bool = False) -> bool:
        return self.text(name, str(default)).lower() in ("true", "1")

    def must_be_off(self, *names: str) -> None:
        for name in filter(self.flag, names):
            raise Untranslatable(f"{name}=True")

    def number(self, name: str, default: float = 0.0) -> float:
        return float(self.text(name, str(default)))

    def numbers(self, name: str, default: tuple[float, ...] = ()) -> tuple[float, ...]:
        return tuple(map(float, re.findall(r"[^\s,()\[\]]+", self.text(name)))) or default

    def integer(self, name: str, default: int = 0) -> int:
        return int(self.text(name, str(default)))

    def optional_integer(self, name: str) -> int | None:
        return self.integer(name) if name in self else None

    def integers(self, name: str, default: tuple[int, ...] = ()) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"-?\d+", self.text(name)))) or default

    def optional_integers(self, name: str) -> list[int | None]:
        return [None if n == "None" else int(n) for n in re.findall(r"None|-?\d+", self.text(name))]

    def dtype(self, name: str = "dtype", default: torch.dtype | None = None) -> torch.dtype | None:
        return DTYPES[self.choice(name, DTYPES)] if name in self else default

    def check_all_read(self) -> None:
        for name in sorted(self._unread - _NOT_ARITHMETIC):
            raise Untranslatable(f"{name}={self._values[name]}")
