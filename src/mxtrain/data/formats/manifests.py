"""Manifests: JSON Lines with a label, and an image's path or a list of features."""

import json
from array import array
from collections.abc import Mapping
from typing import Any

import numpy as np

from mxtrain.data.description import Findings, Guess
from mxtrain.data.formats.labels import LABEL_NAMES, TextLabels
from mxtrain.data.formats.locations import ListedImages, Locations
from mxtrain.data.formats.reader import Reading, ReadOptions, Source
from mxtrain.data.images.files import is_image_name
from mxtrain.data.limits import MAX_FEATURES
from mxtrain.data.samples import Samples
from mxtrain.data.skipped import BadSample
from mxtrain.data.text import composed, read_lines
from mxtrain.job.errors import UserError, excerpt, some_of
from mxtrain.settings.data import DataSettings

_FEATURE_NAMES = ("features", "x")

Entry = dict[str, Any]


def read_manifests(source: Source, options: ReadOptions) -> Reading:
    findings, locations, inputs = options.new_findings(), Locations(), _Inputs()
    labels, class_names, ids = TextLabels(), TextLabels(), list[str]()
    pairs: set[tuple[str, str]] = set()
    for path in source.files.values():
        if path in source.optional and options.labels.required and _has_no_labels(path, options):
            findings.skip_file(path, "it has no labels", warn=False)
            continue
        keys = None
        for number, line in enumerate(read_lines(path, options.settings.encoding), 1):
            if not line.strip():
                findings.add_non_sample("empty lines", f"{path.rpartition('/')[2]} line {number}")
                continue
            try:
                entry = _parse(line)
                keys = keys or _find_keys(entry, options, findings)
                own, names = _labels_of(entry, keys[1], options)
                own_id = [str(_required(entry, options.id_column))] if options.id_column else []
                inputs.add(_required(entry, keys[0]), keys[0])
            except BadSample as problem:
                findings.add_bad(f"{path}, line {number}", problem)
                continue
            labels.add(own or names)
            class_names.add(names or own)
            pairs.update(zip(own or [""] * len(names), names, strict=False))
            ids += own_id
            locations.extend(path, "line", [number])
    titles = _titles(pairs)
    found, positions = (class_names if titles is None else labels).finish(
        np.arange(len(locations)), locations.where, options, findings, titles=titles
    )
    samples = Samples.of(inputs.content(locations), found, locations.where, positions, ids)
    return Reading(samples, findings)


def is_manifest(path: str, settings: DataSettings) -> bool:
    """Whether JSON Lines are a manifest, not a table: line 1 has an image or a feature list."""
    try:
        entry = _parse(next(filter(str.strip, read_lines(path, settings.encoding)), ""))
    except (BadSample, UserError):
        return False
    ignored = _attributes((settings.ignore_columns or "").lower())
    return any(key not in ignored for key in _sample_keys(entry))


class _Inputs:
    """Collects image paths, or rows of features."""

    def __init__(self) -> None:
        self._images: list[str] = []
        self._values, self._width = array("f"), 0

    def add(self, sample: Any, key: str) -> None:
        if isinstance(sample, str) and not self._width:
            self._images.append(sample)
            return
        if not isinstance(sample, list) or self._images:
            raise BadSample(f"its {excerpt(key)} has a different type than on earlier lines")
        if len(sample) != (self._width or len(sample)) or not 0 < len(sample) <= MAX_FEATURES:
            wanted = self._width or f"1 to {MAX_FEATURES:,}"
            raise BadSample(f"it has {len(sample)} features, not {wanted}")
        try:
            self._values.extend(array("f", sample))
        except (TypeError, OverflowError):
            raise BadSample(f"its features are not all numbers: {excerpt(sample)}") from None
        self._width = len(sample)

    def content(self, locations: Locations) -> Any:
        if not self._width:
            return ListedImages(self._images, locations)
        return np.frombuffer(self._values, np.float32).reshape(-1, self._width)


def _titles(pairs: set[tuple[str, str]]) -> dict[int, str] | None:
    """Each class number's name. Empty if the labels are not numbers; None if only names matter.

    Ground Truth numbers its classes. Rekognition ignores the number, so people write 1 for all.
    """
    if not all(label.isdecimal() and len(label) < 10 for label, _ in pairs):
        return {} if all(label for label, _ in pairs) else None
    titles = {int(label): name for label, name in pairs}
    return titles if len(set(titles.values())) == len(pairs) else None


def _has_no_labels(path: str, options: ReadOptions) -> bool:
    """Whether every line has only a sample and perhaps an id."""
    lines = filter(str.strip, read_lines(path, options.settings.encoding))
    try:
        return all(
            _parse(n).keys() <= {"source-ref", "image", "id", *_FEATURE_NAMES} for n in lines
        )
    except BadSample:
        return False


def _labels_of(entry: Entry, key: str | None, options: ReadOptions) -> tuple[list[str], list[str]]:
    """A line's labels, and the class names in its metadata. Either may be empty."""
    if not options.settings.label_column and not (key in LABEL_NAMES and key in entry):
        names = _all_class_names(entry)
        if names and (entry.get(key or "") is None or (len(names) > 1 and options.labels.several)):
            return [], names
    if options.labels.continuous and key and key not in entry and "," in key:
        return [n for part in _attributes(key) for n in _labels_of(entry, part, options)[0]], []
    if key is None or entry.get(key) is None:
        if options.labels.required:
            raise BadSample(f"it has no {excerpt(key or 'class-name')}")
        return [], []
    labels = label_texts(entry[key])
    return labels, _names_in_metadata(entry, key, labels)


