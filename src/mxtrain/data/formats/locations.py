"""Records the file and line of each sample in a list, a table or a manifest."""

import bisect
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass


class Locations:
    """The file and the line or row of each sample, at 4 bytes per sample."""

    def __init__(self) -> None:
        self._files: list[tuple[str, str]] = []
        self._starts: list[int] = []
        self._numbers = array("I")

    def __len__(self) -> int:
        return len(self._numbers)

    def extend(self, origin: str, unit: str, numbers: Iterable[int]) -> None:
        if not self._files or self._files[-1] != (origin, unit):
            self._files.append((origin, unit))
            self._starts.append(len(self))
        self._numbers.extend(numbers)

    def where(self, position: int) -> str:
        origin, unit = self._files[bisect.bisect_right(self._starts, position) - 1]
        return f"{origin}, {unit} {self._numbers[position]}"

    def by_file(self) -> Iterator[tuple[str, slice]]:
        """Each file, and the positions of its samples."""
        parts = map(slice, self._starts, [*self._starts[1:], len(self)])
        return zip((origin for origin, _ in self._files), parts, strict=False)


@dataclass(frozen=True)
class ListedImages:
    """Image names from a list. `channels/listed_images.py` then finds their files."""

    names: list[str]
    locations: Locations
