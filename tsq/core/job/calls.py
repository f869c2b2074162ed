"""The command of a job that is a call of a Python function."""

from collections.abc import Sequence

CALL = ("-P", "-m", "tsq.call.run")  # These words follow a Python.


def is_call(argv: Sequence[str]) -> bool:
    return tuple(argv[1 : 1 + len(CALL)]) == CALL
