"""Changes through a daemon of the first release, which must be sent ids and checks little.

The same plans are checked here first. But that is in no transaction with the change.
"""

from collections.abc import Iterator, Sequence

from tsq import protocol
from tsq.client.change.preview import preview
from tsq.client.requests import ask
from tsq.client.wait import wait_for_hooks
from tsq.core.errors import TsqError
from tsq.core.text import to_spans
from tsq.home.paths import Home
from tsq.index.plans import nothing_waits

_AT_ONCE = 1000


def _portions(ids: Sequence[int]) -> Iterator[list[int]]:
    return (list(ids[start : start + _AT_ONCE]) for start in range(0, len(ids), _AT_ONCE))


def kill(home: Home, asked: protocol.Kill) -> None:
    with preview(home) as view:
        ids = view.choose(asked["selection"])
    # Newest first, so that dependents are cancelled and not skipped or started.
    for some in _portions(sorted(ids, reverse=True)):
        ask(home, "kill", {"ids": some, "grace": asked["grace"]})


def retry(home: Home, asked: protocol.Retry) -> protocol.Retried:
    with preview(home) as view:
        named = set(view.choose(asked["selection"]))
        others = view.index.descendants(named) if asked["with_dependents"] else set()
        servers = view.plan.servers_of(named | others, asked["force"])
        planned = view.plan.retry(named, others, servers, asked["force"])
        ids = sorted(job for move in planned for job in move.ids)
        if any(map(view.index.is_behind_a_gate, ids)):
            raise TsqError("the daemon is too old to retry these jobs; run tsq daemon restart")
    ask(home, "retry", {"ids": ids, "chosen": sorted(named), "force": asked["force"]})
    return {"ids": to_spans(ids)}


def steer(home: Home, asked: protocol.Steer) -> None:
    with preview(home) as view:
        ids, how = view.choose(asked["selection"]), asked["how"]
    if ids and not sum(ask(home, how, {"ids": some})["waiting"] for some in _portions(ids[::-1])):
        with preview(home) as view:
            raise nothing_waits(how, view.index, ids)


def remove(home: Home, asked: protocol.Remove) -> protocol.Removed:
    def planned() -> list[int]:
        with preview(home) as view:
            return [
                i for move in view.plan.remove(view.choose(asked["selection"])) for i in move.ids
            ]

    wait_for_hooks(home, ids := planned())
    # Again, since one may have been retried meanwhile.
    answers = [ask(home, "rm", {"ids": some}) for some in _portions(sorted({*ids} & {*planned()}))]
    spans = to_spans(job for each in answers for job in each["removed"])
    snapshots = [name for each in answers for name in each["snapshots"]]
    return {"ids": spans, "directories": spans, "snapshots": snapshots}
