"""`add` and `edit`: from options to tasks, refusing what could never run."""

import functools
import hashlib
import importlib.util
import itertools
import json
import os
import shutil
import time
from collections.abc import Mapping, Sequence
from typing import Any

from tsq.core.errors import TsqError, UsageError
from tsq.core.job.record import Context, Record, Task
from tsq.core.job.states import WAITING
from tsq.core.parse import launchers, sweep, tasks, values
from tsq.core.parse.options import OPTIONS, parse_options
from tsq.core.parse.settings import parse_settings
from tsq.core.slurm import answers
from tsq.core.slurm.translation import longest_grace
from tsq.core.stored import unpack
from tsq.core.text import count
from tsq.core.units import format_duration
from tsq.daemon.backends.slurm import SlurmBackend
from tsq.daemon.fleet import Fleet
from tsq.daemon.outcomes import fate_of
from tsq.daemon.server import Request
from tsq.daemon.shared import NotYet, Shared
from tsq.home import contexts, paths
from tsq.home.programs import TOKEN
from tsq.linux import inheritance

MAX_DEPENDENCIES = 1_000_000
# How long an add may wait to learn what the machine has. After that the job is let in.
_PATIENCE = 2.0
_COMMANDS_LOOKED_AT = 200

_parse_settings = functools.lru_cache(maxsize=8)(parse_settings)


def _inherited_gpu_ids(context: Context | None) -> list[str] | None:
    """The submitter's CUDA_VISIBLE_DEVICES, read as CUDA reads it, unless tsq set it."""
    if context is None or TOKEN in context.env or "CUDA_VISIBLE_DEVICES" not in context.env:
        return None
    words = [word.strip() for word in context.env["CUDA_VISIBLE_DEVICES"].split(",")]
    return list(itertools.takewhile(lambda w: w.isdecimal() or w.startswith("GPU-"), words))


def _inheritance_notes(request: Request, submitter: Context) -> list[str]:
    wanted = {name: soft for name, (soft, _) in submitter.rlimits.items()}
    if burdens := inheritance.burdens(os.getpid(), request.pid, wanted):
        return [f"the job will inherit {', '.join(burdens)} from the daemon; {inheritance.MEND}"]
    return []


