"""The section `[hosts]` of the settings, and which directory of a host stands for one here."""

import posixpath
from collections.abc import Mapping
from typing import NamedTuple

SEVERAL = ("all", "any")


class HostSettings(NamedTuple):
    setup: str = ""  # A line for the login shell.
    paths: Mapping[str, str] = {}  # The directory there, for each one here.


def check_name(name: str) -> str:
    """Raise ValueError for what ssh could take for an option, or pass on to a shell."""
    is_plain = name.isascii() and all(each.isalnum() or each in "._-@:%[]+/" for each in name)
    if not (name and is_plain) or name.startswith("-") or "@-" in name:
        raise ValueError(f"{name!r:.60} is no host's name")
    return name


def _host(name: str, table: object) -> HostSettings:
    if check_name(name) in SEVERAL or not isinstance(table, dict):
        raise ValueError(f"{name} cannot be a host; write a section such as [hosts.gpu1]")
    for key in table.keys() - set(HostSettings._fields):
        is_of_the_name = isinstance(table[key], dict)
        hint = f'write [hosts."{name}.{key}"]' if is_of_the_name else "there are setup and paths"
        raise ValueError(f"{name}.{key} is not a setting; {hint}")
    host = HostSettings(**table)
    if not isinstance(host.setup, str) or "\0" in host.setup:
        raise ValueError(f"{name}.setup must be one text")
    pairs = host.paths.items() if isinstance(host.paths, dict) else [(None, None)]
    if not all(isinstance(path, str) and path[:1] in ("/", "~") for pair in pairs for path in pair):
        raise ValueError(f'{name}.paths must be like {{ "~/work" = "/data/work" }}')
    return host


def parse_hosts(section: object) -> dict[str, HostSettings]:
    if not isinstance(section, dict):
        raise ValueError("write a section for each, such as [hosts.gpu1]")
    return {name: _host(name, table) for name, table in section.items()}


def mapped(path: str, pairs: Mapping[str, str]) -> str:
    """Return the path with its longest start among these replaced. Without one it stays."""
    for start in sorted(pairs, key=len, reverse=True):
        if f"{path}/".startswith(f"{start.rstrip('/')}/"):
            rest = path[len(start) :].lstrip("/")
            return posixpath.join(pairs[start], rest) if rest else pairs[start]
    return path
