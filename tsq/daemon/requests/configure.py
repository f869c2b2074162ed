"""`slots`, `pause` and `resume`, for the queue as a whole and for a group."""

from tsq.core import values
from tsq.core.schedule.needs import Group
from tsq.daemon.requests.parts import Parts
from tsq.daemon.socket import Request
from tsq.index import facts
from tsq.protocol.messages import Configure, ConfigureGroup, Nothing


def configure(parts: Parts, request: Request, asked: Configure) -> Nothing:
    index = parts.index
    if "slots" in asked:
        index.set_fact(facts.SLOTS, values.checked("slots", values.integer(0), asked["slots"]))
    if "paused" in asked:
        index.set_fact(facts.PAUSED, asked["paused"])
    if asked.get("count_from_zero") and not index.has_fact(facts.NEXT_ID):
        index.set_fact(facts.NEXT_ID, 0)
    if asked.get("retire"):
        parts.shared.on_commit(parts.shared.retire)
    return {}


def configure_group(parts: Parts, request: Request, asked: ConfigureGroup) -> Nothing:
    name = values.checked("--group", values.group, asked["group"])
    groups = dict(parts.index.fact(facts.GROUPS))
    group = groups.pop(name, Group())
    if "slots" in asked:
        group = group._replace(slots=values.checked("slots", values.integer(0), asked["slots"]))
    if "paused" in asked:
        group = group._replace(paused=asked["paused"])
    if group != Group():
        groups[name] = group
    parts.index.set_fact(facts.GROUPS, groups)
    return {}


def ping(parts: Parts, request: Request, asked: Nothing) -> Nothing:
    """Change nothing. The answer shows that a daemon of the client's version is at work."""
    return {}
