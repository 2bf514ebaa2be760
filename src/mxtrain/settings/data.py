"""The group of all hyperparameters for reading, batching and augmenting data."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

from pydantic import field_validator

from mxtrain.settings.augmentation import AugmentationSettings
from mxtrain.settings.samples import SampleSettings
from mxtrain.settings.tables import TableSettings


# The reference lists the last base's fields first.
class DataSettings(AugmentationSettings, TableSettings, SampleSettings):
    @field_validator(
        "label_column",
        "ignore_columns",
        "image_column",
        "categorical_columns",
        "numeric_columns",
        "missing_values",
        "split_by",
        mode="before",
    )
    @classmethod
    def _columns_as_text(cls, columns: Any) -> Any:
        """From Python, a column may be given as an index, and several columns as a list."""
        if isinstance(columns, list | tuple):
            return ",".join(map(str, columns))
        return str(columns) if isinstance(columns, Integral) else columns

    def conflicts(self) -> Iterator[str]:
        yield from SampleSettings.conflicts(self)
        yield from AugmentationSettings.conflicts(self)
