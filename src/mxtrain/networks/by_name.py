"""Several outputs or labels, as they are passed to a user's loss or metric."""

from collections.abc import Iterable, Sequence
from typing import Any

from mxtrain.job.errors import some_of


class ByName(list[Any]):
    """A list, which MXNet's functions expect, whose items can also be looked up by name."""

    def __init__(self, items: Iterable[Any], names: Sequence[str]) -> None:
        super().__init__(items)
        self.names = tuple(names)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str) and key not in self.names:
            raise KeyError(f"{key} is not among the names: {some_of(list(self.names)) or 'none'}")
        return super().__getitem__(self.names.index(key) if isinstance(key, str) else key)


def one_or_all(items: Sequence[Any], names: Sequence[str]) -> Any:
    return items[0] if len(items) == 1 else ByName(items, names)
