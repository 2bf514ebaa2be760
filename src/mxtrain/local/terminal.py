"""The progress bars of `mxtrain local`, and its closing summary."""

import contextlib
import json
import os
import re
import shlex
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mxtrain.job.metrics import as_text
from mxtrain.job.paths import Paths
from mxtrain.job.progress import TICK, Bars, is_terminal
from mxtrain.local.hosts import LineHandler
from mxtrain.runtime.gpus import SIMULATED_VARIABLE
from mxtrain.supervisor.outcome import EXIT_INTERRUPTED
from mxtrain.tasks.registry import TASKS
from mxtrain.tasks.task import Task

_ROUTINE = re.compile(r"\] (Epoch\[\d+\] (Batch |Time cost=)|Saved checkpoint-)")


@contextlib.contextmanager
def progress_bar(*, wanted: bool) -> Iterator[LineHandler]:
    if not wanted or not is_terminal(sys.stdout):
        yield None
        return
    bars, lock = Bars(sys.stdout), threading.Lock()  # each host's lines come on their own thread

    def show(line: str) -> None:
        with lock:
            if tick := TICK.search(line):
                bars.update(tick[3], int(tick[1]), int(tick[2]))
                line = line[: tick.start()]
            if line and not _ROUTINE.search(line):
                bars.display.console.out(line.rstrip("\n"), highlight=False)

    try:
        yield show
    finally:
        bars.display.stop()


def summarize(
    paths: Paths, code: int, task: Task | None, *, has_trained: bool, is_temporary: bool
) -> None:
    """Print the result and where the files are. `task` is None for a script."""
    metrics, report = paths.output_data / "metrics.json", paths.output_data / "report.html"
    if code == EXIT_INTERRUPTED:
        again = "resume" if task else "start the script again, with its checkpoints"
        # Each run of the demo gets a new folder unless it names one.
        where = f" with --output {_quoted(paths.root)}" if is_temporary else ""
        print(f"Interrupted. To {again}, run the same command{where}")
    elif code:
        print(f"The job failed; the reason is above and in {paths.failure}")
    elif not task or not metrics.exists():
        print(f"Model:   {paths.model}")
        if any(paths.model.glob("*")):
            gpus = os.environ.get(SIMULATED_VARIABLE)
            variable = f"{SIMULATED_VARIABLE}={_quoted(gpus)} " if gpus else ""
            print(f"Next:    {variable}{_program()} serve {_quoted(paths.model)}")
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
            print("Nothing was trained: training had already finished. To start over, add --fresh.")
        for line in _scores(task, final, settings):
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


def _scores(task: Task, final: dict[str, Any], settings: dict[str, Any]) -> Iterator[str]:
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
    """The mxtrain command as it was called, since it may not be on the PATH."""
    return _quoted(sys.argv[0]) if Path(sys.argv[0]).name == "mxtrain" else "mxtrain"


def _quoted(path: Path | str) -> str:
    return shlex.quote(str(path))
