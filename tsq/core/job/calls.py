"""The command of a job that is a call of a Python function."""

from collections.abc import Sequence

CALL = ("-P", "-m", "tsq.call.run")  # They stand between a Python and the function's name.
MOST_RESULT_BYTES = 64 << 10  # Of `$TSQ_RESULT`, to which a call's value goes.


def is_call(argv: Sequence[str]) -> bool:
    return tuple(argv[1 : 1 + len(CALL)]) == CALL


def function_of(argv: Sequence[str]) -> str | None:
    """Return the name of the function that this command calls, or None if it is no call."""
    place = 1 + len(CALL)
    return argv[place] if is_call(argv) and len(argv) > place else None
