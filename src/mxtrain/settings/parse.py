"""Parses hyperparameters as clients send them, and collects every mistake."""

import difflib
import re
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import ValidationError

from mxtrain.job.encodings import decode
from mxtrain.job.errors import excerpt
from mxtrain.settings.declare import Declaration, Group

_INJECTED = re.compile(r"sagemaker_.*|_tuning_objective_metric|_ps_port|_ps_verbose")


class Schema:
    """The hyperparameters of some groups in one flat namespace, as SageMaker sends them."""

    def __init__(self, groups: Iterable[type[Group]]) -> None:
        self._groups = {name: group for group in groups for name in group.model_fields}
        self._names = {
            spelling: name
            for name, group in self._groups.items()
            for spelling in (name, *Declaration.of(group.model_fields[name]).aliases)
        }

    def name_of(self, key: str) -> str | None:
        """The declared name of a key, however it is spelled."""
        return self._names.get(_fold(key))

    def is_switch(self, key: str) -> bool:
        name = self.name_of(key)
        kind = self._groups[name].model_fields[name].annotation if name else None
        return kind in (bool, bool | None)

    def names_of(self, keys: Iterable[str]) -> set[str]:
        return {self.name_of(key) or key for key in keys}

    def parse(self, raw: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
        """The valid values by their declared names, and a description of each mistake."""
        mistakes: list[str] = []
        values: dict[str, Any] = {}
        spelled: dict[str, str] = {}
        for key, text in raw.items():
            if (name := self.name_of(key)) is None:
                mistakes += [] if _INJECTED.fullmatch(key) else [self.unknown(key)]
                continue
            try:
                value = self._checked(name, text)
            except ValueError as error:
                mistakes.append(f"{key}={excerpt(text)}: {error}")
                continue
            if value is not None:
                if values.setdefault(name, value) != value:
                    mistakes.append(
                        f"{spelled[name]} and {key} are aliases but have different values; keep "
                        "one."
                    )
                spelled[name] = key
        return values, mistakes

    def _checked(self, name: str, text: Any) -> Any:
        group = self._groups[name]
        if (value := decode(text, group.model_fields[name].annotation)) is None:
            return None
        try:
            return getattr(group(**{name: value}), name)
        except ValidationError as invalid:
            reason = invalid.errors()[-1]["msg"]
            raise ValueError(reason.removeprefix("Value error, ").removeprefix("Input ")) from None

    def unknown(self, key: str) -> str:
        # The value stays out of the message: an unknown key may contain a secret.
        close = difflib.get_close_matches(_fold(key)[:100], self._names, n=1)
        advice = f"did you mean {close[0]}?" if close else "`mxtrain describe` lists them."
        return f"{excerpt(key)} is not a hyperparameter; {advice}"


def _fold(key: str) -> str:
    return key.strip().lstrip("-").lower().replace("-", "_")
