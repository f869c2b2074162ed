"""Errors whose text is one line for a person: the cause, then the mend."""


class TsqError(Exception):
    """A refusal or a failure."""


class UsageError(TsqError):
    """The request itself is wrong, whatever the queue's state."""


class WaitTimeout(TsqError):
    """The jobs were still unfinished when the time ran out."""
