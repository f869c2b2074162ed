"""`hold` and `release`. Of the selected jobs, those that do not wait are left as they are."""

from tsq.core.job.events import SetHeld
from tsq.daemon.requests.parts import Parts
from tsq.daemon.socket import Request
from tsq.protocol.messages import Nothing, Selection


def hold(parts: Parts, request: Request, asked: Selection) -> Nothing:
    waiting = parts.plan.waiting(parts.index.choose(asked), "hold")
    parts.apply(parts.plan.each(waiting, SetHeld(True)))
    return {}


def release(parts: Parts, request: Request, asked: Selection) -> Nothing:
    waiting = parts.plan.waiting(parts.index.choose(asked), "release")
    parts.apply(parts.plan.each(waiting, SetHeld(False)))
    return {}
