"""mxtrain beside its peers, as one table. Each figure is the median of alternating rounds."""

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
