"""im2rec's .lst files: an index, one or more labels, and a path on each line."""

import csv
import re

import numpy as np

from mxtrain.data.formats.labels import TextLabels
from mxtrain.data.formats.locations import ListedImages, Locations
from mxtrain.data.formats.reader import Reading, ReadOptions, Source
from mxtrain.data.images.files import is_image_name
from mxtrain.data.samples import Samples
from mxtrain.data.tables.numbers import parse_number
from mxtrain.data.text import read_lines
from mxtrain.job.errors import excerpt

_MOST_TITLE_LINES = 20
_SPACED = re.compile(r"((?:[-+]?\d[\d.,]*+ ++)++)(.+)")


def read_lists(source: Source, options: ReadOptions) -> Reading:
    """Read samples in the order of their index, even if im2rec shuffled the list."""
    findings, labels, locations = options.new_findings(), TextLabels(), Locations()
    findings.label, names, indices = "the fields between index and path", [], list[float]()
    for path in source.files.values():
        before, file = len(indices), path.rpartition("/")[2]
        for number, line in enumerate(read_lines(path, options.settings.encoding), 1):
            cells = _cells(line.strip())
            index = parse_number(cells[0]) if cells else None
            may_be_title = len(indices) == before and number <= _MOST_TITLE_LINES
            if not cells or cells[0].startswith("#"):
                findings.add_non_sample(
                    "comments" if cells else "empty lines", f"{file} line {number}"
                )
            elif index is None and may_be_title and not any(map(is_image_name, line.split())):
                findings.add_non_sample("titles", f"{file} line {number}")
            elif index is None or len(cells) < 3:
                problem = (
                    "expected an index, a label and a path separated by tabs, but found "
                    f"{excerpt(line.strip())}"
                )
                findings.add_bad(f"{path}, line {number}", problem)
            else:
                labels.add(cells[1:-1])
                locations.extend(path, "line", [number])
                names.append(cells[-1])
                indices.append(index)
    order = np.argsort(indices, kind="stable")
    found, positions = labels.finish(order, locations.where, options, findings)
    return Reading(
        Samples.of(ListedImages(names, locations), found, locations.where, positions), findings
    )


def _cells(line: str) -> list[str]:
    """Split at tabs, or at the spaces, semicolons or commas that editors turn them into."""
    if "\t" not in line and (spaced := _SPACED.fullmatch(line)) and " " in spaced[1].strip():
        return [*spaced[1].split(), spaced[2]]
    delimiter = next((mark for mark in "\t;," if mark in line), "\t")
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:  # im2rec does not quote, so this quotation mark is part of a name
        cells = line.split(delimiter)
    return [cell.strip() for cell in cells if cell.strip()]
