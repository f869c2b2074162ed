"""Takes the snapshot of an add or an edit."""

import contextlib
import re
from collections.abc import Iterator, Sequence

from tsq.core.errors import OutcomeUnknown, TsqError
from tsq.core.job.record import Snapshot
from tsq.home.paths import Home
from tsq.index import ownership
from tsq.snapshot.copy import is_within
from tsq.snapshot.taking import discard, take

_UV_RUN_WITH_MORE = r"\buv run (?:\S+ ){0,8}?--(?:extra|group|all-extras|all-groups)\b"


def warnings(argv: Sequence[str]) -> list[str]:
    if re.search(_UV_RUN_WITH_MORE, " ".join(argv)):
        return ["in a snapshot, uv run installs nothing into your environment; run uv sync first"]
    return []


@contextlib.contextmanager
def snapshot_for(home: Home, cwd: str, sent: Snapshot | None) -> Iterator[Snapshot]:
    """Take a snapshot unless one was sent, and remove it if the daemon refuses what it was for."""
    home.create()
    ownership.check(home)
    if sent and not is_within(cwd, sent["root"]):
        raise TsqError(f"--snapshot: the job runs in {cwd}, so send it from that project")
    snapshot = sent or take(home, cwd)
    try:
        yield snapshot
    except TsqError as error:
        if not isinstance(error, OutcomeUnknown):
            discard(home, snapshot["name"])
        raise
