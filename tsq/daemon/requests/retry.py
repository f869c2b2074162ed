"""`retry`: queue finished jobs again, with the servers that they need."""

from tsq.core.text import to_spans
from tsq.daemon.requests.parts import Parts
from tsq.daemon.socket import Request
from tsq.protocol.messages import Retried, Retry


def retry(parts: Parts, request: Request, asked: Retry) -> Retried:
    plan, force = parts.plan, asked["force"]
    named = set(parts.index.choose(asked["selection"]))
    dependents = parts.index.graph.descendants(named) if asked["with_dependents"] else set()
    plan.check_parents(named, dependents, force)
    servers = plan.servers_of(named | dependents, force)
    return {"ids": to_spans(parts.apply(plan.retry(named, dependents, servers, force)))}
