"""Reads the limits on this process's memory, such as a container's or a user's slice's."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from tsq.linux.machine import counter, total_memory
from tsq.linux.systemd import cgroup_of


class _Hierarchy(NamedTuple):
    """Where one version of cgroups keeps the figures."""

    directory: str
    limit: str
    usage: str
    cache: tuple[str, ...]  # The lines of `memory.stat` whose pages the kernel can drop.


_VERSION_2 = _Hierarchy("", "memory.max", "memory.current", ("active_file", "inactive_file"))
_VERSION_1 = _Hierarchy(
    "/memory",
    "memory.limit_in_bytes",
    "memory.usage_in_bytes",
    ("total_active_file", "total_inactive_file"),
)


class Limit(NamedTuple):
    size: int
    available: int
    is_shared: bool  # Other users' jobs may count against it too.


def _number_in(path: str) -> int | None:
    """Return None for `max`, and for a file that is not there."""
    try:
        with open(path) as file:
            return int(file.read())
    except (OSError, ValueError):
        return None


def _own_cgroups(membership: str) -> Iterator[tuple[_Hierarchy, str]]:
    """Yield this process's cgroup and each one above it.

    A container may show the host's path, and have its own cgroup mounted as the top one.
    """
    for line in membership.splitlines():
        _number, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        parts = path.rstrip("/").split("/")
        for depth in range(len(parts), 0, -1):
            yield _VERSION_1 if controllers else _VERSION_2, "/".join(parts[:depth])


def limits(root: str = "/sys/fs/cgroup", membership: str = "/proc/self/cgroup") -> list[Limit]:
    """Return each limit that is lower than the machine's memory."""
    try:
        with open(membership, errors="surrogateescape") as file:
            cgroups = list(_own_cgroups(file.read()))
    except FileNotFoundError:  # The kernel has no cgroups.
        return []
    found = []
    for hierarchy, path in cgroups:
        directory = f"{root}{hierarchy.directory}{path}"
        size = _number_in(f"{directory}/{hierarchy.limit}")
        if size is None or size >= total_memory():
            continue
        used = _number_in(f"{directory}/{hierarchy.usage}") or 0
        cache = sum(counter(f"{directory}/memory.stat", name) or 0 for name in hierarchy.cache)
        is_the_users = f"/user-{os.getuid()}.slice" in path
        found.append(Limit(size, size - used + cache, is_shared=not is_the_users))
    return found


def has_its_own() -> bool:
    """Return whether this process's own cgroup has a limit, which it would lose by leaving."""
    return _number_in(f"/sys/fs/cgroup{cgroup_of(os.getpid())}/memory.max") is not None


def most_memory() -> int:
    """Return the most that this process and its children could ever use."""
    return min((limit.size for limit in limits()), default=total_memory())
