"""A job's resolved configuration, and the facts that it is resolved from."""

import dataclasses
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from mxtrain.model.card import ModelCard
from mxtrain.settings.cluster import ClusterSettings
from mxtrain.settings.data import DataSettings
from mxtrain.settings.declare import Group
from mxtrain.settings.network import NetworkSettings
from mxtrain.settings.optimizer import OptimizerSettings
from mxtrain.settings.run import RunSettings
from mxtrain.settings.schedule import ScheduleSettings
from mxtrain.settings.summary import DataSummary, Wanted, steps_in_epoch

Source = Literal["user", "AWS's defaults", "preset", "recipe", "initial model", "data", "default"]

SHARED_GROUPS: dict[str, type[Group]] = {
    "run": RunSettings,
    "data": DataSettings,
    "network": NetworkSettings,
    "optimizer": OptimizerSettings,
    "schedule": ScheduleSettings,
    "cluster": ClusterSettings,
}
_PER_HOST = ("gpus", "num_gpus", "cpu_contexts", "checkpoint_dir", "log_file")


@dataclass(frozen=True)
class ResumedRecipe:
    """The recipe stored in the checkpoint that a job resumes from, and its choices."""

    recipe: str
    choices: Mapping[str, Any]
    reasons: Mapping[str, str]
    kind_of_job: list[Any] | None = None
    """`kind_of_job` for the job that wrote the checkpoint."""
    is_old: bool = False
    """The job began under release 0.1.0; see `training/migration.py`."""


@dataclass(frozen=True)
class Facts:
    """What is known about a job besides its hyperparameters. Only `gpus` differs between hosts."""

    hosts: int = 1
    engine: str | None = None
    gpus: int = 0
    fine_tuning: bool = False
    has_graph: bool = False
    """The network is a user's symbol or block, not one that is built by name."""
    has_own_loss: bool = False
    implied_settings: Mapping[str, Any] = field(default_factory=dict)
    """The settings that the starting weights expect."""
    initial_card: ModelCard | None = None
    """The model.json that came with the starting weights."""
    wanted: Wanted = field(default_factory=Wanted)
    data: DataSummary | None = None
    resumed: ResumedRecipe | None = None

    @property
    def is_old(self) -> bool:
        return bool(self.resumed and self.resumed.is_old)


@dataclass(frozen=True)
class Config:
    """Every hyperparameter's value, validated, and where it came from. `resolve` makes it."""

    algorithm: str
    run: RunSettings
    data: DataSettings
    network: NetworkSettings
    optimizer: OptimizerSettings
    schedule: ScheduleSettings
    cluster: ClusterSettings
    task: Any
    """The task's group of settings."""
    sources: Mapping[str, Source]
    """The source of each value that is not simply the declared default, by name."""
    facts: Facts
    reasons: Mapping[str, str] = field(default_factory=dict)
    """The recipe's reason for each value that it chose, by name."""
    open_choices: Collection[str] | None = None
    """The settings that the recipe may still choose. None means all of them."""

    @property
    def groups(self) -> dict[str, Group]:
        return {key: getattr(self, key) for key in (*SHARED_GROUPS, "task")}

    @property
    def summary(self) -> DataSummary:
        """The data summary, for code that runs only after the data is read."""
        assert self.facts.data
        return self.facts.data

    @property
    def steps_per_epoch(self) -> int:
        """An estimate: a validation split keeps groups together, so it may be a little larger."""
        hosts, data = self.facts.hosts, self.summary
        share = 0 if data.came_with_validation else self.data.validation_split
        sizes = [size - min(int(size * share + 0.5), max(size - 1, 0)) for size in data.shard_sizes]
        return steps_in_epoch(sizes, self.data.global_batch(hosts), hosts)

    @property
    def fine_tuning(self) -> bool:
        """Whether the job has starting weights, from the user or from the recipe."""
        return self.facts.fine_tuning or self.network.use_pretrained_model

    def get(self, name: str) -> Any:
        """A value from whichever group has it, or None."""
        holders = (each for each in self.groups.values() if name in type(each).model_fields)
        return getattr(next(holders, None), name, None)

    def values(self) -> dict[str, Any]:
        """All hyperparameter values, as JSON."""
        dumps = (group.model_dump(mode="json") for group in self.groups.values())
        return {"algorithm": self.algorithm} | {k: v for dump in dumps for k, v in dump.items()}

    def with_sources(self) -> list[tuple[str, Any, Source]]:
        """The name, value and source of each value that has a source."""
        values = self.values()
        return [(name, values[name], source) for name, source in sorted(self.sources.items())]

    def shared_by_hosts(self) -> dict[str, Any]:
        """The values that must be the same on all hosts."""
        return {name: value for name, value in self.values().items() if name not in _PER_HOST}

    def with_values(self, source: Source, values: Mapping[str, Any]) -> "Config":
        groups: dict[str, Any] = {}
        for key, group in self.groups.items():
            if own := {name: values[name] for name in type(group).model_fields if name in values}:
                groups[key] = type(group)(**group.model_dump(exclude_unset=True) | own)
        sources = {**self.sources, **dict.fromkeys(values, source)}
        return dataclasses.replace(self, sources=sources, **groups)

    def without(self, names: Collection[str]) -> "Config":
        groups: dict[str, Any] = {
            key: type(group)(**group.model_dump(exclude_unset=True, exclude=set(names)))
            for key, group in self.groups.items()
        }
        sources = {name: source for name, source in self.sources.items() if name not in names}
        return dataclasses.replace(self, sources=sources, **groups)

    def with_defaults(self, source: Source, values: Mapping[str, Any]) -> "Config":
        """Apply `values` to the settings that are still unset."""
        unset = {k: v for k, v in values.items() if k not in self.sources and v is not None}
        return self.with_values(source, unset)

    def with_choice(self, reason: str, /, **values: Any) -> "Config":
        """Apply `values` as the recipe's defaults. The log and the report show `reason`."""
        if self.open_choices is not None:
            values = {name: values[name] for name in values.keys() & self.open_choices}
        config = self.with_defaults("recipe", values)
        chosen = (name for name in config.sources if name not in self.sources)
        return dataclasses.replace(
            config, reasons={**self.reasons, **dict.fromkeys(chosen, reason)}
        )

    def choices(self) -> list[str]:
        """One line for each of the recipe's reasons, with the values that it explains."""
        values, by_reason = self.values(), dict[str, list[str]]()
        for name, reason in self.reasons.items():
            by_reason.setdefault(reason, []).append(f"{name}={values[name]}")
        return [f"{', '.join(chosen)}: {reason}" for reason, chosen in by_reason.items()]
