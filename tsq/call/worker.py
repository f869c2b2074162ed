"""Makes one call, inside its job.

It may be of another version than the job's runner. So it relies only on the stored format of the
attempt's directory, and on none of the code in `attempt/`.
"""

import functools
import os
import sys
import time
import traceback
from collections.abc import Callable, Mapping
from typing import Any

from tsq.call import pickling, stored
from tsq.call.plain import as_result
from tsq.core.errors import TsqError
from tsq.home.paths import Home
from tsq.linux import files

# Lightning starts its other ranks by running this module again, as multiprocessing does. This has
# the pid of the first process, which alone answers; the call's key; and the attempt's directory.
_RUNNING = "TSQ_CALL"


class Start:
    """When the process had got as far as the function itself."""

    ended_at = 0.0

    @classmethod
    def is_over(cls) -> None:
        cls.ended_at = time.monotonic()


def _home() -> Home:
    return Home(os.environ[stored.VARIABLE].partition(":")[2])


def attempt_directory() -> str:
    return f"{_home().job(int(os.environ['TSQ_JOB_ID']))}/{os.environ['TSQ_ATTEMPT']}"


def _import_path(snapshot: Mapping[str, Any] | None, callers: list[str]) -> list[str]:
    """Return the caller's `sys.path`. Under `--snapshot`, the work tree's parts are in its copy."""
    if not snapshot:
        return callers

    def in_copy(entry: str) -> str:
        inside = os.path.relpath(os.path.realpath(entry), snapshot["root"])
        moved = os.path.normpath(f"{snapshot['path']}/{inside}")
        is_moved = not inside.startswith("..") and entry not in sys.path and os.path.exists(moved)
        return moved if is_moved else entry

    return [in_copy(entry) for entry in callers]


def define(main: dict[str, Any]) -> Callable[[], Any]:
    """Put what the caller's `__main__` defined into `main`, and return the call."""
    directory, key = attempt_directory(), os.environ[_RUNNING].split(":")[1]
    if (spec := files.read_json(f"{directory}/spec.json")) is None:
        raise TsqError(f"{directory} has no readable spec.json")
    call = stored.load_call(f"{_home().calls}/{spec['task']['context']}", key)
    sys.path[:] = _import_path(spec["task"].get("snapshot"), call.caller.path)
    sys.argv[:] = call.caller.argv
    function = pickling.unpack(call.function, main)
    args, kwargs = pickling.unpack(call.arguments, main)
    return functools.partial(function, *args, **kwargs)


def is_the_first_process() -> bool:
    return os.getpid() == int(os.environ[_RUNNING].partition(":")[0])


def outcome_of(call: Callable[[], Any]) -> Any:
    try:
        return call()
    except SystemExit as leaving:
        if isinstance(leaving.code, str):
            raise TsqError(f"it exited: {leaving.code}") from None
        if leaving.code:
            raise
        return None


def failure(error: Exception) -> stored.Returned:
    """Print the traceback without tsq's own frames, and return it with the exception."""
    frames = error.__traceback__
    own = os.path.dirname(__file__)
    while frames and frames.tb_next and os.path.dirname(frames.tb_frame.f_code.co_filename) == own:
        frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames))
    print(text, end="", file=sys.stderr)
    try:
        return stored.Returned(pickling.dumps(error, "the exception"), text)
    except TsqError:
        return stored.Returned(b"", text)


def _give_back(directory: str, returned: stored.Returned) -> None:
    stored.write_durably(f"{directory}/value.pickle", returned.to_bytes())


def _answer(directory: str, value: object, seconds: float) -> None:
    # First, so that `tsq results` has the figures even if the value cannot be pickled.
    result_file = f"{directory}/returned.json"
    if not os.path.exists(result_file) and (result := as_result(value)):
        files.write_json(result_file, result)
    _give_back(
        directory, stored.Returned(pickling.dumps(value, "the returned value"), None, seconds)
    )


def main(namespace: dict[str, Any]) -> int:
    directory = attempt_directory()
    if not os.environ.get(_RUNNING, "").endswith(f":{directory}"):
        os.environ[_RUNNING] = f"{os.getpid()}:{sys.argv[2]}:{directory}"
    try:
        call = outcome_of(lambda: define(namespace))
        Start.is_over()
        value = outcome_of(call) if call else None  # A module may exit as it is imported.
        if is_the_first_process():
            _answer(directory, value, time.monotonic() - Start.ended_at)
    except Exception as error:
        returned = failure(error)
        if is_the_first_process():
            _give_back(directory, returned)
        return 1
    return 0
