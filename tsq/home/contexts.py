"""Submitters' environments. They hold secrets and repeat, so each distinct one is stored once."""

import hashlib
import json
import os

from tsq.core.job.record import Context
from tsq.core.stored import unpack
from tsq.home.paths import Home
from tsq.linux import files


def _path(home: Home, name: str) -> str:
    return f"{home.contexts}/{name}.json"


def name_of(context: Context) -> str:
    """Return the name under which the context is stored, which is a hash of it."""
    return hashlib.sha256(json.dumps(context, sort_keys=True).encode()).hexdigest()[:32]


def exists(home: Home, name: str) -> bool:
    return os.path.exists(_path(home, name))


def store(home: Home, name: str, context: Context) -> None:
    if load(home, name) is None:
        files.write_json(_path(home, name), context._asdict(), durable=True)
        files.sync_directory(home.contexts)


def load(home: Home, name: str) -> Context | None:
    """Return the stored context, or None if it is missing or damaged."""
    try:
        return unpack(Context, files.read_json(_path(home, name)))
    except ValueError:
        return None


def remove(home: Home, name: str) -> None:
    files.remove(_path(home, name))
