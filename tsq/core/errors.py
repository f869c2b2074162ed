"""Errors whose text is one line for a person: the cause, and then what to do about it."""


class TsqError(Exception):
    """A refusal or a failure."""


class UsageError(TsqError):
    """The request itself is wrong, whatever the queue's state."""


class OutcomeUnknown(TsqError):
    """The request was sent and got no answer, so it may or may not have been carried out."""


class NewerFormat(TsqError):
    """A later tsq wrote this, and this one would misread it."""


class WaitTimeout(TsqError):
    """The jobs were still unfinished when the time ran out."""


class Unreachable(TsqError):
    """Another machine does not answer."""


class CutOff(Unreachable, OutcomeUnknown):
    """Another machine was asked for a change, and has not answered since."""
