"""`hold` and `release`. Of the selected jobs, those that do not wait are left as they are."""

from tsq.core.job.events import SetHeld
from tsq.core.text import to_spans
from tsq.daemon.requests.parts import Parts
from tsq.daemon.socket import Request
from tsq.protocol.messages import Change, Changed


def hold(parts: Parts, request: Request, asked: Change) -> Changed:
    waiting = parts.plan.waiting(parts.index.choose(asked["selection"]), "hold")
    return {"ids": to_spans(parts.apply(parts.plan.each(waiting, SetHeld(True))))}


def release(parts: Parts, request: Request, asked: Change) -> Changed:
    waiting = parts.plan.waiting(parts.index.choose(asked["selection"]), "release")
    return {"ids": to_spans(parts.apply(parts.plan.each(waiting, SetHeld(False))))}
