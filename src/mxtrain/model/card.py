"""model.json: the metadata of an exported model, stored next to its symbol and weights."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, computed_field

from mxtrain.job.errors import UserError
from mxtrain.job.files import read_json
from mxtrain.model.input import ModelInput, Normalization
from mxtrain.model.migration import upgraded

CARD_NAME = "model.json"
MODEL_FORMAT = 3


class ModelCard(BaseModel):
    """The contents of model.json. `resize`, `classes` etc. describe the first input or output."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    format_version: int = MODEL_FORMAT
    algorithm: str
    network: str
    inputs: dict[str, ModelInput] = Field(min_length=1)
    """The inputs, keyed by their names in the symbol."""
    outputs: tuple[str, ...] = ()
    """The names of the symbol's outputs, in its order. By default, the symbol's own."""
    labels: tuple[str, ...] = ()
    """The name of each output's labels in the training data, if they had names."""
    classes: tuple[str, ...] = ()
    multi_label: bool = False
    normalization: Normalization
    """The input scaling, for information only: the graph applies it."""
    complete: bool = True
    """False if the job was interrupted."""
    table: dict[str, Any] | None = None
    """The `TableSchema` of the training table."""
    targets: tuple[str, ...] = ()
    """The names of a regression model's targets."""
    target_scaling: Normalization | None = None
    """The target scaling, for information only: the graph undoes it."""

    @property
    def column_names(self) -> tuple[str, ...]:
        """The class or target name of each column of the first output. Empty if unknown."""
        return self.classes or self.targets

    @property
    def first_input(self) -> str:
        return next(iter(self.inputs))

    @property
    def input(self) -> ModelInput:
        return self.inputs[self.first_input]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.input.shape

    @computed_field  # type: ignore[prop-decorator]
    @property
    def input_dtype(self) -> str | None:
        """`uint8` if the model was trained on integer pixels from 0 to 255."""
        return self.input.dtype or None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def resize(self) -> int | None:
        """The length to which an image's shorter side is scaled before the crop."""
        return self.input.resize

    @computed_field  # type: ignore[prop-decorator]
    @property
    def crop(self) -> tuple[int, ...] | None:
        """The height and width of the centre crop."""
        return self.input_shape[1:] if len(self.input_shape) == 3 else None

    @classmethod
    def read(cls, file: Path) -> "ModelCard | None":
        """Returns None if another tool wrote the file."""
        content = read_json(file)
        if not isinstance(content, dict) or not isinstance(content.get("format_version"), int):
            return None
        if content["format_version"] > MODEL_FORMAT:
            raise UserError(
                f"{file.name} has format {content['format_version']}, but this version of "
                f"mxtrain reads only up to {MODEL_FORMAT}. Use the newer image that wrote it."
            )
        try:
            is_current = content["format_version"] == MODEL_FORMAT
            return cls.model_validate(content if is_current else upgraded(content))
        except (LookupError, TypeError, AttributeError) as cause:
            raise UserError(
                f"{file.name} is damaged ({cause}). Restore the exported file."
            ) from None
        except ValidationError as invalid:
            error = invalid.errors()[0]
            raise UserError(
                f"{file.name}: {error['loc'][0]}: {error['msg']}. Restore the exported file."
            ) from None


def output_names(symbol: Any) -> tuple[str, ...]:
    """Unique output names. MXNet allows duplicates, so a repeated name gets its index appended."""
    names = symbol.list_outputs()
    return tuple(name + f"_{n}" * (name in names[:n]) for n, name in enumerate(names))
