"""Runs the manual's examples of the SageMaker SDK."""

import os
import re
import runpy
from pathlib import Path

ROOT = Path(__file__).absolute().parents[2]


def run_example(page, words, folder, replacements, **given):
    """Run the page's block that contains these words, in `folder`, and return its variables."""
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    (block,) = (each for each in blocks if words in each)
    for pattern, replacement in replacements.items():
        block = re.sub(pattern, replacement, block)
    Path(folder, "example.py").write_text(block)
    os.chdir(folder)
    return runpy.run_path("example.py", given)


def for_local_mode(image, folder, instance_type):
    """The replacements that point an example at this machine."""
    return {
        r"ACCOUNT\.dkr\S+:gpu": image,
        "ACCOUNT": "111122223333",
        r"ml\.\w+\.xlarge": instance_type,
        "s3://BUCKET": f"file://{folder}",
    }
