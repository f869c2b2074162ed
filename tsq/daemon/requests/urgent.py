"""`urgent` and task-spooler's swap: change the order of waiting jobs."""

from tsq.core.errors import TsqError
from tsq.core.job.events import Reorder
from tsq.core.text import to_spans
from tsq.daemon.requests.parts import Parts
from tsq.daemon.socket import Request
from tsq.index import facts
from tsq.index.schema import IS_WAITING
from tsq.protocol.messages import Change, Changed, Nothing, Selection


def urgent(parts: Parts, request: Request, asked: Change) -> Changed:
    waiting = parts.plan.waiting(parts.index.choose(asked["selection"]), "urgent")
    front = parts.index.fact(facts.FRONT) - len(waiting)
    parts.apply(parts.plan.put_first(waiting, front))
    parts.index.set_fact(facts.FRONT, front)
    return {"ids": to_spans(waiting)}


def swap(parts: Parts, request: Request, asked: Selection) -> Nothing:
    waiting = parts.index.among(parts.index.choose(asked), IS_WAITING)
    if len(waiting) != 2:
        raise TsqError("only two waiting jobs can be swapped")
    one, other = parts.index.jobs(waiting)
    parts.lifecycle.move(one, Reorder(other.priority, other.position))
    parts.lifecycle.move(other, Reorder(one.priority, one.position))
    return {}
