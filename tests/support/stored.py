"""Small jobs whose checkpoints, models and predictions were stored by release 0.1.0.

`python tests/support/stored.py FOLDER [JOB...]` makes them with the installed release. Keep
those in tests/fixtures/stored as they are: they stand for what users have on their disks.
"""

import datetime
import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

import mxtrain

_TINY = {"hidden_units": 4, "epochs": 3, "batch_size": 16, "report": False}
JOBS = {
    "photos": {**_TINY, "network": "mlp", "image_shape": 8, "resize": 10, "batch_size": 4},
    "numeric": {**_TINY, "network": "table_mlp", "algorithm": "regress", "ensemble_size": 1},
    "mixed": {**_TINY, "network": "table_mlp", "ensemble_size": 1, "categorical_columns": "grade"},
    "skipped": {"epochs": 3, "batch_size": 16, "hidden_units": 4, "max_bad_samples": 5},
    "errors": {**_TINY, "network": "table_mlp", "algorithm": "regress", "max_bad_samples": 5},
    "folders": {
        **_TINY,
        "network": "mlp",
        "recipe": "auto",
        "validation_split": 0.2,
        "batch_size": 4,
    },
    "years": {**_TINY, "recipe": "auto", "ensemble_size": 1, "validation_split": 0.2},
    "flags": {**_TINY, "network": "mlp", "batch_size": 4},
}
STOP_AT = 5


class Stop(mxtrain.Callback):
    def on_step_end(self, progress):
        if progress.step == STOP_AT:
            progress.stop()


def write_photos(folder, random):
    from PIL import Image

    for n in range(12):
        (folder / "ab"[n % 2]).mkdir(parents=True, exist_ok=True)
        pixels = random.randint(0, 120, (12 + n, 20, 3)) + n % 2 * 100
        Image.fromarray(pixels.astype(np.uint8)).save(folder / "ab"[n % 2] / f"{n}.png")


def write_odd_folders(folder, random):
    """Two spellings of a class, unlabelled images, copies, dark 16-bit images and unknown names."""
    from PIL import Image

    for n in range(24):
        (own := folder / ("Cat", "cat", "no_label")[n % 3]).mkdir(parents=True, exist_ok=True)
        pixels = np.random.RandomState(n % 6).randint(0, 120, (8 + n % 2, 9)) + n % 3 * 60
        deep = Image.fromarray((pixels * 16).astype(np.uint16))
        deep.save(own / (f"{n}.png" if n < 21 or folder.name == "new" else f"img{n}"), "PNG")


def write_flags(folder, random):
    from PIL import Image

    folder.mkdir(parents=True)
    for n in range(12):
        Image.fromarray(random.randint(0, 255, (6, 6), np.uint8)).save(folder / f"{n}.png")
    rows = "".join(f"{n}.png,{n % 2},{1 - n % 2}\n" for n in range(12))
    (folder / "_classes.csv").write_text("filename,ripe,unripe\n" + rows)


def row_of(name, n, random):
    size, day = random.uniform(1, 9), datetime.date(1960, 1, 1)
    day += datetime.timedelta(int(random.randint(12_000)))
    if name == "years":
        return {"grade": 2 + 5 * (size > 5), "size": f"{size:.2f}", "result": n % 2}
    if name == "skipped":
        return {"a": f"{size:.2f}", "b": "" if n % 25 == 3 else n % 7, "label": int(size > 5)}
    if name == "errors":
        cell = {4: "", 30: "", 31: "", 32: "", 33: "", 34: "", 20: "inf", 21: "#DIV/0!"}.get(
            n, n % 7
        )
        shop, target = ("Total", 59 * 60 // 2) if n == 59 else ("ab"[n % 2], n + 1)
        return {"shop": shop, "a": f"{size:.2f}", "b": cell, "target": target}
    if name == "numeric":
        columns = {"id": 900 + n, "visit_number": n, "size": f"{size:.2f}"}
        columns |= {"zip_code": 10_115 + n % 5, "start_date": f"{day:%Y%m%d}"}
        return columns | {"target": f"{2 * size:.1f}"}
    return {
        **{"customer_id": 900 + n, "size": "" if n % 9 == 0 else f"{size:.2f}".replace(".", ",")},
        **{"city": ("Köln", "Oslo", "")[n % 3], "member": ("true", "false")[n % 4 > 0]},
        **{"born": f"{day:%d.%m.%y}", "seen": f"{day:%Y-%m-%d} {n % 24:02}:30"},
        **{"opens": f"{n % 24}:15", "price": f"{size * 400:.2f} €".replace(".", ",")},
        **{"fee": ("free", "$5", "waived", "free")[n % 4], "grade": ("01", "1.50", "2")[n % 3]},
        **{"weight": f"{n + 40} kg", "term": ("36 months", "60 months")[n % 5 > 1]},
        **{"sold": f"{day:%A, %B %d, %Y}", "age": "unknown" if n % 8 == 1 else 18 + n},
        "label": "yes" if size > 5 else "no",
    }


def write_data(name, folder, seed):
    random = np.random.RandomState(seed)
    if write := {"photos": write_photos, "folders": write_odd_folders, "flags": write_flags}.get(
        name
    ):
        return write(folder, random)
    rows = [row_of(name, n, random) for n in range(12 if seed else 60)]
    lines = (";".join(map(str, cells)) + "\n" for cells in [rows[0], *map(dict.values, rows)])
    folder.mkdir(parents=True)
    (folder / "table.csv").write_text("".join(lines), "utf-8")
    if name == "years" and not seed:
        shutil.copy(folder / "table.csv", folder / "test.csv")


def store(name, folder):
    """A checkpoint from the middle of the job, its final model, and that model's predictions."""
    write_data(name, folder / "train", 0)
    write_data(name, folder / "new", 1)
    with tempfile.TemporaryDirectory() as output:
        mxtrain.fit(train=folder / "train", output=output, callbacks=[Stop()], **JOBS[name])
        (folder / "checkpoints").mkdir()
        shutil.copy(max(Path(output).glob("checkpoints/checkpoint-*")), folder / "checkpoints")
    with tempfile.TemporaryDirectory() as output:
        mxtrain.fit(train=folder / "train", output=output, **JOBS[name])
        shutil.copytree(Path(output, "model"), folder / "model")
    answers = mxtrain.load(folder / "model").predict(folder / "new")
    (folder / "answers.json").write_text(json.dumps(answers.tolist()) + "\n")


if __name__ == "__main__":
    for name in sys.argv[2:] or JOBS:
        store(name, Path(sys.argv[1], name))
