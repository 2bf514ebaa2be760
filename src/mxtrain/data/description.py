"""Describes a job's data: what was used, what was not, and what was guessed."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from mxtrain.data.skipped import refusal
from mxtrain.job.errors import UserError, some_of
from mxtrain.job.escaping import escaped

_NAMED = 20
_SHOWN = 6


@dataclass
class Names:
    """A count of files, columns or lines, and the first few of them."""

    count: int = 0
    first: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, names: Sequence[str]) -> "Names":
        return cls(len(names), list(names[:_NAMED]))

    def add(self, name: str) -> None:
        self.count += 1
        if len(self.first) < _NAMED:
            self.first.append(name)

    def __str__(self) -> str:
        shown = self.first[:_SHOWN]
        more = self.count - len(shown)
        return ", ".join(shown) + (f" and {more:,} more" if more else "")


@dataclass(frozen=True)
class Guess:
    """A choice that mxtrain made because the data was ambiguous."""

    subject: str
    choice: str
    alternatives: Sequence[str]
    setting: str
    """The hyperparameter that overrides the guess."""

    def __str__(self) -> str:
        others = f"; could also be {some_of(list(self.alternatives))}" if self.alternatives else ""
        return f"{self.subject}: {self.choice}{others} (see {self.setting})"


@dataclass
class SetDescription:
    """The training, the validation or the test set."""

    name: str = ""
    channel: str | None = None
    form: str = "arrays"
    files: Names = field(default_factory=Names)
    samples: int = 0
    label: str | None = None
    """Where the labels come from."""
    label_values: str = ""
    """The mean and standard deviation of regression labels."""
    features: Names = field(default_factory=Names)
    ignored_columns: Names = field(default_factory=Names)
    columns: list[tuple[str, str]] = field(default_factory=list)
    """Each feature's name and encoding, for a table that is not all plain numbers."""
    unknown_cells: str = ""
    """The columns with missing values or unseen categories, and the count in each."""
    not_samples: dict[str, Names] = field(default_factory=dict)
    """The lines and records that are not samples, grouped by what they are."""
    guesses: list[Guess] = field(default_factory=list)

    def rows(self) -> Iterator[tuple[str, str]]:
        channel = f" in the {self.channel} channel" if self.channel else ""
        yield f"{self.name.capitalize()} data", f"{self.samples:,} samples, {self.form}{channel}"
        details = {
            "Files": self.files,
            "Label": self.label or "",
            "Mean ± standard deviation": self.label_values,
            "Features": self.features,
            "Ignored columns": self.ignored_columns,
            "Missing values and unseen categories": self.unknown_cells,
        }
        yield from ((f"  {title}", str(value)) for title, value in details.items() if str(value))
        yield from ((f"  Column {name}", treatment) for name, treatment in self.columns)
        for what, lines in self.not_samples.items():
            yield "  Not samples", f"{what} ({lines.count:,}): {lines}"
        for guess in self.guesses:
            yield "  Guessed", str(guess)


@dataclass
class Findings(SetDescription):
    """Everything but the samples that reading one set produced. Files are named by full path."""

    allowed_bad: int = 0
    is_lenient: bool = False
    bad: dict[str, str] = field(default_factory=dict)
    """The problem with each bad sample, by its location."""
    warnings: list[str] = field(default_factory=list)
    skipped_files: dict[str, tuple[str, bool]] = field(default_factory=dict)
    """By path: why a file was not used, and whether to warn about it."""
    target_names: tuple[str, ...] = ()
    """The columns or attributes that contain the labels."""
    format_key: str | None = None
    """The key in `FORMATS`. None for arrays passed through the Python API."""

    def add_bad(self, where: str, problem: object) -> None:
        self.bad[where] = str(problem)
        if len(self.bad) > self.allowed_bad:  # no point in reading further
            raise refusal(where, problem, self.allowed_bad)

    def refuse(self, doubt: str) -> None:
        """Reject ambiguous data, since a wrong guess trains the wrong model. Warn if lenient."""
        if not self.is_lenient:
            raise UserError(escaped(doubt))
        self.warnings.append(doubt)

    def add_non_sample(self, what: str, where: str) -> None:
        self.not_samples.setdefault(what, Names()).add(where)

    def skip_file(self, path: str, reason: str, *, warn: bool = True) -> None:
        self.skipped_files[path] = reason, warn


@dataclass(frozen=True)
class UnusedFiles:
    """Files in one channel that are unused for the same reason."""

    channel: str
    reason: str
    files: Names


@dataclass
class DataDescription:
    """The description shared by the log, the report, metrics.json and `mxtrain inspect`."""

    sets: list[Findings] = field(default_factory=list)
    unused_files: list[UnusedFiles] = field(default_factory=list)
    bad_samples: int = 0
    warnings: list[str] = field(default_factory=list)
    """Warnings about the data, escaped so that they are safe to log."""
    is_lenient: bool = False

    def add(self, findings: Findings, shortened: Callable[[str], str]) -> None:
        """Add a set's findings. `shortened` strips the job's own folders from a string."""
        findings.label = findings.label and shortened(findings.label)
        findings.guesses = [
            dataclasses.replace(g, subject=shortened(g.subject)) for g in findings.guesses
        ]
        self.sets.append(findings)
        for warning in findings.warnings:
            self.warn(shortened(warning))

    def warn(self, text: str) -> None:
        if (text := escaped(text)) not in self.warnings:
            self.warnings.append(text)

    def refuse(self, doubt: str) -> None:
        """The same as `Findings.refuse`."""
        if not self.is_lenient:
            raise UserError(escaped(doubt))
        self.warn(doubt)

    def rows(self) -> list[tuple[str, str]]:
        """(title, text) pairs without the warnings, escaped so that they are safe to log."""
        rows = [row for each in self.sets for row in each.rows()]
        for each in self.unused_files:
            rows.append((f"Not used in {each.channel}", f"{each.files} ({each.reason})"))
        if self.bad_samples:
            rows.append(("Bad samples skipped", f"{self.bad_samples:,}"))
        return [(escaped(title), escaped(text)) for title, text in rows]

    def as_json(self) -> dict[str, Any]:
        """The keys that the description adds to metrics.json."""
        content, keys = dataclasses.asdict(self), vars(SetDescription()).keys()
        sets = [{key: each[key] for key in keys} for each in content["sets"]]
        data = {
            "sets": sets,
            "passed_over": content["unused_files"],
            "bad_samples": self.bad_samples,
        }
        return {"warnings": content["warnings"], "data": data}
