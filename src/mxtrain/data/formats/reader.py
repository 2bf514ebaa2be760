"""A reader's arguments and result. A reader has no side effects."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from mxtrain.data.description import Findings
from mxtrain.data.samples import LabelKind, Samples, no_samples
from mxtrain.data.skipped import NoLabels
from mxtrain.data.splits import Role
from mxtrain.data.tables.layout import Layout
from mxtrain.data.tables.schema import TableSchema
from mxtrain.settings.data import DataSettings


@dataclass(frozen=True)
class Source:
    """The files of one set, all in the reader's format."""

    files: Mapping[str, str]
    """Each file's path, by its name in the channel."""
    role: Role = "train"
    outline: Sequence[str] = ()
    """Enough names of this format, from all hosts, to show how the channel is laid out."""
    pipe: str | None = None
    """The pipe's name for messages, if the only file is a copy of a pipe."""
    image_ids: Collection[str] = ()
    """The ids of the images that a table may name."""
    optional: Collection[str] = ()
    """The paths that are skipped if they turn out to have no labels."""

    @contextlib.contextmanager
    def skipping_unlabelled(self, path: str, findings: Findings) -> Iterator[None]:
        try:
            yield
        except NoLabels:
            if path not in self.optional:
                raise
            findings.skip_file(path, "it has no labels", warn=False)


@dataclass(frozen=True)
class ReadOptions:
    settings: DataSettings
    labels: LabelKind
    purpose: Literal["training", "validation", "prediction"] = "training"
    id_column: str | None = None
    """The column or attribute that is copied to the predictions."""
    is_old: bool = False
    """Whether the job resumes a release 0.1.0 checkpoint, and so needs the same samples again."""
    # The rest comes from the training set or the model, which later samples must match.
    layout: Layout | None = None
    schema: TableSchema | None = None
    class_names: Collection[str] = ()
    target_names: tuple[str, ...] = ()

    @property
    def is_lenient(self) -> bool:
        """Whether ambiguous labels only cause a warning: training has begun, or uses no labels."""
        return self.is_old or not self.labels.required

    def new_findings(self) -> Findings:
        return Findings(allowed_bad=self.settings.max_bad_samples, is_lenient=self.is_lenient)


class Reading(NamedTuple):
    samples: Samples
    findings: Findings
    layout: Layout | None = None
    """The columns of the first file, if the files are tables."""

    @classmethod
    def empty(cls, options: ReadOptions) -> "Reading":
        return cls(no_samples(), options.new_findings())


Reader = Callable[[Source, ReadOptions], Reading]
