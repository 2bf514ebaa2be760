"""Errors that are written for the person who runs the job."""

from mxtrain.job.escaping import without_metrics


class JobError(Exception):
    """A failure whose message says what went wrong and what to do; shown with no traceback."""


class UserError(JobError):
    """The job's own hyperparameters, data or files are at fault, so a retry cannot help."""


class PeerLost(JobError):
    """Another process of the job went away. This is an effect; the cause is reported elsewhere."""


class PeerFailed(PeerLost):
    """Another worker failed with this message, which has reached every worker."""


class RestartNeeded(JobError):
    """This process is unusable, but a new one with these environment variables can do the job.

    The message is shown where no restart is possible, so it names what the user can set.
    """

    def __init__(self, message: str, variables: dict[str, str]) -> None:
        super().__init__(message)
        self.variables = variables


def first_line(error: BaseException) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:300]


def excerpt(value: object, limit: int = 60) -> str:
    """Quote a user's value, short enough to leave room for the remedy in a failure file."""
    text = without_metrics(repr(value))
    return text if len(text) <= limit else text[: limit - 3] + "..."


def some_of(names: list[str], limit: int = 8) -> str:
    """Join the first few names and count the rest."""
    shown = ", ".join(names[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit} more"