class Admission:
    def __init__(self, shared: Shared, fleet: Fleet, slurm: SlurmBackend) -> None:
        self._shared, self._index, self._fleet, self._slurm = shared, shared.index, fleet, slurm

    def add(
        self,
        request: Request,
        commands: list[list[str]],
        options: dict[str, Any],
        context: dict[str, Any],
        settings: list[str],
        snapshot: dict[str, Any] | None = None,
        missing: str | None = None,
        may_be_built: bool = False,
        front_end: dict[str, Any] | None = None,
        dry_run: bool = False,
    ) -> dict[str, Any]:
        """`missing` says what the client could not find. `front_end` sets a task's other fields."""
        given, front_end = parse_options(options), dict(front_end or {})
        if not commands or not all(argv and argv == values.texts(argv) for argv in commands):
            raise ValueError("a command is a list of words")
        options = tasks.with_defaults(given, _parse_settings(*settings).defaults)
        size = sweep.size(commands, options)
        submitter = tasks.check_context(unpack(Context, context))
        name = hashlib.sha256(json.dumps(submitter, sort_keys=True).encode()).hexdigest()[:32]
        blank = Task((), options["cwd"], name, snapshot=snapshot)
        task = tasks.apply(blank, options, _inherited_gpu_ids(submitter))
        notes = self._check_missing(missing, may_be_built, options)
        if not front_end.pop("verbatim", False):
            notes += self._check(request, task, given, hint="gpus" not in options)
            variants = itertools.islice(sweep.expand(commands, options), _COMMANDS_LOOKED_AT)
            notes += launchers.warnings((each.argv for each in variants), task.gpus)
            if task.backend == "local" and "waiter" not in front_end:
                notes += _inheritance_notes(request, submitter)
        parents = self._parents(options, size)
        if dry_run:
            return {"first": 0, "count": 0, "notes": notes}
        contexts.store(self._shared.home, name, submitter)
        first = self._insert(commands, options, task._replace(**front_end), size)
        for strict, fates in parents.items():
            self._index.set_dependencies(range(first, first + size), strict, fates)
        if waiter := front_end.get("waiter"):
            self._index.set_fact("waiters", (self._index.fact("waiters") or {}) | {waiter: first})
        if self._index.fact("paused"):
            notes.append("the queue is paused; run tsq resume")
        return {"first": first, "count": size, "notes": notes}

    def _insert(
        self, commands: Sequence[Sequence[str]], options: Mapping[str, Any], task: Task, size: int
    ) -> int:
        first: int = self._index.fact("next_id")
        is_sweep = "param" in options or "from_file" in options
        self._index.set_fact("next_id", first + size)
        self._index.insert(
            (
                (number, variant.name, tasks.for_variant(task, variant))
                for number, variant in enumerate(sweep.expand(commands, options), start=first)
            ),
            size,
            batch=first,
            state="held" if options.get("hold") else "queued",
            sweep=options.get("name", f"sweep-{first}") if is_sweep else None,
            priority=options.get("priority", 0),
            created_at=time.time(),
            not_before=options.get("at"),
        )
        return first

    def edit(
        self,
        request: Request,
        ids: list[int],
        options: dict[str, Any],
        argv: list[str] | None = None,
        snapshot: dict[str, Any] | None = None,
    ) -> dict[str, Any]:
        options = parse_options(options, "edit")
        parents = self._parents(options, len(ids))
        if parents and set().union(*parents.values()) & {*ids, *self._index.descendants(ids)}:
            raise TsqError("that would make a job wait for itself")
        jobs = list(self._index.jobs(ids))
        allowed = {
            name: _inherited_gpu_ids(contexts.load(self._shared.home, name))
            for name in {job.task.context for job in jobs}
        }
        for job in jobs:
            self._edit(request, job, options, argv, snapshot, allowed[job.task.context])
        for strict, fates in parents.items():
            self._index.set_dependencies(ids, strict, fates)
        return {"snapshots": self._index.unused_snapshots(jobs)}

    def _edit(
        self,
        request: Request,
        job: Record,
        options: Mapping[str, Any],
        argv: list[str] | None,
        snapshot: dict[str, Any] | None,
        allowed: list[str] | None,
    ) -> None:
        if job.state == "running" and job.task.backend == "slurm":
            raise TsqError(f"job {job.id} is already with Slurm; kill it, edit it, then retry it")
        if job.state == "running":
            raise TsqError(f"job {job.id} is running; kill it, edit it, then retry it")
        if job.state not in WAITING and options.keys() & {"hold", "at"}:
            raise TsqError(f"job {job.id} has ended, so it cannot wait; retry it first")
        task = tasks.edited(job.task, options, argv and values.texts(argv), snapshot, allowed)
        self._check(request, task, options, hint=False)
        columns = {"name": "name", "priority": "priority", "at": "not_before"}
        changes = {column: options[key] for key, column in columns.items() if key in options}
        if "name" in changes:
            changes["name"] = values.name(sweep.fill(changes["name"], task.params))
        if "hold" in options and options["hold"] != (job.state == "held"):
            changes["state"] = "held" if options["hold"] else "queued"
        self._index.update(job, task=task, **changes)
        what = [OPTIONS[key].flag for key in options] + ["the command"] * bool(argv)
        self._index.add_event(job.id, f"edited: {', '.join(what)}")

    def _parents(self, options: Mapping[str, Any], size: int) -> dict[bool, dict[int, str | None]]:
        """By whether they must succeed: each parent, and its fate so far."""
        kinds = {False: "after_any", True: "after"}  # For a parent given as both, the last wins.
        found = {s: self._index.select(options[key]) for s, key in kinds.items() if key in options}
        if size * sum(map(len, found.values())) > MAX_DEPENDENCIES:
            raise UsageError(
                f"that is over the limit of {MAX_DEPENDENCIES:,} dependencies in one add; "
                "put one job between the two sweeps"
            )
        return {
            strict: {
                job.id: fate_of(job) if strict or not job.outcome else ""
                for job in self._index.jobs(ids)
            }
            for strict, ids in found.items()
        }

    def _check_missing(
        self, missing: str | None, may_be_built: bool, options: Mapping[str, Any]
    ) -> list[str]:
        if not missing:
            return []
        if options.keys() & {"after", "after_any"} or (
            may_be_built and self._index.has_unfinished()
        ):
            return [f"{missing}; queued, since an earlier job may make it"]
        raise TsqError(f"{missing}; check it, or add --after JOB if that job makes it")

    def _check(
        self, request: Request, task: Task, given: Mapping[str, Any], hint: bool
    ) -> list[str]:
        """Refuses the task, or returns notes for the person who added it."""
        if task.notify and not self._shared.settings.notify.urls:
            raise TsqError(f"--notify needs [notify] urls in {paths.settings_path()}")
        if task.notify and not importlib.util.find_spec("apprise"):
            raise TsqError("--notify needs Apprise; install tsq again as '.[notify]'")
        if task.backend == "slurm":
            return self._check_slurm(request, task, given.get("grace"))
        if task.slots_taken > (slots := self._index.fact("slots")):
            raise TsqError(
                f"the job needs {count(task.slots_taken, 'slot')} and the queue has {slots}; "
                "raise that with tsq slots N"
            )
        if task.gpus:
            return self._check_gpus(request, task, inherited="gpu_ids" not in given)
        if hint and self._index.fact("cards") is None and not self._fleet.survey.scan:
            self._wait(request, _PATIENCE / 2)
        if hint and self._fleet.cards:
            return ["this job gets no GPU; add -G 1 for one, or -G 0 to silence this"]
        return []

    def _wait(self, request: Request, patience: float = _PATIENCE) -> None:
        if (left := request.arrived_at + patience - time.monotonic()) > 0:
            self._shared.events.wake_in(left)
            raise NotYet

    def _check_gpus(self, request: Request, task: Task, inherited: bool) -> list[str]:
        survey, settings = self._fleet.survey, self._shared.settings.gpu
        shortage = tasks.gpu_shortage(task, self._fleet.cards, settings, inherited)
        if shortage is None:
            return []
        # What is remembered may be out of date, so nothing is refused without a new look.
        if not survey.await_reading(request.arrived_at, request.patience):
            return ["NVML is slow to answer, so the GPUs were not checked"]
        if survey.scan and survey.scan.no_driver and not self._fleet.cards:
            raise TsqError("the job needs a GPU and this machine has no NVIDIA driver; use -G 0")
        if survey.trouble:
            return [f"{survey.trouble}; the job will wait"]
        raise TsqError(shortage)

    def _check_slurm(self, request: Request, task: Task, grace: float | None) -> list[str]:
        if not shutil.which("sbatch"):
            raise TsqError(
                "sbatch is not on the daemon's PATH; run tsq daemon restart where it is on yours"
            )
        controller, notes = self._slurm.controller, []
        if controller.error:
            return []
        if grace and controller.kill_wait is None:
            controller.poll()
            self._wait(request)
        if grace and controller.kill_wait and grace > longest_grace(controller.kill_wait):
            most = format_duration(longest_grace(controller.kill_wait))
            notes.append(f"--grace holds when tsq stops the job; when Slurm does, it has {most}")
        trial = controller.ask("sbatch", "--test-only", "--wrap=true", *self._slurm.options(task))
        if trial is None:
            self._wait(request, 2 * _PATIENCE)
        elif refusal := answers.sbatch_refusal(trial.status, trial.errors):
            if not answers.may_blame_drained_nodes(refusal):
                raise TsqError(refusal)
            if (nodes := controller.ask("sinfo", "--noheader", "--format=%t")) is None:
                self._wait(request, 2 * _PATIENCE)
            elif answers.all_nodes_are_up(nodes.output):
                raise TsqError(refusal)
            notes.append("no node that is up could run it; it fails if none that is down could")
        return notes
