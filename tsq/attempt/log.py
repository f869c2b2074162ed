"""Writes and reads `output.log`.

A log only grows, or is replaced whole when it is cut, so readers may map it into memory. A log that
outgrows its `--max-log` is cut to its start, a mark that says so, and its end.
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
# A writer asks the disk again for its free room after at most so many bytes.
_ROOM_TAKEN_ON_TRUST = 8 * MIB
# `tail` looks no further than this for the start of one line.
LONGEST_LINE = 8 * MIB
_CUT_MARK = b"\n[tsq: the log is cut here (--max-log); %15d bytes so far]\n"
_CUT_MARK_SIZE = len(_CUT_MARK % 0)
# So many bytes at the end of a line may be its ending, as in "\r\r\n".
_LONGEST_LINE_ENDING = 4


def _mark_position(limit: int) -> int:
    """Return where the mark is in a log that has been cut, which is how much of its start stays."""
    return limit // 4


def _size_when_cut(limit: int) -> int:
    """Return the size of a log that has just been cut, which leaves it room to grow."""
    return limit * 3 // 4


def _read_range(descriptor: int, start: int, end: int) -> Iterator[bytes]:
    """Yield a file's bytes from `start` to `end`, a chunk at a time."""
    while start < end and (chunk := os.pread(descriptor, min(CHUNK, end - start), start)):
        start += len(chunk)
        yield chunk


class LogWriter:
    """Appends to a log, and cuts it whenever it outgrows `limit`, unless that is 0.

    A write never fails. What the disk will not take is counted, and the gap is marked in the log
    once there is room.
    """

    def __init__(self, path: str, limit: int = 0) -> None:
        self._path, self._limit = path, limit
        self._descriptor = files.create(path, os.O_RDWR | os.O_APPEND)
        # These all count bytes.
        self._size = 0  # The file's size now.
        self._written = 0  # All that was ever written, including what has been cut out.
        self._room = 0  # What may be written before the disk is asked again.
        self._unmarked = 0  # What was lost, and no mark in the log tells of yet.
        self.dropped = 0  # All that was ever lost.
        self.error: str | None = None  # Why the last of it was lost.

    def write(self, data: memoryview) -> None:
        unwritten = len(data)
        if self.mark_gap():
            unwritten -= self._append(data)
        self._unmarked += unwritten
        self.dropped += unwritten
        if 0 < self._limit < self._size:
            self._cut()

    def mark_gap(self) -> bool:
        """Write into the log how much output was lost. Return whether no gap is left unmarked."""
        if self._unmarked:
            mark = f"\n[tsq: {self._unmarked} bytes were lost here: {self.error}]\n".encode()
            if self._append(mark) == len(mark):
                self._unmarked = 0
        return not self._unmarked

    def _find_room(self, needed: int) -> None:
        """Ask the disk how much may be written, and raise OSError if it is less than needed."""
        disk = os.fstatvfs(self._descriptor)
        self._room = min(disk.f_bavail * disk.f_frsize - SPARE_ROOM, _ROOM_TAKEN_ON_TRUST)
        tells_its_size = disk.f_blocks > 0
        if tells_its_size and needed > self._room:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def _append(self, data: bytes | memoryview) -> int:
        """Write as much of the data as the disk will take, and return how much that was."""
        done = 0
        try:
            if len(data) > self._room:
                self._find_room(len(data))
            self._room -= len(data)
            while done < len(data):
                done += os.write(self._descriptor, data[done:])
        except OSError as error:
            self.error, self._room = error.strerror, 0
        self._size += done
        self._written += done
        return done

    def _cut(self) -> None:
        """Replace the log with its start, a quarter of the limit, and its end, half of it."""
        head_size, new_size = _mark_position(self._limit), _size_when_cut(self._limit)
        tail_size = new_size - head_size - _CUT_MARK_SIZE
        tail_start = self._size - tail_size
        try:
            with open(self._path + ".new", "wb", opener=files.create) as shorter:
                shorter.writelines(_read_range(self._descriptor, 0, head_size))
                shorter.write(_CUT_MARK % self._written)
                shorter.writelines(_read_range(self._descriptor, tail_start, self._size))
            os.rename(self._path + ".new", self._path)
        except OSError:
            files.remove(self._path + ".new")
            return
        os.close(self._descriptor)
        self._descriptor = os.open(self._path, os.O_RDWR | os.O_APPEND)
        self._size = new_size

    def close(self) -> None:
        self.mark_gap()
        try:
            os.close(self._descriptor)
        except OSError:
            pass  # NFS reports a full disk only now.


