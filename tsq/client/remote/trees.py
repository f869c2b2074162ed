"""Lists a work tree for a snapshot on another host, and there receives it."""

import os
from collections.abc import Sequence
from typing import Any

from tsq.home.paths import Home
from tsq.index import ownership
from tsq.snapshot import sending, taking


def list_tree(home: Home, *, cwd: str) -> dict[str, Any]:
    return dict(sending.listing(home, cwd))


def lacking_contents(home: Home, *, hashes: Sequence[str]) -> list[str]:
    home.create()
    ownership.check(home)
    return sending.Store(home).lacking(hashes)


def store_contents(home: Home, *, parts: Sequence[tuple[str, int, int]], data: bytes) -> None:
    """Each part is a file's hash, a place in that file, and how many bytes of `data` go there."""
    store, taken = sending.Store(home), 0
    for digest, start, length in parts:
        store.write(digest, start, data[taken : taken + length])
        taken += length


def receive_snapshot(home: Home, *, dry_run: bool = False, **tree: Any) -> dict[str, Any]:
    """Make a snapshot of what was sent. Its outputs go to `root`, which is made if need be."""
    root = os.path.realpath(os.path.expanduser(tree["root"]))
    cwd = os.path.realpath(os.path.expanduser(tree["cwd"]))
    listing: Any = tree | {"root": root, "cwd": cwd}
    return {
        "snapshot": taking.take_sent(home, listing, makes_its_root=not dry_run),
        "absent": [name for name in tree["unsent"] if not os.path.lexists(f"{root}/{name}")],
    }


def discard_snapshot(home: Home, *, name: str) -> None:
    """Delete one that was received for a dry run, or for a call that was refused."""
    if name.isalnum():
        taking.discard(home, name)
