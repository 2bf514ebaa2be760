"""Keeps a few cases of a sweep in the quick tests."""

import pytest


def mostly_slow(cases, *, quick):
    """Mark a sweep's cases as slow, except those at the indices in `quick`."""
    return [
        pytest.param(
            *(case if isinstance(case, tuple) else (case,)),
            marks=() if index in quick else pytest.mark.slow,
        )
        for index, case in enumerate(cases)
    ]


def slow_except(cases, *kept):
    """The same for a sweep of one parameter, whose quick cases are given by value."""
    cases = list(cases)
    return mostly_slow([(case,) for case in cases], quick=set(map(cases.index, kept)))
