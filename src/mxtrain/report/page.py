"""Writes report.html, a self-contained page without scripts."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from markupsafe import Markup

from mxtrain.job.files import write_whole
from mxtrain.job.metrics import Metrics, as_text
from mxtrain.report.charts import Curve, colour, line_chart

REPORT_NAME = "report.html"


def render(template: str, **values: object) -> Markup:
    """Fill a template, named by its path in the package, as in "tasks/dec/report.html"."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("mxtrain", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": _number, "colour": colour}
    return Markup(environment.get_template(template).render(values))


def paragraph(text: str) -> Markup:
    return Markup("<p>{}</p>").format(text)


def write_report(
    folder: Path,
    *,
    title: str,
    status: str,
    stages: Sequence[str],
    history: Sequence[Metrics],
    final: Metrics,
    metric_titles: Mapping[str, str],
    settings: Sequence[tuple[str, object, str]],
    sections: Sequence[str],
    choices: Sequence[str] = (),
    data: Sequence[tuple[str, str]] = (),
    warnings: Sequence[str] = (),
    statements: Sequence[str] = (),
) -> None:
    """Write the page.

    `settings` holds rows of name, value and source. `sections` come from `render` or
    `paragraph`; any other string is shown as text.
    """
    names = sorted(final.keys() - {"epoch", "step"}, key=_metric_order)
    page = render(
        "report/page.html",
        title=title,
        status=status,
        history=history,
        step=final["step"],
        metrics={name: final[name] for name in names},
        charts=[
            (heading, list(curves), line_chart(list(curves.values()), from_zero=from_zero))
            for heading, curves, from_zero in _charts(stages, history, metric_titles)
            if curves
        ],
        sections=sections,
        settings=settings,
        choices=choices,
        data=data,
        warnings=warnings,
        statements=statements,
    )
    write_whole(folder / REPORT_NAME, page.encode(errors="backslashreplace"))


def _charts(
    stages: Sequence[str], history: Sequence[Metrics], titles: Mapping[str, str]
) -> Iterator[tuple[str, dict[str, Curve], bool]]:
    """Yield each chart's title, its curves by label, and whether its axis includes zero."""

    def curves(entries: Sequence[Metrics], names: Mapping[str, str]) -> dict[str, Curve]:
        found = {
            label: [(e["epoch"], e[name]) for e in entries if math.isfinite(e.get(name, math.nan))]
            for label, name in names.items()
        }
        return {label: curve for label, curve in found.items() if curve}

    def splits(metric: str) -> dict[str, str]:
        return {split: f"{split}_{metric}" for split in ("train", "validation")}

    for index, stage in enumerate(stages):
        entries = [entry for entry in history if entry.get("stage", 0) == index]
        yield f"Loss, {stage}" if stage else "Loss", curves(entries, splits("loss")), False
    keys = {key.partition("_") for entry in history for key in entry}
    metrics = {name for split, _, name in keys if split in ("train", "validation")}
    for metric in sorted(metrics - {"loss", "samples"}):
        title = titles.get(metric) or metric.replace("_", " ").capitalize()
        yield title, curves(history, splits(metric)), False
    yield "Learning rate", curves(history, {"": "learning_rate"}), True
    rates = [
        {
            "epoch": entry["epoch"],
            "speed": entry["samples"] / entry["seconds"],
            "waiting": 100 * entry["data_seconds"] / entry["seconds"],
        }
        for entry in history
        if entry["seconds"] and "samples" in entry
    ]
    yield "Samples per second", curves(rates, {"": "speed"}), True
    yield "Time waiting for data (%)", curves(rates, {"": "waiting"}), True


def _metric_order(name: str) -> tuple[bool | str, ...]:
    return *(not name.startswith(split) for split in ("test_", "validation_", "train_")), name


def _number(value: float) -> str:
    return as_text(value, 4) if isinstance(value, float) else f"{value:,}"
