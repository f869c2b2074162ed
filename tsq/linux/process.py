"""Changes how the kernel treats the calling process: its name, its orphans and its signals."""

import ctypes
import os
import signal

STDIN, STDOUT, STDERR = 0, 1, 2

_PR_SET_PDEATHSIG = 1
_PR_SET_NAME = 15
_PR_SET_CHILD_SUBREAPER = 36
_MFD_CLOEXEC = 1
_MOST_SIGNALS_IN_A_READ = 4096
_libc = ctypes.CDLL(None)
_prctl = _libc.prctl


def set_name(name: str) -> None:
    """Set the name that `ps` and `pkill` go by, so that `pkill python` spares tsq."""
    _prctl(_PR_SET_NAME, name.encode(), 0, 0, 0)


def adopt_orphans(adopt: bool = True) -> None:
    """Have descendants that lose their parent become children of this process, and not of init."""
    _prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(adopt), 0, 0, 0)


def die_with_parent() -> None:
    """Have the kernel kill this process when its parent ends."""
    _prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL), 0, 0, 0)


def memory_file() -> int:
    """Return the descriptor of a file without a name.

    Where the kernel and libc allow, it needs no room on any disk.
    """
    if hasattr(_libc, "memfd_create"):
        descriptor: int = _libc.memfd_create(b"tsq", _MFD_CLOEXEC)
        if descriptor >= 0:
            return descriptor
    import tempfile

    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def give_back_memory() -> None:
    """Return freed memory to the system. glibc would keep it, however long it lies unused."""
    if hasattr(_libc, "malloc_trim"):
        _libc.malloc_trim(0)


class SignalPipe:
    """Turns signals into bytes on a descriptor, for a loop to wait on."""

    def __init__(self, *numbers: int) -> None:
        self.descriptor, self._writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._earlier_writer = signal.set_wakeup_fd(self._writer, warn_on_full_buffer=False)
        # Python writes to the pipe only for a signal that has a handler, even an empty one.
        self._earlier_handlers = {each: signal.signal(each, lambda *_: None) for each in numbers}

    def read(self) -> bytes:
        """Return the numbers of the signals that have come since the last read, a byte for each."""
        try:
            return os.read(self.descriptor, _MOST_SIGNALS_IN_A_READ)
        except BlockingIOError:
            return b""

    def close(self) -> None:
        """Close the pipe, and give the signals their earlier handlers back."""
        for number, handler in self._earlier_handlers.items():
            signal.signal(number, handler)
        signal.set_wakeup_fd(self._earlier_writer)
        os.close(self.descriptor)
        os.close(self._writer)
