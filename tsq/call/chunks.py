"""Makes several calls in one job, and keeps what each gave back as soon as it has.

They go to one file for several attempts, so a later one repeats no call that has returned.
Each record is a line with the call's place, a size and a checksum, and then a `Returned`.
"""

import os
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tsq.call import pickling, worker
from tsq.call.stored import Returned
from tsq.core.errors import TsqError
from tsq.linux import files

NO_FAIL_ON = "fail_on cannot tell which call of a chunk has printed a line; raise in the function"


class Finished:
    """The value of a chunk's own job."""

    def __init__(self, count: int) -> None:
        self.count = count


def records_in(content: bytes) -> tuple[dict[int, Returned], int]:
    """Return each call's latest record, and where they end. A kill may have cut the last short."""
    records, end = {}, 0
    while (line_end := content.find(b"\n", end)) >= 0:
        try:
            place, size, checksum = map(int, content[end:line_end].split())
        except ValueError:
            break
        record = content[line_end + 1 : line_end + 1 + size]
        if len(record) != size or zlib.crc32(record) != checksum:
            break
        records[place], end = Returned.from_pieces([record]), line_end + 1 + size
    return records, end


def file_of(job_directory: str, attempt: int) -> str:
    """Return an attempt's file. One after a success was asked for anew, and starts afresh."""
    first = attempt
    while first > 1:
        result = files.read_json(f"{job_directory}/{first - 1}/result.json") or {}
        if result.get("state") == "succeeded":
            break
        first -= 1
    return f"{job_directory}/chunk-{first}.pickles"


def _make_call(call: Callable[[], Any]) -> Returned:
    """No exception is kept, since its frames would hold on to the GPU's memory."""
    pid = os.getpid()
    try:
        try:
            value = worker.outcome_of(call)
        except SystemExit as leaving:
            if os.getpid() != pid:
                raise
            raise TsqError(f"it exited with code {leaving.code}") from None
        returned = Returned(pickling.dumps(value, "the returned value"))
    except Exception as error:
        returned = worker.failure(error)
    if os.getpid() != pid:  # The call has forked, and this is its child.
        raise SystemExit(int(returned.traceback is not None))
    return returned


def _exception_in(failed: Returned) -> Any:
    try:
        return pickling.loads(failed.pickled)
    except Exception:
        return TsqError((failed.traceback or "").strip().rpartition("\n")[2])


def run(function: Callable[..., Any], *calls: Sequence[Any]) -> Finished:
    """Make every call that has yet to return. Then raise the first exception, if there was one."""
    attempt, first_failure = worker.attempt_directory(), None
    if (files.read_json(f"{attempt}/spec.json") or {})["task"].get("fail_on"):
        raise TsqError(NO_FAIL_ON)
    job_directory, number = os.path.split(attempt)
    with open(files.create(file_of(job_directory, int(number)), os.O_RDWR), "r+b") as file:
        records, end = records_in(file.read())
        done = {place for place, record in records.items() if record.traceback is None}
        del records
        if worker.is_the_first_process():
            file.truncate(file.seek(end))
        for place in sorted(set(range(len(calls))) - done):
            returned = _make_call(partial(function, *calls[place]))
            # A function that saves at a signal and returns has not finished.
            if os.path.exists(f"{attempt}/stopping"):
                raise SystemExit(1)
            if returned.traceback is not None:
                first_failure = first_failure or returned
            if worker.is_the_first_process():
                record = returned.to_bytes()
                file.writelines([b"%d %d %d\n" % (place, len(record), zlib.crc32(record)), record])
                file.flush()
        os.fsync(file.fileno())
    if first_failure:
        raise _exception_in(first_failure)
    return Finished(len(calls))


def after(
    initialize: Callable[[], object], function: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    try:
        initialize()
    except SystemExit:
        raise TsqError("the initializer exited") from None
    worker.Start.is_over()
    return function(*args, **kwargs)
