"""Makes several calls in one job, and keeps what each gave back as soon as it has.

They go to one file for all the job's attempts, so a later attempt repeats none that has returned.
Each record is a line with the call's place, a size and a checksum, and then a `Returned`.
"""

import os
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tsq.call import pickling, worker
from tsq.call.stored import Returned
from tsq.linux import files

_FILE = "chunk.pickles"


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


def _make_call(call: Callable[[], Any]) -> tuple[Returned, Exception | None]:
    try:
        return Returned(pickling.dumps(worker.outcome_of(call), "the returned value")), None
    except Exception as error:
        return worker.failure(error), error


def run(function: Callable[..., Any], *calls: Sequence[Any]) -> Finished:
    """Make every call that has yet to return. Then raise the first exception, if there was one."""
    attempt = worker.attempt_directory()
    path, first_error = f"{os.path.dirname(attempt)}/{_FILE}", None
    with open(files.create(path, os.O_RDWR), "r+b") as file:
        records, end = records_in(file.read())
        done = {place for place, record in records.items() if record.traceback is None}
        del records
        if os.path.exists(f"{path}.whole"):  # Someone has asked for all of it again.
            done, end = set(), 0
        if worker.is_the_first_process():
            file.truncate(file.seek(end))
            files.remove(f"{path}.whole")
        for place in sorted(set(range(len(calls))) - done):
            returned, error = _make_call(partial(function, *calls[place]))
            # A function that saves at a signal and returns has not finished.
            if os.path.exists(f"{attempt}/stopping"):
                raise SystemExit(1)
            first_error = first_error or error
            if worker.is_the_first_process():
                record = returned.to_bytes()
                file.writelines([b"%d %d %d\n" % (place, len(record), zlib.crc32(record)), record])
                file.flush()
        os.fsync(file.fileno())
    if first_error:
        raise first_error
    os.close(files.create(f"{path}.whole"))
    return Finished(len(calls))


def after(
    initialize: Callable[[], object], function: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    initialize()
    return function(*args, **kwargs)
