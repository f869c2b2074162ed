"""Things a process does to itself."""

import ctypes
import os
import signal

_PR_SET_PDEATHSIG, _PR_SET_NAME, _PR_SET_CHILD_SUBREAPER = 1, 15, 36
_MFD_CLOEXEC = 1
_libc = ctypes.CDLL(None)
_prctl = _libc.prctl


def set_name(name: str) -> None:
    """The name that `ps` and `pkill` go by, so that `pkill python` spares tsq."""
    _prctl(_PR_SET_NAME, name.encode(), 0, 0, 0)


def adopt_orphans(adopt: bool = True) -> None:
    """Descendants that lose their parent become this process's children, not init's."""
    _prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(adopt), 0, 0, 0)


def die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL), 0, 0, 0)


def memory_file() -> int:
    """A file without a name. Where the kernel and libc allow, it needs no room on any disk."""
    if hasattr(_libc, "memfd_create") and (made := _libc.memfd_create(b"tsq", _MFD_CLOEXEC)) >= 0:
        return int(made)
    import tempfile

    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class SignalPipe:
    """Turns signals into bytes on a descriptor, for a loop to wait on."""

    def __init__(self, *numbers: int) -> None:
        self.descriptor, self._writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._earlier_writer = signal.set_wakeup_fd(self._writer, warn_on_full_buffer=False)
        self._earlier = {each: signal.signal(each, lambda *_: None) for each in numbers}

    def read(self) -> bytes:
        try:
            return os.read(self.descriptor, 4096)
        except BlockingIOError:
            return b""

    def close(self) -> None:
        for number, handler in self._earlier.items():
            signal.signal(number, handler)
        signal.set_wakeup_fd(self._earlier_writer)
        os.close(self.descriptor)
        os.close(self._writer)
