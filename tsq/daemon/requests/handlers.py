"""Checks each request against `protocol`, and carries it out wholly or not at all."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar, get_args

from tsq import __version__, protocol
from tsq.core.errors import TsqError, UsageError
from tsq.core.options import parse_options
from tsq.core.schedule.needs import Group
from tsq.core.values import MAX_INTEGER
from tsq.daemon.backends.local import LocalBackend
from tsq.daemon.orders import FAILURE, Orders
from tsq.daemon.requests.add import Admission
from tsq.daemon.requests.edit import Edits
from tsq.daemon.requests.gpus import GpuRequests
from tsq.daemon.requests.jobs import JobRequests
from tsq.daemon.shared import NotYet, Shared, is_the_disks_fault, log
from tsq.daemon.socket import Request

_Asked = TypeVar("_Asked")
_Answer = Mapping[str, object]
# A client sends these without having looked at any job, so they wait for no large order either.
_NEED_NO_NEWS = (
    "add",
    "add_jobs",
    "add_listed_jobs",
    "claim",
    "configure",
    "gpus",
    "ping",
    "switch_gpus",
)


def needs_news(request: Request) -> bool:
    return request.verb not in _NEED_NO_NEWS


class Handlers:
    def __init__(
        self,
        shared: Shared,
        admission: Admission,
        edits: Edits,
        orders: Orders,
        jobs: JobRequests,
        gpus: GpuRequests,
        local: LocalBackend,
    ) -> None:
        self._shared, self._index, self._local = shared, shared.index, local
        self._orders = orders
        self.is_retiring = False  # The daemon is to exit once it has no work.
        self._verbs: dict[str, tuple[object, Callable[[Request, Any], _Answer]]] = {}
        self._serve("add", protocol.AddJobs, admission.add)
        self._serve("add_jobs", protocol.AddJobs, admission.add)
        self._serve("add_listed_jobs", protocol.AddListed, admission.add_listed)
        self._serve("edit", protocol.Edit, edits.edit)
        self._serve("edit_jobs", protocol.Edit, edits.edit)
        self._serve("kill_jobs", protocol.Kill, jobs.kill)
        self._serve("requeue_jobs", protocol.Requeue, jobs.requeue)
        self._serve("retry_jobs", protocol.Retry, jobs.retry)
        self._serve("steer_jobs", protocol.Steer, jobs.steer)
        self._serve("remove_jobs", protocol.Remove, jobs.remove)
        self._serve("swap", protocol.Ids, jobs.swap)
        self._serve("gpus", protocol.Gpus, gpus.gpus)
        self._serve("switch_gpus", protocol.SwitchGpus, gpus.switch_gpus)
        self._serve("claim", protocol.AwaitTurn, self._await_turn)
        self._serve("configure", protocol.Configure, self._configure)
        self._serve("configure_group", protocol.ConfigureGroup, self._configure_group)
        self._serve("ping", protocol.Nothing, self._ping)
        self._serve("kill", protocol.KillIds, jobs.kill_ids)
        self._serve("retry", protocol.RetryIds, jobs.retry_ids)
        self._serve("rm", protocol.Ids, jobs.remove_ids)
        for how in get_args(protocol.Steering):
            self._serve(how, protocol.Ids, partial(jobs.steer_ids, how=how))

    def _serve(
        self, verb: str, kind: type[_Asked], handler: Callable[[Request, _Asked], _Answer]
    ) -> None:
        self._verbs[verb] = kind, handler

    def handle(self, request: Request) -> None:
        try:
            with self._shared.all_or_nothing():
                answer = self._once(request)
        except NotYet:
            pass
        except TsqError as error:
            request.refuse(str(error), usage=isinstance(error, UsageError))
        except Exception as error:
            if is_the_disks_fault(error) or isinstance(error, OSError):
                raise
            log.exception("a bug in %s", request.verb)
            request.refuse(
                f"nothing was changed, as the daemon has met a bug: {error!r}; "
                f"please report it, with {self._shared.home.daemon_log}"
            )
        else:
            self._shared.on_commit(lambda: request.answer(answer))

    def _once(self, request: Request) -> object:
        assert request.message
        name, arguments = request.name, request.message.get("arguments")
        if request.verb not in self._verbs:
            raise TsqError(
                f"the daemon ({__version__}) cannot {request.verb}; run tsq daemon restart"
            )
        kind, handler = self._verbs[request.verb]
        if not (protocol.conforms(arguments, kind) and protocol.conforms(name, str | None)):
            raise TsqError(
                f"the daemon ({__version__}) cannot read this request; run tsq daemon restart"
            )
        if name is None or (answer := self._index.earlier_result(name)) is None:
            if needs_news(request) and self._orders.is_busy:
                raise NotYet
            answer = handler(request, arguments)
            if name is not None:
                self._index.remember_result(name, answer)
        if FAILURE in answer:
            raise TsqError(answer[FAILURE])
        return answer

    def _ping(self, request: Request, asked: protocol.Nothing) -> protocol.Version:
        return {"version": __version__}

    def _await_turn(self, request: Request, asked: protocol.AwaitTurn) -> protocol.Turn:
        """`tsq run` waits here. The local backend answers, with the attempt's descriptors."""
        job = self._index.job(asked["job"])
        if job.outcome or not job.task.waiter:
            return {}
        self._local.waiters[job.task.waiter] = request
        raise NotYet

    def _configure_group(
        self, request: Request, asked: protocol.ConfigureGroup
    ) -> protocol.Nothing:
        checked = parse_options({"group": asked["group"], "slots": asked.get("slots")})
        group = self._index.groups().get(checked["group"], Group())
        group = Group(checked.get("slots", group.slots), asked.get("paused", group.paused))
        groups = self._index.groups() | {checked["group"]: group}
        self._index.set_fact(
            "groups", {name: each for name, each in groups.items() if each != Group()}
        )
        return {}

    def _configure(self, request: Request, asked: protocol.Configure) -> protocol.Nothing:
        if (slots := asked.get("slots")) is not None:
            if not 0 <= slots <= MAX_INTEGER:
                raise UsageError(f"slots: {slots} is not between 0 and {MAX_INTEGER:,}")
            self._index.set_fact("slots", slots)
        if (paused := asked.get("paused")) is not None:
            self._index.set_fact("paused", paused)
        if asked.get("count_from_zero") and not self._index.has_fact("next_id"):
            self._index.set_fact("next_id", 0)
            self._index.set_fact("snapshots_noted", 0)
        if asked.get("retire"):
            self._shared.on_commit(partial(setattr, self, "is_retiring", True))
        return {}