def _last_frame_start(log: mmap.mmap, line_start: int, line_end: int) -> int:
    """Return where the last frame begins, of a line that carriage returns may have redrawn."""
    last_few = log[max(line_start, line_end - _LONGEST_LINE_ENDING) : line_end]
    ending_size = len(last_few) - len(last_few.rstrip(b"\r\n"))
    last_return = log.rfind(b"\r", line_start, line_end - ending_size)
    return line_start if last_return == -1 else last_return + 1


def _last_lines(log: mmap.mmap, count: int) -> list[range]:
    """Return the parts of a log that hold its last lines, in order.

    Of a line that was redrawn, as a progress bar is, they hold only the last frame.
    """
    spans: list[range] = []  # The last comes first.
    end = len(log)
    for _ in range(count):
        earliest = max(0, end - LONGEST_LINE)
        newline = log.rfind(b"\n", earliest, end - 1)
        line_start = earliest if newline == -1 else newline + 1
        start = _last_frame_start(log, line_start, end)
        if spans and spans[-1].start == end:  # Lines that touch are read in one go.
            spans[-1] = range(start, spans[-1].stop)
        else:
            spans.append(range(start, end))
        if newline == -1:
            break
        end = line_start
    spans.reverse()
    return spans


class LogReader:
    """Reads a log that may not exist yet, and may be cut while it is read."""

    def __init__(self, path: str, limit: int = 0) -> None:
        self._path, self._limit = path, limit
        self._descriptor: int | None = None
        self._position = 0

    def _open(self) -> int | None:
        """Return the log's descriptor, opening it if need be, or None while there is no log."""
        if self._descriptor is None and os.path.exists(self._path):
            self._descriptor = os.open(self._path, os.O_RDONLY)
        return self._descriptor

    def last_lines(self, count: int) -> Iterator[bytes]:
        """Yield the log's last lines in chunks, and move to its end, where `news` goes on."""
        descriptor = self._open()
        if descriptor is None or os.fstat(descriptor).st_size == 0:
            return
        with mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ) as log:
            spans = _last_lines(log, count)
            self._position = len(log)
        for span in spans:
            yield from _read_range(descriptor, span.start, span.stop)

    def read_new(self) -> Iterator[bytes]:
        """Yield, in chunks, all that was written since the last call."""
        while (descriptor := self._open()) is not None:
            # This is asked before the read: once the file is replaced, its size is final.
            replaced = os.path.exists(self._path) and not os.path.samestat(
                os.stat(self._path), os.fstat(descriptor)
            )
            for chunk in _read_range(descriptor, self._position, os.fstat(descriptor).st_size):
                self._position += len(chunk)
                yield chunk
            if not replaced:
                return
            self._move_to_new_file()

    def _move_to_new_file(self) -> None:
        """Find the next unread byte in the shorter file that has replaced the open one."""
        place = self.place
        self.close()
        self.go_to(place)

    @property
    def place(self) -> int:
        """How many bytes the job had printed before the next unread one."""
        is_in_the_start = self._position <= _mark_position(self._limit)
        return self._position + (0 if is_in_the_start else self._bytes_cut())

    def go_to(self, place: int) -> None:
        mark_at, bytes_cut = _mark_position(self._limit), self._bytes_cut()
        if place <= mark_at or not bytes_cut:
            self._position = place
        elif place - bytes_cut >= mark_at + _CUT_MARK_SIZE:
            self._position = place - bytes_cut
        else:  # That byte was cut out too, so go on from the mark that says so.
            self._position = mark_at

    def _bytes_cut(self) -> int:
        """Return by how many bytes the open file is shorter than all that the job has printed."""
        descriptor = self._open()
        if descriptor is None:
            return 0
        mark = os.pread(descriptor, _CUT_MARK_SIZE, _mark_position(self._limit))
        before, _, after = _CUT_MARK.partition(b"%15d")
        if not mark.startswith(before):
            return 0
        written_until_cut = int(mark[len(before) : -len(after)])
        return written_until_cut - _size_when_cut(self._limit)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def __enter__(self) -> "LogReader":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def last_bytes(path: str, size: int) -> bytes:
    """Return up to `size` bytes from the end of a file, or none if there is no such file."""
    try:
        with open(path, "rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - size))
            return file.read(size)
    except (FileNotFoundError, IsADirectoryError):
        return b""
