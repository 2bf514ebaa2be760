"""Errors for samples that a model cannot accept."""

from collections.abc import Iterable

from mxtrain.job.errors import UserError, some_of


class BadInput(UserError):
    """The samples do not fit the model. A server responds with `status`."""

    status = 400


class TooLarge(BadInput):
    status = 413


def needs_names(inputs: Iterable[str]) -> BadInput:
    return BadInput(
        f"The model has the inputs {some_of(list(inputs))}. Pass them by name, as NPZ, JSON or "
        "JSON Lines, or in Python as a dict."
    )
