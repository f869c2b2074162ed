"""Adds calls of a Python function as jobs, and keeps their pickles for as long as the jobs exist.

The pickles of one submission are one file, named after the stored environment of its jobs. That is
theirs alone, and clones share it. The daemon deletes the environment with the last such job, and
the next `rm` then deletes the file. So the daemon need know nothing of calls.
"""

import contextlib
import fcntl
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tsq.call import stored
from tsq.client.add.command import prepare
from tsq.client.add.new import add
from tsq.core.errors import OutcomeUnknown, TsqError
from tsq.core.job.record import Context
from tsq.home import contexts
from tsq.home.paths import Home
from tsq.index import ownership
from tsq.linux import files
from tsq.protocol.messages import FrontEnd, Member, Submitter

if TYPE_CHECKING:
    from tsq.client.add.send import Sent
    from tsq.core.options import Use


def check_options(home: Home, *, options: Mapping[str, Any], use: "Use") -> None:
    prepare((), options, use)


def add_calls(
    home: Home,
    *,
    data: bytes,  # As `call.stored.archive` has made it.
    command: Sequence[str],
    options: Mapping[str, Any],
    submitter: Submitter,
    members: list[Member],
    use: "Use",
    front_end: FrontEnd | None = None,
    kin: int | None = None,
    lineage: Sequence[str] = (),
) -> "Sent":
    context = contexts.name_of(Context(**submitter))
    home.create()
    ownership.check(home)
    os.makedirs(home.calls, mode=0o700, exist_ok=True)
    # Until the jobs are added the file has no owner, and the lock keeps `rm` from deleting it.
    with _locked(home, fcntl.LOCK_SH):
        stored.write_durably(f"{home.calls}/{context}", data)
        try:
            sent = add(
                home,
                command=command,
                options=options,
                submitter=submitter,
                use=use,
                members=members,
                as_sweep=True,
                front_end=front_end,
                kin=kin,
                lineage=lineage,
            )
        except TsqError as error:
            if not isinstance(error, OutcomeUnknown):
                _discard_if_unused(home, context)
            raise
        _discard_if_unused(home, context)  # `once` may have left out every job.
    return sent


@contextlib.contextmanager
def _locked(home: Home, how: int) -> Iterator[None]:
    with open(files.create(f"{home.calls}.lock", os.O_RDWR), "rb") as lock:
        fcntl.flock(lock, how)
        yield


def _discard_if_unused(home: Home, context: str) -> None:
    if not contexts.exists(home, context):
        files.remove(f"{home.calls}/{context}")


def discard_unused(home: Home) -> None:
    """Delete the pickles that no job needs. While a submission is under way, leave it for later."""
    with contextlib.suppress(BlockingIOError), _locked(home, fcntl.LOCK_EX | fcntl.LOCK_NB):
        for name in os.listdir(home.calls):
            if re.fullmatch(r"[0-9a-f]{32}(\.new)?", name):
                _discard_if_unused(home, name)
