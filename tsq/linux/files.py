"""Reads and writes files that another process may read at any moment."""

import json
import os
from typing import Any


def read_json(path: str) -> Any:
    """Return a file's JSON value, or None if it is missing or a crash left it unfinished."""
    try:
        with open(path, "rb") as file:
            return json.loads(file.read())
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, ValueError):
        return None


def write_all(descriptor: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        view = view[os.write(descriptor, view) :]


def create(path: str, flags: int = os.O_WRONLY | os.O_TRUNC) -> int:
    """Open a file and return its descriptor. If the file is new, only this user may read it."""
    return os.open(path, flags | os.O_CREAT, 0o600)


def write_json(path: str, value: object, *, durable: bool = False) -> None:
    """Replace a JSON file so that readers see the old content or the new, and never a part.

    With `durable`, the content is on the disk before the file is replaced, to outlast a power cut.
    """
    # Overwritten and then cut, since emptying it would give up the room that `set_room_aside` took.
    descriptor = create(path + ".new", os.O_WRONLY)
    content = json.dumps(value).encode() + b"\n"
    try:
        write_all(descriptor, content)
        os.ftruncate(descriptor, len(content))
        if durable:
            os.fsync(descriptor)
    finally:
        os.close(descriptor)
    os.rename(path + ".new", path)


def set_room_aside(path: str, size: int) -> None:
    """Reserve `size` bytes for a file, if there is room now, so that a full disk cannot deny it."""
    try:
        descriptor = create(path, os.O_WRONLY)
        try:
            os.posix_fallocate(descriptor, 0, size)
        finally:
            os.close(descriptor)
    except OSError:
        pass


def sync_directory(path: str) -> None:
    """Make the directory's new and renamed entries outlast a power cut."""
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove(path: str) -> None:
    """Remove a file, if it exists."""
    try:
        os.unlink(path)
    except FileNotFoundError:
        pass


def free_bytes(path: str) -> int:
    """Return the room that an ordinary user has left on the filesystem of this path."""
    usage = os.statvfs(path)
    return usage.f_bavail * usage.f_frsize
