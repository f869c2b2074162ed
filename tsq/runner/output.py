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
from tsq.linux.process import STDERR, STDOUT
from tsq.runner.terminal import Console, Pty, open_plain
from tsq.runner.waits import Wait, Waits

# So much of the end of the output is kept in memory.
_TAIL_BYTES = 128 * KIB
# Of a flood between two samples, `take_news` gives so much of its start, and as much of its end.
_NEWS_BYTES = 32 * KIB
# A pipe's size as the kernel makes it, and as it is enlarged.
_SMALL_PIPE, _LARGE_PIPE = 64 * KIB, MIB
# So many reads drain a pseudo-terminal, since each gives 4 KiB at most.
_READS_OF_A_PTY = 64
# At most so many carriage returns before a newline are a part of the line's ending.
_MOST_RETURNS = 2


class Stream:
    """A pipe or a pseudo-terminal, which the job writes at `sink` and the runner reads at `source`.

    `echo` is the descriptor, if any, to which `tsq run` copies the output. While that copy is
    behind, the stream is not read, so a slow pager holds up only the job. `crlf` means that the
    terminal turns each newline into a carriage return and a newline.
    """

    def __init__(
        self,
        log: LogWriter,
        echo: int | None,
        pty: Pty | None = None,
        crlf: bool = False,
    ) -> None:
        self.source, self.sink = pty or os.pipe()
        self.is_pty = pty is not None
        self._crlf = crlf
        self._pending_returns = b""  # Carriage returns whose newline may come in the next read.
        os.set_blocking(self.source, False)
        self.name = f"pipe:[{os.fstat(self.source).st_ino}]"
        self.log, self.echo = log, echo
        self.backlog = memoryview(b"")  # What has been read, and is yet to be echoed.
        self.is_open = True
        self._buffer = memoryview(mmap.mmap(-1, _LARGE_PIPE, mmap.MAP_PRIVATE))
        self._is_enlarged = False

    def read(self) -> memoryview:
        """Return all that the stream holds, and close the stream if it has ended.

        The result is valid only until the next read, which uses the same buffer: fresh memory is
        slow.
        """
        try:
            size = os.readv(self.source, [self._buffer])
        except BlockingIOError:
            return self._buffer[:0]
        except OSError:  # A pseudo-terminal ends with an error, not with an empty read.
            size = 0
        if not size:
            self.close()
        elif size >= _SMALL_PIPE and not self._is_enlarged:
            self._enlarge()
        return self._buffer[:size]

    def as_logged(self, data: memoryview) -> memoryview:
        """Return the data with plain newlines, even where a read has split a line's ending."""
        if not self._crlf:
            return data
        # The terminal adds its return even after one that the program wrote.
        text = (self._pending_returns + data).replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n")
        final_returns = len(text) - len(text.rstrip(b"\r"))
        pending = min(final_returns, _MOST_RETURNS) if data else 0
        self._pending_returns = b"\r" * pending
        return memoryview(text)[: len(text) - pending]

    def _enlarge(self) -> None:
        """Enlarge the pipe of a job that fills it. Not all are, as a user's pipes share a quota."""
        self._is_enlarged = True
        try:
            fcntl.fcntl(self.source, abi.F_SETPIPE_SZ, _LARGE_PIPE)
        except OSError:
            pass

    def echo_some(self) -> None:
        """Echo as much of the backlog as a pipe that polls as ready is sure to take."""
        assert self.echo is not None
        try:
            written = os.write(self.echo, self.backlog[: select.PIPE_BUF])
            self.backlog = self.backlog[written:]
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


def _pty_for(task: Task, console: Console | None) -> Pty | None:
    """Return the pseudo-terminal that the job prints to, or None if it prints to a pipe."""
    if console:
        return console.pty
    return open_plain() if task.tty else None


