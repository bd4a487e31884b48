"""Failures whose message is meant for the operator: each names the cause and the remedy."""


class MultifrError(Exception):
    """The base of every failure that is shown as a message rather than as a traceback."""


class InvalidInput(MultifrError):
    """A request, file or setting that cannot be accepted as it is."""


class NotFound(MultifrError):
    """A user, item, job or version that does not exist."""


class Conflict(MultifrError):
    """A valid request that the present state rules out."""


class Unavailable(MultifrError):
    """Something that may work when tried again later."""


class TrainingFailed(MultifrError):
    """Too little data, or a fit that diverged."""
