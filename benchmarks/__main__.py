"""Compares mxtrain's training speed and overheads with its peers, and prints one table.

Run `python -m benchmarks FASHION_MNIST --torch-python PYTHON` from a checkout, after
`scripts/setup test`, on an idle machine. FASHION_MNIST is a folder of IDX files, and PYTHON is an
interpreter with PyTorch (`scripts/test-torch` creates one). Each result is the median of 5
alternating rounds by default. `--only` selects parts.

The parts `mlp`, `cnn` and `resnet18_v1` measure training throughput against a bare MXNet step,
Gluon, `Module.fit` and PyTorch (see throughput.py). `dec` measures clustering against bare steps,
and its memory (see clustering.py). `starting` and `checkpointing` measure a job's overheads (see
overheads.py).
"""

import argparse
import functools
import sys
from pathlib import Path

from benchmarks import clustering, overheads, throughput
from benchmarks.rounds import print_header

PARTS = {
    **{name: functools.partial(throughput.compare, name) for name in throughput.TARGETS},
    "dec": clustering.compare,
    "starting": overheads.starting,
    "checkpointing": overheads.checkpointing,
}

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument("data", type=Path, help="the folder of Fashion-MNIST's IDX files")
parser.add_argument("--torch-python", default=sys.executable, help="a Python that has PyTorch")
parser.add_argument("--rounds", type=int, default=5)
parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
options = parser.parse_args()
print_header()
for part in options.only:
    PARTS[part](options)
