"""`kill` and `requeue`: ask jobs to stop, for good or to go back to the queue."""

from tsq.core.errors import UsageError
from tsq.core.text import to_spans
from tsq.core.units import MAX_DURATION
from tsq.daemon.requests.parts import Parts
from tsq.daemon.socket import Request
from tsq.protocol.messages import Changed, Kill, Requeue


def _grace(asked: Kill) -> float | None:
    if not 0 <= (asked["grace"] or 0) <= MAX_DURATION:
        raise UsageError("--grace: that is not a duration")
    return asked["grace"]


def kill(parts: Parts, request: Request, asked: Kill) -> Changed:
    ids = parts.index.choose(asked["selection"])
    return {"ids": to_spans(parts.apply(parts.plan.kill(ids, _grace(asked))))}


def requeue(parts: Parts, request: Request, asked: Requeue) -> Changed:
    ids = parts.index.choose(asked["selection"])
    return {"ids": to_spans(parts.apply(parts.plan.requeue(ids, _grace(asked), asked["hold"])))}