def _needs_own_stderr(task: Task, echo: bool, pty: Pty | None) -> bool:
    """Return whether the job's stderr must be a second stream, apart from its stdout."""
    if task.split_stderr:
        return True
    if not echo:
        return False
    # `tsq run` keeps the two apart, unless the job has a terminal and both go to one place.
    return not (pty and os.path.sameopenfile(STDOUT, STDERR))


class Output:
    """All of one job's output. Each piece goes to the log, and then to `watcher`."""

    def __init__(
        self,
        attempt: Attempt,
        task: Task,
        echo: bool,
        console: Console | None,
        watcher: Callable[[memoryview], None],
    ) -> None:
        self.log = LogWriter(attempt.log, task.max_log)
        error_log = LogWriter(attempt.error_log, task.max_log) if task.split_stderr else self.log
        pty = _pty_for(task, console)
        # The first is the job's stdout and the last its stderr. They may be one and the same.
        self.streams = [Stream(self.log, STDOUT if echo else None, pty, crlf=console is not None)]
        if _needs_own_stderr(task, echo, pty):
            self.streams.append(Stream(error_log, STDERR if echo else None))
        self.last_at = time.monotonic()  # When the job last printed.
        # The start of the output since `take_news` was last called, and the size of all of it.
        self._news = bytearray()
        self._news_size = 0
        self._watcher = watcher
        self._tail: deque[bytes] = deque()
        self._tail_size = 0

    def waits(self) -> Waits:
        """Return what the runner's loop should poll in order to carry the output."""
        waits: Waits = {}
        is_echoing = False
        for stream in self.streams:
            if stream.backlog and stream.echo is not None:
                # One at a time: both may lead to one pipe, with room for a single write.
                if not is_echoing:
                    waits[stream.echo] = Wait(select.POLLOUT, stream.echo_some)
                    is_echoing = True
                self.last_at = time.monotonic()  # A job that its reader holds up has not stalled.
            elif stream.is_open:
                waits[stream.source] = Wait(select.POLLIN, functools.partial(self._copy, stream))
        return waits

    def _copy(self, stream: Stream) -> int:
        """Read a stream once and pass on what came. Return how many bytes that was."""
        raw = stream.read()
        if raw and stream.echo is not None:
            stream.backlog = memoryview(bytes(stream.backlog) + raw)
        if data := stream.as_logged(raw):
            self._keep(stream, data)
        return len(raw)

    def _keep(self, stream: Stream, data: memoryview) -> None:
        """Give a piece of output to its log, the news, the tail and the watcher."""
        stream.log.write(data)
        self.last_at = time.monotonic()
        self._news_size += len(data)
        self._news += data[: _NEWS_BYTES - len(self._news)]
        self._tail.append(bytes(data[-_TAIL_BYTES:]))
        self._tail_size += len(self._tail[-1])
        while self._tail_size - len(self._tail[0]) >= _TAIL_BYTES:
            self._tail_size -= len(self._tail.popleft())
        self._watcher(data)

    def tail(self, size: int = _TAIL_BYTES) -> bytes:
        """Return the end of the output, whether or not the disk took it."""
        return b"".join(self._tail)[-size:]

    def take_news(self) -> bytes:
        """Return the output since the last call, or of a flood only its start and its end."""
        news = bytes(self._news)
        end_size = min(self._news_size - len(news), _NEWS_BYTES)
        if end_size:
            news += self.tail(end_size)
        self._news = bytearray()
        self._news_size = 0
        return news

    def drain(self) -> None:
        """Log what the streams still hold, and close them and the logs.

        It reads one pipe's worth at most, since a writer outside the job may never stop.
        """
        for stream in self.streams:
            for _ in range(_READS_OF_A_PTY if stream.is_pty else 1):
                if not stream.is_open or self._copy(stream) == 0:
                    break
            stream.close()
        for log in {stream.log for stream in self.streams}:
            log.close()

    def finish_echo(self) -> None:
        """Echo all that is left, however long its reader takes."""
        for stream in self.streams:
            while stream.backlog:
                stream.echo_some()
