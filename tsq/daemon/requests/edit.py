"""`edit`: the checks of `add`, for jobs that exist."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tsq import protocol
from tsq.attempt.directory import Attempt
from tsq.core.errors import TsqError
from tsq.core.job import events
from tsq.core.job.record import LIMITS, Record, Task
from tsq.core.options import OPTIONS, parse_options
from tsq.core.sweep import members
from tsq.core.task import building
from tsq.daemon.lifecycle import Lifecycle
from tsq.daemon.orders import Orders, Procedure
from tsq.daemon.requests.add import Admission, check_words, inherited_gpu_ids
from tsq.daemon.shared import Shared
from tsq.daemon.socket import Request
from tsq.home import contexts
from tsq.index import likeness
from tsq.index.dependencies import standing_of
from tsq.index.plans import Meeting, Move, moves


class Edits:
    def __init__(
        self, shared: Shared, admission: Admission, lifecycle: Lifecycle, orders: Orders
    ) -> None:
        self._shared, self._index, self._admission = shared, shared.index, admission
        self._lifecycle, self._orders = lifecycle, orders
        orders.procedures["edit"] = Procedure(self._plan, self._finish)

    def edit(self, request: Request, asked: protocol.Edit) -> Any:
        options, ids = parse_options(asked["options"], "edit"), asked["ids"]
        check_words(asked.get("argv") or ())
        parents = {kind: [*each] for kind, each in self._admission.parents(options).items()}
        if parents and set().union(*parents.values()) & {*ids, *self._index.descendants(ids)}:
            raise TsqError("that would make a job wait for itself")
        for missing in {*ids} - {*self._index.matching(among=ids)}:
            self._index.job(missing)  # Raises.
        terms = {"options": options, "argv": asked.get("argv"), "snapshot": asked.get("snapshot")}
        return self._orders.carry_out(request, "edit", terms | {"parents": [*parents.items()]}, ids)

    def _plan(self, terms: Any, ids: Sequence[int], request: Request | None) -> Iterator[Move]:
        options, argv = terms["options"], terms["argv"]
        what = ", ".join([OPTIONS[key].flag for key in options] + ["the command"] * bool(argv))
        parents = {parent for _, some in terms["parents"] for parent in some}

        @functools.cache
        def allowed(context: str) -> list[str] | None:
            return inherited_gpu_ids(contexts.load(self._shared.home, context))

        def meet(job: Record, alike: Sequence[int]) -> Meeting:
            task = building.edited(
                job.task, options, argv, terms["snapshot"], allowed(job.task.context)
            )
            if job.state == "running":
                task = self._while_running(job, task, options)
            elif request and (argv or options.keys() != {"max_parallel"}):
                self._admission.check(request, task, options)
                self._admission.servers.check_edit(job, task, parents)
            edit = events.Edit(
                task,
                what,
                name=members.fill_name(options.get("name"), task.params),
                priority=options.get("priority"),
                held=options.get("hold"),
                not_before=options.get("at"),
                suits_running=not argv and options.keys() <= building.WHILE_RUNNING,
            )
            return job, edit, alike

        groups = self._index.alike(ids, likeness.for_an_edit(options, bool(argv)))
        return moves((meet(*each) for each in groups), self._lifecycle.facts)

    def _finish(self, terms: Any, ids: list[int], snapshots: set[str]) -> protocol.Edited:
        for kind, parents in terms["parents"]:
            standings = {job.id: standing_of(job, kind) for job in self._index.jobs(parents)}
            self._index.dependencies.replace(ids, kind, standings)
        return {"snapshots": self._index.snapshots.unused(snapshots)}

    def _while_running(self, job: Record, edited: Task, options: Mapping[str, Any]) -> Task:
        if "timeout" in options and job.task.traits.enforces_limits:
            raise TsqError(
                f"{job.task.traits.title} has the time limit of job {job.id}; "
                "use tsq requeue --hold first"
            )
        started = Attempt.of(self._shared.home, job).started()
        if options.keys() & LIMITS and started and started.at and not started.reads_limits:
            raise TsqError(f"an earlier tsq runs job {job.id}, so its limits cannot change")
        self._admission.check_messages(edited)
        return job.task._replace(
            **{key: getattr(edited, key) for key in options.keys() & Task._fields}
        )