def _names_in_metadata(entry: Mapping[str, Any], key: str, labels: list[str]) -> list[str]:
    """The class name for each of a line's labels, if its metadata names them all."""
    about = entry.get(f"{key}-metadata")
    if not isinstance(about, dict):
        return []
    by_number = about.get("class-map")
    names = (
        [*map(by_number.get, labels)] if isinstance(by_number, dict) else [about.get("class-name")]
    )
    found = [composed(name.strip()) for name in names if isinstance(name, str) and name.strip()]
    return found if len(found) == len(names) == len(labels) else []


def _all_class_names(entry: Entry) -> list[str]:
    """All class names on a line. Rekognition uses one arbitrarily named attribute per label."""
    keys = (key for key, value in entry.items() if isinstance(value, int | str))
    return list(
        dict.fromkeys(name for key in keys for name in _names_in_metadata(entry, key, [""]))
    )


def _attributes(key: str) -> tuple[str, ...]:
    return tuple(part.strip(" '\"") for part in key.strip("[]").split(","))


def label_texts(label: Any) -> list[str]:
    """A sample's labels, which AWS's manifests write as 3, "3", [0, 1] or "[0, 1]"."""
    if isinstance(label, str) and label.lstrip().startswith("["):
        label = load_json(label)
    labels = label if isinstance(label, list) else [label]
    if not all(isinstance(one, str | int | float) for one in labels):
        raise BadSample(f"its label {excerpt(label)} is not a number, a name or a list of them")
    labels = [int(one) if isinstance(one, float) and one.is_integer() else one for one in labels]
    if isinstance(label, list):  # true is a flag in a list, but a class name by itself
        labels = [int(one) if isinstance(one, bool) else one for one in labels]
    return list(map(str, labels))


def load_json(text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise BadSample(f"it is not valid JSON ({error.msg} at column {error.colno})") from None
    except (ValueError, RecursionError):
        raise BadSample("it is nested too deeply, or contains a number that is too long") from None


def _parse(line: str) -> Entry:
    entry = load_json(line)
    if not isinstance(entry, dict):
        raise BadSample("it is not a JSON object")
    return {key.strip().lower(): value for key, value in entry.items()}


def _required(entry: Entry, key: str) -> Any:
    if entry.get(key.lower()) is None:
        raise BadSample(f"it has no {excerpt(key)}")
    return entry[key.lower()]


def _sample_keys(entry: Entry) -> list[str]:
    """The attributes that may contain the sample, most likely first."""
    texts = {key: value for key, value in entry.items() if isinstance(value, str)}
    keys = [key for key in texts if key == "source-ref"]
    keys += [key for key, text in texts.items() if key.endswith("-ref") or is_image_name(text)]
    return keys + [key for key in _FEATURE_NAMES if isinstance(entry.get(key), list)]


def _find_keys(entry: Entry, options: ReadOptions, findings: Findings) -> tuple[str, str | None]:
    """The sample's attribute and the label's. None means every attribute that names a class."""
    has = some_of([excerpt(key) for key in entry]) or "nothing"
    if not (sample := next(iter(_sample_keys(entry)), None)):
        raise BadSample(f"it has no 'source-ref' and no 'features', only {has}")
    if label_column := options.settings.label_column:
        findings.label = f"the attribute {excerpt(label_column)}"
        findings.target_names = _attributes(label_column.lower())
        return sample, label_column.lower()
    if options.labels.continuous and (targets := options.target_names):
        # The targets pose_0 and pose_1 came from a list named pose.
        for keys in (targets, (targets[0].removesuffix("_0"),)):
            if set(keys) <= set(entry):
                return sample, ",".join(keys)
    others = [key for key in entry if key != sample and not key.endswith("-metadata")]
    # Ground Truth names the label after the labelling job, and adds metadata under that name.
    of_jobs = [key for key in others if f"{key}-metadata" in entry]
    labels = [key for key in LABEL_NAMES if key in others][:1] or of_jobs
    if len(labels) > 1 and options.labels.several and _all_class_names(entry):
        findings.label = "each attribute's class-name"
        return sample, None
    if not options.labels.required and len(labels) != 1:
        return sample, LABEL_NAMES[0]
    if len(labels := labels or others) != 1:
        raise BadSample(
            f"it is not clear which of {has} is the label (set label_column, or multi_label=true "
            "if they all are)"
        )
    if findings.label is None:
        findings.label, findings.target_names = f"the attribute {excerpt(labels[0])}", (labels[0],)
        if rivals := [excerpt(key) for key in others if key != labels[0]]:
            findings.guesses.append(Guess("the label", findings.label, rivals, "label_column"))
        if rivals := [excerpt(key) for key in of_jobs if key != labels[0]]:
            findings.refuse(
                f"Both {findings.label} and {some_of(rivals)} come from a labelling job. Set "
                "label_column to the one to predict."
            )
    return sample, labels[0]
