"""Fills batch rows from samples: in bulk from memory, or one image at a time."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.data.images.augmentation import Augmentation
from mxtrain.data.samples import LazySamples, Samples, rows_at
from mxtrain.data.skipped import BadSample, refusal
from mxtrain.job.errors import UserError
from mxtrain.model.input import ModelInput

# Larger images are worth a thread.
_MOST_VALUES_TO_WARP_BY_BATCH = 3 * 32 * 32


class Loader:
    """Loads samples by position. `training` allows faster scaling than prediction uses."""

    def __init__(
        self,
        samples: Samples,
        model_input: ModelInput,
        augmentation: Augmentation | None = None,
        training: bool = False,
        cache_bytes: int = 0,
    ) -> None:
        self.input, self.augmentation = model_input, augmentation
        self._samples, self._training = samples, training
        small = math.prod(model_input.shape) <= _MOST_VALUES_TO_WARP_BY_BATCH
        self._by_batch = augmentation is None or (
            not model_input.is_scaled
            and augmentation.fits_batches
            and (small or not augmentation.settings.warps)
        )
        # The samples cached at the input's size, and which of them are filled in (None: all).
        self._resident: NDArray[Any] | None = None
        self._present: NDArray[Any] | None = None
        content = samples.content
        self._lazy = content if isinstance(content, LazySamples) else None
        if isinstance(content, LazySamples):
            _check_lazy(content, model_input, augmentation)
        elif isinstance(content, np.ndarray):
            is_ready = samples.schema or content.shape[1:] == model_input.shape
            if is_ready and not model_input.is_scaled:
                self._resident = content
        elif not model_input.is_scaled:
            count = len(samples.labels.values)
            if count * math.prod(model_input.shape) <= cache_bytes:
                # Filled during the first epoch, so that training starts immediately.
                self._resident = np.empty((count, *model_input.shape), np.uint8)
                self._present = np.zeros(count, bool)

    @property
    def cached_bytes(self) -> int:
        """The memory that the decoded images will use once the first epoch has cached them."""
        return 0 if self._present is None or self._resident is None else self._resident.nbytes

    @property
    def needs_threads(self) -> bool:
        if self._lazy:
            return False
        on_disk = isinstance(self._resident, np.memmap)
        return self._resident is None or self._present is not None or on_disk or not self._by_batch

    def all_samples(self, most_bytes: int) -> NDArray[Any] | None:
        """All samples by position, if they fit in `most_bytes` and `references` supports them."""
        samples = self._resident if self._present is None and self._by_batch else None
        sample_bytes = math.prod(self.input.shape) * np.dtype(self.input.dtype).itemsize
        if samples is None or len(samples) * sample_bytes > most_bytes:
            return None
        if self.augmentation and self.augmentation.reflects:  # a device fills with black
            return None
        return self._augmented(samples, None)

    def references(self, positions: NDArray[Any], draws: NDArray[Any] | None) -> NDArray[Any]:
        """For a device that keeps `all_samples`: each row's position and augmentation matrix."""
        columns = [positions[:, None].astype(np.float64)]
        if self.augmentation and draws is not None:
            matrices = self.augmentation.matrices(draws)
            columns.append(matrices.reshape(len(positions), -1))
        return np.concatenate(columns, axis=1)

    def has_in_memory(self, positions: NDArray[Any]) -> bool:
        """Whether `take` is so quick that handing it to a thread would cost more."""
        if self._present is None:
            return not self.needs_threads
        return self._by_batch and bool(self._present[positions].all())

    def take(
        self, positions: NDArray[Any], draws: NDArray[Any] | None = None, key: Sequence[int] = ()
    ) -> NDArray[Any]:
        """The rows at these positions. `key` seeds the random transforms of `LazySamples`."""
        if self._lazy:
            return self._augmented(rows_at(self._lazy, positions, key), draws)
        if not self.has_in_memory(positions):
            out = np.empty((len(positions), *self.input.shape), self.input.dtype)
            self.fill(out, positions, draws)
            return out
        return self._take_resident(positions, draws)

    def fill(self, out: NDArray[Any], positions: NDArray[Any], draws: NDArray[Any] | None) -> None:
        """Write the rows at these positions into `out`. Safe to call from several threads."""
        if self._resident is not None and self._present is None and self._by_batch:
            out[:] = self._take_resident(positions, draws)
            return
        from mxtrain.data.images.transforms import put_planes

        for row, position in enumerate(positions.tolist()):
            try:
                image = self._image(position, () if draws is None else draws[row].tolist())
            except BadSample as problem:
                raise refusal(self._samples.where(position), problem) from None
            put_planes(image, out[row])
        if self._by_batch and self.augmentation and draws is not None:
            out[:] = self.augmentation.on_batch(out, draws)  # as when they are all in memory

    def placed(self, plane: NDArray[Any], draws: Sequence[float]) -> NDArray[Any]:
        """Transform one channel of an extra image like the sample with these draws."""
        from mxtrain.data.images.transforms import fitted

        return (
            self._whole_view.placed(plane, draws) if self._training else fitted(plane, self.input)
        )

    def source_pixels(self, sides: Sequence[int], draws: Sequence[float]) -> NDArray[Any]:
        """Where each pixel of the sample with these draws comes from, in an image of `sides`."""
        from mxtrain.data.images.transforms import fitted_view, source_pixels

        (height, width), (_, rows, columns) = sides, self.input.shape
        if self._training:
            view = self._whole_view.view(draws, height, width)
        else:
            view = fitted_view(height, width, self.input)
        return source_pixels(view, height, width, rows, columns)

    def _take_resident(self, positions: NDArray[Any], draws: NDArray[Any] | None) -> NDArray[Any]:
        assert self._resident is not None
        return self._augmented(self._resident[positions], draws)

    def _augmented(self, rows: NDArray[Any], draws: NDArray[Any] | None) -> NDArray[Any]:
        schema = self._samples.schema
        data = schema.features(rows) if schema else np.ascontiguousarray(rows, self.input.dtype)
        if self.augmentation and draws is not None:
            return self.augmentation.on_batch(data, draws)
        return data

    def _image(self, position: int, draws: Sequence[float]) -> NDArray[Any]:
        from mxtrain.data.images.decoding import decode
        from mxtrain.data.images.transforms import fitted, put_planes

        content, channels = self._samples.content, self.input.shape[0]
        assert not isinstance(content, LazySamples)
        if isinstance(content, np.ndarray):
            image = self._from_planes(content[position])
        elif self._resident is not None and self._present is not None and self._present[position]:
            image = self._from_planes(self._resident[position])
        elif not self.input.is_scaled:
            image = fitted(decode(content.read(position), channels, self.input.levels), self.input)
            if self._resident is not None and self._present is not None:
                put_planes(image, self._resident[position])
                self._present[position] = True
        else:
            spare = functools.partial(self._view.spare, draws) if self._training else None
            image = decode(content.read(position), channels, self.input.levels, spare)
        return self._view.render(image, draws) if self._training else fitted(image, self.input)

    def _from_planes(self, planes: NDArray[Any]) -> NDArray[Any]:
        import cv2

        image = planes[0] if len(planes) == 1 else planes.transpose(1, 2, 0)
        image = np.ascontiguousarray(image, self.input.dtype)
        # The other way needs no work: `put_planes` repeats grey for every channel.
        to_grey = (len(planes), self.input.shape[0]) == (3, 1)
        return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if to_grey else image

    @functools.cached_property
    def _view(self) -> Any:
        from mxtrain.data.images.transforms import TrainingView

        return TrainingView(self.input, None) if self._by_batch else self._whole_view

    @functools.cached_property
    def _whole_view(self) -> Any:
        """The view that also includes the per-batch augmentation."""
        from mxtrain.data.images.transforms import TrainingView

        return TrainingView(self.input, self.augmentation)


def _check_lazy(
    content: LazySamples, model_input: ModelInput, augmentation: Augmentation | None
) -> None:
    if content.shape[1:] != model_input.shape or model_input.is_scaled:
        raise UserError(
            f"The Dataset's samples have the shape {content.shape[1:]}, and mxtrain cannot resize "
            f"them to {model_input.shape}. Scale them in its transform, not with image_shape or "
            "resize."
        )
    if augmentation and not augmentation.fits_batches:
        raise UserError(
            "Colour augmentation and random_resized_crop do not apply to a Dataset. Use Gluon's "
            "RandomColorJitter and RandomResizedCrop in its transform."
        )
