"""Files that another process may read at any moment."""

import json
import os
from typing import Any


def read_json(path: str) -> Any:
    """None if the file is missing, or a crash left it unfinished."""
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
    return os.open(path, flags | os.O_CREAT, 0o600)


def write_json(path: str, value: object, *, durable: bool = False) -> None:
    """Readers see the old file or the new one, whole. A durable one outlasts a power cut."""
    # Overwritten and then cut, so as to keep any room that `set_room_aside` took.
    descriptor, content = create(path + ".new", os.O_WRONLY), json.dumps(value).encode() + b"\n"
    try:
        write_all(descriptor, content)
        os.ftruncate(descriptor, len(content))
        if durable:
            os.fsync(descriptor)
    finally:
        os.close(descriptor)
    os.rename(path + ".new", path)


def set_room_aside(path: str, size: int) -> None:
    """Let this file be written up to that size on a full disk, if there is room now."""
    try:
        descriptor = create(path, os.O_WRONLY)
        try:
            os.posix_fallocate(descriptor, 0, size)
        finally:
            os.close(descriptor)
    except OSError:
        pass


def sync_directory(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove(path: str) -> None:
    try:
        os.unlink(path)
    except FileNotFoundError:
        pass


def free_bytes(path: str) -> int:
    usage = os.statvfs(path)
    return usage.f_bavail * usage.f_frsize
