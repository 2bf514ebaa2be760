"""The manual's pages and examples, and the files that the examples name."""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd

from tests.data.helpers import encoded, pixels, write

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
DIGITS = ROOT / "src/mxtrain/local/digits.npz"


def blocks(language=r"\w*"):
    """Each fenced block as (page, language, text), in the manual's order."""
    return [
        (str(page.relative_to(ROOT)), kind, text)
        for page in PAGES
        for kind, text in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.S | re.M)
        if re.fullmatch(language, kind)
    ]


def commands(*starts):
    """The words of each shell command that starts in one of these ways."""
    lines = (line for *_, text in blocks("sh") for line in text.replace("\\\n", " ").splitlines())
    found = [shlex.split(line, comments=True) for line in lines if line.startswith(starts)]
    assert found
    return found


def write_inputs(home):
    for folder in ("photos", "other-photos"):
        for number in range(10):
            name = f"{('cat', 'dog')[number // 5]}/{number}.jpg"
            write(home / folder / name, encoded(pixels(number, 40, 40), "JPEG"))
    shutil.copy(home / "photos/cat/0.jpg", home / "photo.jpg")

    (home / "local_test").symlink_to(ROOT / "local_test")
    shutil.copy(ROOT / "local_test/examples/with_handlers.py", home / "train.py")
    write(home / "data/digits.npz", DIGITS.read_bytes())
    write(home / "samples.json", json.dumps(np.load(DIGITS)["x_test"][:5].tolist()))

    random = np.random.default_rng(0)
    table = pd.DataFrame({"customer_id": range(100, 160), "age": random.integers(18, 80, 60)})
    table["city"] = random.choice(["Oslo", "Lima"], 60)
    table["joined"] = pd.date_range("2024-01-01", periods=60).astype(str)
    table.to_csv(home / "new-customers.csv", index=False)
    table["churned"] = np.where(table.age > 50, "yes", "no")
    table.to_csv(home / "customers.csv", index=False)
    table.to_excel(home / "sales.xlsx", index=False)
    areas = random.uniform(40, 200, 60).round(1)
    pd.DataFrame({"area": areas, "price": areas * 3.5}).to_csv(home / "houses.csv", index=False)
