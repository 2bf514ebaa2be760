"""A batch's targets and extra inputs. Any of the image's size are transformed along with it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.data.loading.loader import Loader
from mxtrain.data.samples import Samples, rows_at
from mxtrain.model.input import INTEGERS, ModelInput

Arrays = dict[str, NDArray[Any]]


def image_sides(samples: Samples) -> tuple[int, ...] | None:
    """The height and width of the first input, if that is an array of images."""
    shape = getattr(samples.content, "shape", ())
    return shape[2:] if len(shape) == 4 else None


def followers(samples: Samples, targets: Arrays) -> set[str]:
    """The other inputs and the targets that have a value for each pixel of the image."""
    sides, (_, *others) = image_sides(samples), samples.inputs.items()
    return {
        name
        for name, array in (*others, *targets.items())
        if len(array.shape) in (3, 4) and array.shape[-2:] == sides
    }


class Companions:
    def __init__(self, samples: Samples, targets: Arrays, loader: Loader) -> None:
        self._others = dict(list(samples.inputs.items())[1:])
        self._targets, self._loader, self._sides = targets, loader, image_sides(samples) or ()
        spec, augmentation = loader.input, loader.augmentation
        is_cut = spec.is_scaled or self._sides != spec.shape[1:]
        moves = is_cut or (augmentation and augmentation.settings.moves)
        self.moving = followers(samples, targets) if moves else set()

    @property
    def inputs(self) -> dict[str, ModelInput]:
        specs = {}
        for name, array in self._others.items():
            like = self._loader.input if name in self.moving else ModelInput((), "")
            specs[name] = replace(like, shape=self.shapes[name], dtype=_type_of(array))
        return specs

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The per-sample shape of each extra input and each target in a batch."""
        sides = self._loader.input.shape[1:]
        return {
            name: (*array.shape[1:-2], *sides) if name in self.moving else array.shape[1:]
            for name, array in (self._others | self._targets).items()
        }

    def take(
        self, positions: NDArray[Any], draws: NDArray[Any] | None = None, key: Sequence[int] = ()
    ) -> tuple[Arrays, Arrays]:
        """The extra inputs and the targets. Takes the same arguments as `Loader.take`."""
        inputs = {
            name: rows_at(array, positions, key).astype(_type_of(array), copy=False)
            for name, array in self._others.items()
        }
        targets = {name: array[positions] for name, array in self._targets.items()}
        if not self.moving:
            return inputs, targets
        by_row = [()] * len(positions) if draws is None else draws.tolist()
        images = {n for n in self.moving & inputs.keys() if inputs[n].dtype.name not in INTEGERS}
        for name in images:
            inputs[name] = self._images(inputs[name], by_row)
        if masks := self.moving - images:
            sources = [self._loader.source_pixels(self._sides, each) for each in by_row]
            inputs, targets = (_gathered(arrays, masks, sources) for arrays in (inputs, targets))
        return inputs, targets

    def _images(self, rows: NDArray[Any], by_row: Sequence[Sequence[float]]) -> NDArray[Any]:
        planes = np.ascontiguousarray(rows).reshape(len(rows), -1, *self._sides)
        moved = [
            [self._loader.placed(plane, draws) for plane in image]
            for image, draws in zip(planes, by_row, strict=True)
        ]
        return np.array(moved).reshape(*rows.shape[:-2], *self._loader.input.shape[1:])


def _type_of(array: Any) -> str:
    return array.dtype.name if array.dtype.name in INTEGERS else "float32"


def _gathered(
    arrays: Mapping[str, NDArray[Any]], masks: set[str], sources: Sequence[NDArray[Any]]
) -> Arrays:
    """Resample masks by nearest neighbour, since class indices cannot be interpolated."""
    found = dict(arrays)
    for name in masks & found.keys():
        flat = found[name].reshape(*found[name].shape[:-2], -1)
        pairs = zip(flat, sources, strict=True)
        found[name] = np.stack([mask.take(source, axis=-1) for mask, source in pairs])
    return found
