"""What the controller of searches asks for. A job that has moved on since is left alone."""

from collections.abc import Mapping

from tsq.core.job import events
from tsq.core.job.record import Record, Stop
from tsq.core.job.searches import UNDECIDED
from tsq.core.job.states import WAITING
from tsq.core.sweep.members import fill_name
from tsq.core.task.building import with_params
from tsq.core.text import assignments
from tsq.daemon.requests.parts import Parts
from tsq.daemon.socket import Request
from tsq.protocol.messages import EarlyStop, Nothing, Steer


def steer(parts: Parts, request: Request, asked: Steer) -> Nothing:
    index = parts.index
    for choice in asked["choices"]:
        if (job := index.find(choice["job"])) and job.task.is_undecided:
            followers = index.graph.descendants([job.id], kinds=["after_each"])
            for each in (job, *index.jobs(sorted(followers))):
                _fill_in(parts, each, choice["params"])
    for stop in asked["stops"]:
        if (job := index.find(stop["job"])) and _still_applies(stop, job):
            event = events.AskToStop(Stop(f"stopped early: {stop['reason']}", "stopped_early"))
            parts.lifecycle.move(job, event)
    return {}


def _fill_in(parts: Parts, job: Record, params: Mapping[str, str]) -> None:
    chosen = {key: params[key] for key in params if job.task.params.get(key) == UNDECIDED}
    if chosen and job.state != "running":
        task = with_params(job.task, chosen)
        name = fill_name((task.template or {}).get("name"), task.params)
        event = events.Edit(task, f"its search chose {assignments(chosen)}", name=name)
        parts.lifecycle.move(job, event)


def _still_applies(stop: EarlyStop, job: Record) -> bool:
    if stop["attempt"] is None:
        return job.state in WAITING
    is_as_judged = job.state == "running" and job.attempt == stop["attempt"] and not job.stop
    return is_as_judged and job.task.stop_early
