"""What `mxtrain local` shows a person: a progress bar, and at the end what to do next."""

import contextlib
import json
import os
import re
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mxtrain.job.metrics import as_text
from mxtrain.job.paths import Paths
from mxtrain.job.progress import TICK
from mxtrain.local.hosts import LineHandler
from mxtrain.supervisor.outcome import EXIT_INTERRUPTED
from mxtrain.tasks.registry import TASKS
from mxtrain.tasks.task import Task

_SPEED = re.compile(r"Speed: ([\d.]+) samples/sec")
_ROUTINE = re.compile(r"\] (Epoch\[\d+\] Time cost=|Saved checkpoint-)")


@contextlib.contextmanager
def progress_bar(*, wanted: bool) -> Iterator[LineHandler]:
    if not wanted or not sys.stdout.isatty() or os.environ.get("TERM") == "dumb":
        yield None
        return
    from rich import progress

    columns = (
        progress.BarColumn(),
        progress.TextColumn("{task.fields[steps]}"),
        progress.TextColumn("{task.fields[speed]}"),
        progress.TimeRemainingColumn(),
        progress.TextColumn("left"),
    )
    with progress.Progress(*columns, transient=True, refresh_per_second=4) as bar:
        task = bar.add_task("", total=None, steps="starting", speed="")

        def show(line: str) -> None:
            if tick := TICK.search(line):
                step, steps = map(int, tick.groups())
                # Neither the steps of an earlier run nor a pass for features is a sign of speed.
                if bar.tasks[0].total != steps:
                    bar.reset(task, total=steps, completed=step)
                bar.update(task, completed=step, steps=f"step {step:,} of {steps:,}")
                line = line[: tick.start()]
            if speed := _SPEED.search(line):
                bar.update(task, speed=f"{float(speed[1]):,.0f} samples/s")
            elif line and not _ROUTINE.search(line):
                bar.console.out(line.rstrip("\n"), highlight=False)

        yield show


def summarize(paths: Paths, code: int, task: Task | None, *, has_trained: bool) -> None:
    """`task` is None for a script."""
    metrics, report = paths.output_data / "metrics.json", paths.output_data / "report.html"
    if code == EXIT_INTERRUPTED:
        print(f"Interrupted. To resume, run the same command with --output {_quoted(paths.root)}")
    elif code:
        print(f"The job failed; the reason is above and in {paths.failure}")
    elif not task or not metrics.exists():
        print(f"Model:   {paths.model}")
    else:
        content = json.loads(metrics.read_text())
        final, settings = content["final"], content.get("settings", {})
        task = TASKS.get(settings.get("algorithm", {}).get("value"), task)  # a symbol may imply it
        for warning in content.get("warnings", ()):
            print(f"Warning: {warning}")
        for training in content.get("data", {}).get("sets", ())[:1]:
            if count := (unused := training["ignored_columns"])["count"]:
                print(f"Columns not used ({count:,}): {', '.join(unused['first'])}")
        if not has_trained:
            print("Nothing was trained: this job had finished. To start it again, add --fresh.")
        for line in _figures(task, final, settings):
            print(line)
        for estimate in content.get("held_out", ()):
            print(estimate["text"])
        print(f"Model:   {paths.model}\nMetrics: {metrics}")
        for name, title in task.files.items():
            if title and (file := paths.output_data / name).exists():
                print(f"{title + ':':8} {file}")
        if report.exists():
            print(f"Report:  {report}")
        print(f"Next:    {_program()} predict {_quoted(paths.model)} FILE_OR_FOLDER")


def _figures(task: Task, final: dict[str, Any], settings: dict[str, Any]) -> Iterator[str]:
    """The task's headline metrics and the selected one, on held-out data if there is any."""
    selected = settings.get("selection_metric", {}).get("value")
    names = dict.fromkeys([*task.headline, selected])
    held_out = [split for split in ("validation", "test") if f"{split}_samples" in final]
    for split in held_out or ["train"]:
        found = {name: final.get(f"{split}_{name}") for name in names}
        shown = [f"{name}: {as_text(v, 4)}" for name, v in found.items() if v is not None]
        count = f" on {final[f'{split}_samples']} samples" if held_out else ""
        if shown:
            yield f"{split.capitalize() if held_out else 'Training'} {', '.join(shown)}{count}"


def _program() -> str:
    """As it was called, since it may not be on the PATH."""
    return _quoted(sys.argv[0]) if Path(sys.argv[0]).name == "mxtrain" else "mxtrain"


def _quoted(path: Path | str) -> str:
    return shlex.quote(str(path))
