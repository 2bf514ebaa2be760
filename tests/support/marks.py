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
    """The cases of a sweep, with all but `kept` marked slow."""
    assert all(case in cases for case in kept)
    return [case if case in kept else pytest.param(case, marks=pytest.mark.slow) for case in cases]
