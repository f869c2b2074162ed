"""Submitters' environments. They hold secrets and repeat, so each distinct one is stored once."""

import os

from tsq.core.job import Context, unpack
from tsq.home.paths import Home
from tsq.linux import files


def _path(home: Home, name: str) -> str:
    return f"{home.contexts}/{name}.json"


def store(home: Home, name: str, context: Context) -> None:
    if not os.path.exists(_path(home, name)):
        files.write_json(_path(home, name), context._asdict(), durable=True)
        files.sync_directory(home.contexts)


def load(home: Home, name: str) -> Context | None:
    fields = files.read_json(_path(home, name))
    return unpack(Context, fields) if fields else None


def remove(home: Home, name: str) -> None:
    files.remove(_path(home, name))
