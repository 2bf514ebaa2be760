"""The error that a server answers with 400."""

from mxtrain.job.errors import UserError


class BadInput(UserError):
    """The samples do not suit the model."""
