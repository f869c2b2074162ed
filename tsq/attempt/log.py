"""Writes and reads `output.log`.

A log only grows, or is replaced whole when it is cut, so readers may map it.
"""

import errno
import mmap
import os
from collections.abc import Iterator

from tsq.core.units import MIB
from tsq.linux import files

CHUNK = MIB
# Logs leave this much of the disk, for the index and for results.
SPARE_ROOM = MIB
_ROOM_TAKEN_ON_TRUST = 8 * MIB
# `tail` looks no further than this for the start of one line.
LONGEST_LINE = 8 * MIB
_CUT_MARK = b"\n[tsq: the log is cut here (--max-log); %15d bytes so far]\n"
_CUT_MARK_SIZE = len(_CUT_MARK % 0)


def _layout(limit: int) -> tuple[int, int]:
    """Where the mark is in a log that was just cut, and that log's size."""
    return limit // 4, limit * 3 // 4


def _read_range(descriptor: int, start: int, end: int) -> Iterator[bytes]:
    while start < end and (chunk := os.pread(descriptor, min(CHUNK, end - start), start)):
        start += len(chunk)
        yield chunk


class LogWriter:
    """Never fails: what the disk will not take is counted, and the gap is marked later."""

    def __init__(self, path: str, limit: int = 0) -> None:
        self._path, self._limit = path, limit
        self._descriptor = files.create(path, os.O_RDWR | os.O_APPEND)
        self._size = self._written = self._unmarked = self._room = 0
        self.dropped = 0
        self.error: str | None = None

    def write(self, data: memoryview) -> None:
        unwritten = len(data)
        if self.mark_gap():
            unwritten -= self._append(data)
        self._unmarked += unwritten
        self.dropped += unwritten
        if 0 < self._limit < self._size:
            self._cut()

    def mark_gap(self) -> bool:
        """Whether the log is now whole, or says where it is not."""
        if self._unmarked:
            mark = f"\n[tsq: {self._unmarked} bytes were lost here: {self.error}]\n".encode()
            if self._append(mark) == len(mark):
                self._unmarked = 0
        return not self._unmarked

    def _append(self, data: bytes | memoryview) -> int:
        done = 0
        try:
            if len(data) > self._room:
                disk = os.fstatvfs(self._descriptor)
                self._room = min(disk.f_bavail * disk.f_frsize - SPARE_ROOM, _ROOM_TAKEN_ON_TRUST)
                if disk.f_blocks and len(data) > self._room:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            self._room -= len(data)
            while done < len(data):
                done += os.write(self._descriptor, data[done:])
        except OSError as error:
            self.error, self._room = error.strerror, 0
        self._size += done
        self._written += done
        return done

    def _cut(self) -> None:
        """Keep the first quarter of the limit and the last half, which leaves room to grow."""
        head, kept = _layout(self._limit)
        tail = self._size - (kept - head - _CUT_MARK_SIZE)
        try:
            with open(self._path + ".new", "wb", opener=files.create) as shorter:
                shorter.writelines(_read_range(self._descriptor, 0, head))
                shorter.write(_CUT_MARK % self._written)
                shorter.writelines(_read_range(self._descriptor, tail, self._size))
            os.rename(self._path + ".new", self._path)
        except OSError:
            files.remove(self._path + ".new")
            return
        os.close(self._descriptor)
        self._descriptor, self._size = os.open(self._path, os.O_RDWR | os.O_APPEND), kept

    def close(self) -> None:
        self.mark_gap()
        try:
            os.close(self._descriptor)
        except OSError:
            pass  # NFS reports a full disk only now.


def _last_lines(log: mmap.mmap, count: int) -> list[tuple[int, int]]:
    """Where the last lines are. Of a line redrawn after carriage returns, only the last frame."""
    spans: list[tuple[int, int]] = []
    end = len(log)
    for _ in range(count):
        floor = max(0, end - LONGEST_LINE)
        start = log.rfind(b"\n", floor, end - 1) + 1
        line = max(start, floor)
        ending = log[max(line, end - 4) : end]
        frame = max(
            line, log.rfind(b"\r", line, end - len(ending) + len(ending.rstrip(b"\r\n"))) + 1
        )
        if spans and spans[-1][0] == end:
            spans[-1] = frame, spans[-1][1]
        else:
            spans.append((frame, end))
        if not (end := start):
            break
    return spans[::-1]


class LogReader:
    """Reads a log that may not exist yet, and may be cut while it is read."""

    def __init__(self, path: str, limit: int = 0) -> None:
        self._path, self._limit = path, limit
        self._descriptor: int | None = None
        self._position = 0

    def _open(self) -> int | None:
        if self._descriptor is None and os.path.exists(self._path):
            self._descriptor = os.open(self._path, os.O_RDONLY)
        return self._descriptor

    def last_lines(self, count: int) -> Iterator[bytes]:
        """Also moves to the end."""
        if (descriptor := self._open()) is None or not os.fstat(descriptor).st_size:
            return
        with mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ) as log:
            spans, self._position = _last_lines(log, count), len(log)
        for start, end in spans:
            yield from _read_range(descriptor, start, end)

    def news(self) -> Iterator[bytes]:
        """All that was written since the last call."""
        while (descriptor := self._open()) is not None:
            # Replaced or not is asked first: once it is, the old file's size is final.
            replaced = os.path.exists(self._path) and not os.path.samestat(
                os.stat(self._path), os.fstat(descriptor)
            )
            for chunk in _read_range(descriptor, self._position, os.fstat(descriptor).st_size):
                self._position += len(chunk)
                yield chunk
            if not replaced:
                return
            read_so_far = self._position + self._bytes_cut()
            self.close()
            # Where that byte is now; or, if it was cut out too, the mark that says so.
            head, position = _layout(self._limit)[0], read_so_far - self._bytes_cut()
            self._position = position if position >= head + _CUT_MARK_SIZE else head

    def _bytes_cut(self) -> int:
        head, kept = _layout(self._limit)
        descriptor = self._open()
        mark = b"" if descriptor is None else os.pread(descriptor, _CUT_MARK_SIZE, head)
        before, _, after = _CUT_MARK.partition(b"%15d")
        return int(mark[len(before) : -len(after)]) - kept if mark.startswith(before) else 0

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def __enter__(self) -> "LogReader":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def last_bytes(path: str, size: int) -> bytes:
    try:
        with open(path, "rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - size))
            return file.read(size)
    except (FileNotFoundError, IsADirectoryError):
        return b""
