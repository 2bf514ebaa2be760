"""Runs contenders in turn, so that a machine's moods fall on all of them alike."""

import statistics


def medians(contenders, rounds):
    """`contenders` are functions by name, each of which gives one figure."""
    figures = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, measure in contenders.items():
            figures[name].append(measure())
    return {name: statistics.median(each) for name, each in figures.items()}


def print_row(what, ours, theirs, ratio, target, met):
    verdict = "" if met is None else "met" if met else "MISSED"
    print(f"| {what} | {ours} | {theirs} | {ratio} | {target} | {verdict} |", flush=True)
