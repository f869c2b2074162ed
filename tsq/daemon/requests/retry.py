"""`retry`: queue finished jobs again, with the servers that they need."""

from collections.abc import Sequence

from tsq.core.errors import TsqError
from tsq.core.schedule.policy import SiteRules
from tsq.core.schedule.site_rules import objection
from tsq.core.text import to_spans
from tsq.daemon.requests.parts import Parts
from tsq.daemon.socket import Request
from tsq.protocol.messages import Changed, Retry


def retry(parts: Parts, request: Request, asked: Retry) -> Changed:
    plan, force = parts.plan, asked["force"]
    named = set(parts.index.choose(asked["selection"]))
    dependents = parts.index.graph.descendants(named) if asked["with_dependents"] else set()
    plan.check_parents(named, dependents, force)
    servers = plan.servers_of(named | dependents, force)
    ids = parts.apply(plan.retry(named, dependents, servers, force))
    _check_site_rules(parts, ids)
    return {"ids": to_spans(ids)}


def _check_site_rules(parts: Parts, ids: Sequence[int]) -> None:
    """Refuse jobs that a rule which is newer than they are would keep waiting for ever."""
    rules = parts.shared.policy.rules
    if rules == SiteRules():
        return
    for job in parts.index.jobs(sorted(parts.index.needs_of(ids).values())):
        if job.task.traits.uses_this_machine and (
            why := objection(job.task, rules, parts.fleet.cards)
        ):
            raise TsqError(f"job {job.id} could never start; edit it first, as {why}")
