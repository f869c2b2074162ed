"""Carries the job's output from its pipes to the log, and for `tsq run` to the terminal.

The job gets pipes and not the file, since `echo x >/dev/stderr` would truncate a file, and a full
disk would kill the job.
"""

import fcntl
import functools
import mmap
import os
import select
import time
from collections import deque
from collections.abc import Callable

from tsq.attempt.directory import Attempt
from tsq.attempt.log import LogWriter
from tsq.core.job.record import Task
from tsq.core.units import KIB, MIB
from tsq.linux import abi
from tsq.runner.terminal import Console, open_plain

_TAIL_BYTES = 128 * KIB
_NEWS_BYTES = 32 * KIB
_SMALL_PIPE, _LARGE_PIPE = 64 * KIB, MIB
_READS_OF_A_PTY = 64  # Each gives 4 KiB at most.


class Stream:
    """A pipe or a pseudo-terminal.

    While its echo is behind it is not read, so a slow pager holds up only the job.
    """

    def __init__(
        self,
        log: LogWriter,
        echo: int | None,
        pty: tuple[int, int] | None = None,
        crlf: bool = False,
    ) -> None:
        self.source, self.sink = pty or os.pipe()
        self.is_pty, self._crlf, self._held_back = bool(pty), crlf, b""
        os.set_blocking(self.source, False)
        self.name = f"pipe:[{os.fstat(self.source).st_ino}]"
        self.log, self.echo = log, echo
        self.backlog = memoryview(b"")
        self.is_open = True
        self._buffer = memoryview(mmap.mmap(-1, _LARGE_PIPE, mmap.MAP_PRIVATE))
        self._is_enlarged = False

    def read(self) -> memoryview:
        """All that the pipe holds. The buffer is used again, since fresh memory is slow."""
        try:
            size = os.readv(self.source, [self._buffer])
        except BlockingIOError:
            return self._buffer[:0]
        except OSError:  # How a pseudo-terminal ends.
            size = 0
        if not size:
            self.close()
        elif size >= _SMALL_PIPE and not self._is_enlarged:
            self._enlarge()
        return self._buffer[:size]

    def as_logged(self, data: memoryview) -> memoryview:
        """With plain newlines, which a read may have split."""
        if not self._crlf:
            return data
        # The terminal adds its return even after one that the program wrote.
        text = (self._held_back + data).replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n")
        self._held_back = text[len(text.rstrip(b"\r")) :][-2:] if data else b""
        return memoryview(text)[: len(text) - len(self._held_back)]

    def _enlarge(self) -> None:
        """Only for a job that fills its pipe, since a user's pipes share one allowance."""
        self._is_enlarged = True
        try:
            fcntl.fcntl(self.source, abi.F_SETPIPE_SZ, _LARGE_PIPE)
        except OSError:
            pass

    def echo_some(self) -> None:
        assert self.echo is not None
        try:
            self.backlog = self.backlog[os.write(self.echo, self.backlog[: select.PIPE_BUF]) :]
        except BlockingIOError:
            select.select([], [self.echo], [])
        except OSError:
            # The reader has gone, and the job should find that out as it would in a pipeline.
            self.backlog = memoryview(b"")
            self.close()

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            os.close(self.source)


class Output:
    def __init__(
        self,
        attempt: Attempt,
        task: Task,
        echo: bool,
        console: Console | None,
        watcher: Callable[[memoryview], None],
    ) -> None:
        self.log = LogWriter(attempt.log, task.max_log)
        errors = LogWriter(attempt.error_log, task.max_log) if task.split_stderr else self.log
        pty = (console.ours, console.theirs) if console else open_plain() if task.tty else None
        self.streams = [Stream(self.log, 1 if echo else None, pty, crlf=bool(console))]
        if task.split_stderr or (echo and not (pty and os.path.sameopenfile(1, 2))):
            self.streams.append(Stream(errors, 2 if echo else None))
        self.last_at = time.monotonic()
        self._news = bytearray()
        self._unseen = 0
        self._watcher = watcher
        self._tail: deque[bytes] = deque()
        self._tail_size = 0

    def waits(self) -> dict[int, tuple[int, Callable[[], object]]]:
        """For each descriptor to poll: the event, and what to do then."""
        waits: dict[int, tuple[int, Callable[[], object]]] = {}
        for stream in self.streams:
            if stream.backlog and stream.echo:
                # One at a time: both may lead to one pipe, with room for a single write.
                if stream is next(each for each in self.streams if each.backlog):
                    waits[stream.echo] = select.POLLOUT, stream.echo_some
                self.last_at = time.monotonic()
            elif stream.is_open:
                waits[stream.source] = select.POLLIN, functools.partial(self._copy, stream)
        return waits

    def _copy(self, stream: Stream) -> int:
        if (raw := stream.read()) and stream.echo:
            stream.backlog = memoryview(bytes(stream.backlog) + raw)
        if data := stream.as_logged(raw):
            self._keep(stream, data)
        return len(raw)

    def _keep(self, stream: Stream, data: memoryview) -> None:
        stream.log.write(data)
        self.last_at = time.monotonic()
        self._unseen += len(data)
        self._news += data[: _NEWS_BYTES - len(self._news)]
        self._tail.append(bytes(data[-_TAIL_BYTES:]))
        self._tail_size += len(self._tail[-1])
        while self._tail_size - len(self._tail[0]) >= _TAIL_BYTES:
            self._tail_size -= len(self._tail.popleft())
        self._watcher(data)

    def tail(self, size: int = _TAIL_BYTES) -> bytes:
        """The end of the output, whether or not the disk took it."""
        return b"".join(self._tail)[-size:]

    def take_news(self) -> bytes:
        """The output since the last call; of a flood, its start and its end."""
        rest = min(self._unseen - len(self._news), _NEWS_BYTES)
        news = bytes(self._news) + (self.tail(rest) if rest else b"")
        self._news, self._unseen = bytearray(), 0
        return news

    def drain(self) -> None:
        """One pipe's worth at most, since a writer outside the job may never stop."""
        for stream in self.streams:
            for _ in range(_READS_OF_A_PTY if stream.is_pty else 1):
                if not (stream.is_open and self._copy(stream)):
                    break
            stream.close()
        for log in {stream.log for stream in self.streams}:
            log.close()

    def finish_echo(self) -> None:
        for stream in self.streams:
            while stream.backlog:
                stream.echo_some()
