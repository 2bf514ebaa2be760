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
