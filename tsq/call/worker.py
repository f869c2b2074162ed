"""Makes one call, inside its job."""

import functools
import os
import sys
import traceback
from collections.abc import Callable
from typing import Any

from tsq.attempt.directory import Attempt
from tsq.call import pickling, stored
from tsq.call.plain import as_result
from tsq.core.errors import TsqError
from tsq.core.job.record import Task
from tsq.home.paths import Home
from tsq.linux import files

# Lightning starts its other ranks by running this module again, as multiprocessing does. This has
# the pid of the first process, which alone answers; the call's key; and the attempt's directory.
_RUNNING = "TSQ_CALL"


def _import_path(task: Task, callers: list[str]) -> list[str]:
    """Under `--snapshot`, what was in the work tree is in its copy."""
    if not (copy := task.snapshot):
        return callers

    def in_copy(entry: str) -> str:
        inside = os.path.relpath(os.path.realpath(entry), copy["root"])
        moved = os.path.normpath(f"{copy['path']}/{inside}")
        is_moved = not inside.startswith("..") and entry not in sys.path and os.path.exists(moved)
        return moved if is_moved else entry

    return list(map(in_copy, callers))


def _attempt() -> Attempt:
    home = Home(os.environ[stored.VARIABLE].partition(":")[2])
    return Attempt(home, int(os.environ["TSQ_JOB_ID"]), int(os.environ["TSQ_ATTEMPT"]))


def define(main: dict[str, Any]) -> Callable[[], Any]:
    """Makes `main` the caller's, and returns the call."""
    attempt, key = _attempt(), os.environ[_RUNNING].split(":")[1]
    if (spec := attempt.spec()) is None:
        raise TsqError(f"{attempt.path} has no readable spec.json")
    call = stored.load_call(attempt.home, spec.task.context, key)
    sys.path[:], sys.argv[:] = _import_path(spec.task, call.caller.path), call.caller.argv
    function = pickling.unpack(call.function, main)
    args, kwargs = pickling.unpack(call.arguments, main)
    return functools.partial(function, *args, **kwargs)


def _call(main: dict[str, Any]) -> Any:
    try:
        return define(main)()
    except SystemExit as leaving:
        if isinstance(leaving.code, str):
            raise TsqError(f"it exited: {leaving.code}") from None
        if leaving.code:
            raise
        return None


def _failure(error: Exception) -> stored.Returned:
    frames = error.__traceback__
    while frames and frames.tb_next and frames.tb_frame.f_code.co_filename == __file__:
        frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames))
    print(text, end="", file=sys.stderr)
    try:
        return stored.Returned(pickling.dumps(error, "the exception"), text)
    except TsqError:
        return stored.Returned(b"", text)


def _answer(attempt: Attempt, value: object) -> None:
    # First, so that `tsq results` has the figures even if the value cannot be pickled.
    if not os.path.exists(attempt.result_file) and (result := as_result(value)):
        files.write_json(attempt.result_file, result)
    pickled = pickling.dumps(value, "the returned value")
    stored.save_returned(attempt.value_file, stored.Returned(pickled))


def main(namespace: dict[str, Any]) -> int:
    attempt = _attempt()
    if not os.environ.get(_RUNNING, "").endswith(f":{attempt.path}"):
        os.environ[_RUNNING] = f"{os.getpid()}:{sys.argv[2]}:{attempt.path}"
    first = int(os.environ[_RUNNING].partition(":")[0])
    try:
        value = _call(namespace)
        if os.getpid() == first:
            _answer(attempt, value)
    except Exception as error:
        failure = _failure(error)
        if os.getpid() == first:
            stored.save_returned(attempt.value_file, failure)
        return 1
    return 0
