"""Helpers for declaring hyperparameters. The parser and the reference both use the declarations."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict, Field
from pydantic.fields import FieldInfo


@dataclass(frozen=True)
class Condition:
    """The condition under which a hyperparameter has an effect."""

    text: str
    """The words that follow "Applies only" in the reference and in warnings."""
    holds: Callable[[Any], object]
    """A predicate on the job's `Config`."""
    depends_on: str | None = None
    """The hyperparameter whose value a warning shows."""


def with_value(name: str, *values: str) -> Condition:
    choices = " or ".join(filter(None, [", ".join(values[:-1]), values[-1]]))
    return Condition(f"with {name} {choices}", lambda config: config.get(name) in values, name)


def with_setting(name: str) -> Condition:
    return Condition(f"with {name}", lambda config: config.get(name))


@dataclass(frozen=True)
class Declaration:
    """A hyperparameter's metadata beyond its pydantic field."""

    aliases: tuple[str, ...]
    only: Condition | None

    @classmethod
    def of(cls, field: FieldInfo) -> "Declaration":
        return next(each for each in field.metadata if isinstance(each, cls))


def setting(
    default: Any, description: str, *aliases: str, only: Condition | None = None, **limits: Any
) -> Any:
    """Declare a hyperparameter. `limits` are pydantic's: ge, gt, le, lt, min_length..."""
    field = Field(default, description=description, **limits)
    field.metadata.append(Declaration(aliases, only))
    return field


class Group(BaseModel):
    """The hyperparameters that one component takes."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True, protected_namespaces=()
    )

    def conflicts(self) -> Iterator[str]:
        """Describe each combination of this group's values that cannot work."""
        return iter(())

    def is_set(self, name: str) -> bool:
        """Whether the user or a rule set the value, rather than the declared default."""
        return name in self.model_fields_set
