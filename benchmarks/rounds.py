"""Runs contenders in alternation, so that changes in the machine's load affect all alike."""

import numpy as np


def medians(contenders, rounds):
    """Each contender's median. `contenders` maps names to functions that return numbers."""
    figures = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, measure in contenders.items():
            figures[name].append(measure())
    return {name: np.median(each, axis=0) for name, each in figures.items()}


def print_header():
    print("| Work | mxtrain | The other | Ratio | Target | |\n|---|---|---|---|---|---|")


def print_row(what, ours, theirs, ratio, target, met):
    verdict = "" if met is None else "met" if met else "MISSED"
    print(f"| {what} | {ours} | {theirs} | {ratio} | {target} | {verdict} |", flush=True)
