"""Says what kind of filesystem a path is on."""

import os
from typing import NamedTuple

import psutil

_NETWORK_FILESYSTEMS = ("nfs", "cifs", "smb", "lustre", "gpfs", "beegfs", "ceph", "fuse.", "9p")
# With these, a lock succeeds on every host at once. See mount.lustre(8), nfs(5) and mount.cifs(8).
_LOCAL_LOCKS = ("localflock", "nolock", "local_lock=all", "local_lock=posix", "nobrl")


class _Mount(NamedTuple):
    kind: str = ""
    options: str = ""


def _mount_of(path: str) -> _Mount:
    path = os.path.realpath(path) + "/"
    mounts = [
        mount
        for mount in psutil.disk_partitions(all=True)
        if path.startswith(mount.mountpoint.rstrip("/") + "/")
    ]
    if not mounts:
        return _Mount()
    # Of several mounts at one place, the last hides the others.
    innermost = max(reversed(mounts), key=lambda mount: len(mount.mountpoint))
    return _Mount(innermost.fstype, innermost.opts)


def network_filesystem(path: str) -> str | None:
    """Return the type of the filesystem that a path is on, if that is a network's."""
    kind = _mount_of(path).kind
    return kind if kind.startswith(_NETWORK_FILESYSTEMS) else None


def option_that_keeps_locks_local(path: str) -> str | None:
    """Return the mount option by which other hosts see none of this host's locks, if any."""
    options = _mount_of(path).options.split(",")
    return next((option for option in options if option in _LOCAL_LOCKS), None)
