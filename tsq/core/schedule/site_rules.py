"""Applies the rules of a lab: `guaranteed`, `short` and `max_timeout` in the site's settings."""

import math
from collections.abc import Sequence

from tsq.core.gpu.cards import Card
from tsq.core.job.record import Task
from tsq.core.schedule import waits
from tsq.core.schedule.needs import Need
from tsq.core.schedule.policy import SiteRules
from tsq.core.settings import GpuSettings
from tsq.core.text import count
from tsq.core.units import format_duration


def rules_of(site: GpuSettings, cards: Sequence[Card]) -> SiteRules:
    """Return the rules for these cards.

    Short jobs get the last of them, so all queues keep the same ones without having to agree.
    """
    working = [card for card in cards if card.among(site.allow) and not card.fault]
    last_first = sorted(
        (card for card in working if not card.is_partitioned),
        key=lambda card: (card.index or 0, card.instance or 0),
        reverse=True,
    )
    return SiteRules(
        guaranteed=math.inf if site.guaranteed is None else site.guaranteed,
        max_timeout=site.max_timeout or math.inf,
        short_cards=[card.uuid for card in last_first[: site.short.gpus]],
        short_timeout=site.short.timeout,
    )


def with_default_timeout(task: Task, site: GpuSettings) -> Task:
    """Give `max_timeout` to a task that it binds and that has no time limit."""
    is_bound = task.gpus and not task.preemptible and task.traits.uses_this_machine
    if is_bound and site.max_timeout and not task.timeout:
        return task._replace(timeout=site.max_timeout)
    return task


def objection(task: Task, rules: SiteRules, cards: Sequence[Card]) -> str | None:
    """Return which rule would keep the task from ever starting, given the cards that it may use."""
    need = Need.of(task, batch=0)
    if task.preemptible or not task.gpus:
        return None
    if not rules.lets_last(need):
        return f"the job {waits.TooLong(rules.max_timeout)}"
    if task.gpus > rules.guaranteed:
        limit = waits.CardLimit(int(rules.guaranteed), "guaranteed")
        return f"the job needs {count(task.gpus, 'GPU')}, and {limit}"
    suitable = [card for card in cards if need.accepts(card) and card.is_big_enough(task.vram)]
    left = [card for card in suitable if rules.lets_use(need, card.uuid)]
    if len(left) < task.gpus <= len(suitable):
        return (
            f"the job needs {count(task.gpus, 'GPU')} and the site's [gpu] short leaves "
            f"{len(left)}; give it a --timeout of at most {format_duration(rules.short_timeout)}, "
            "or --preemptible"
        )
    return None
