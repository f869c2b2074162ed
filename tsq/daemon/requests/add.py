"""`add`: from options to tasks, refusing what could never run."""

import functools
import importlib.util
import itertools
import os
from collections.abc import Mapping, Sequence
from typing import Any

from tsq import protocol
from tsq.core import values
from tsq.core.backends import BackendName
from tsq.core.errors import TsqError, UsageError
from tsq.core.job.record import Context, Task
from tsq.core.options import JOB_OPTIONS, NO_GPU_HINT, parse_options
from tsq.core.schedule.needs import Group
from tsq.core.schedule.waits import GroupPaused
from tsq.core.settings import parse_settings
from tsq.core.stored import unpack
from tsq.core.sweep import members as sweep
from tsq.core.sweep.placeholders import AT_START, keys_in, keys_of, misspelt
from tsq.core.task import building, launchers
from tsq.core.task.given import options_of
from tsq.core.text import name_some_jobs
from tsq.daemon.backends.base import Backend
from tsq.daemon.gpus.fleet import Fleet
from tsq.daemon.requests import batches
from tsq.daemon.servers import Servers, check_is_up
from tsq.daemon.shared import Shared
from tsq.daemon.socket import Request
from tsq.home import contexts, paths
from tsq.home.programs import TOKEN
from tsq.index.bases import bases_for
from tsq.index.dependencies import standing_of
from tsq.index.schema import AFTER, AFTER_ANY, NEEDS
from tsq.linux import inheritance

# How long a first add may wait to learn whether the machine has GPUs.
_PATIENCE = 1.0
_COMMANDS_LOOKED_AT = 200

_parse_settings = functools.lru_cache(maxsize=8)(parse_settings)


def inherited_gpu_ids(context: Context | None) -> list[str] | None:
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


def check_words(argv: Sequence[str]) -> None:
    try:
        values.texts(argv)
    except ValueError as error:
        raise UsageError(f"in the command: {error}") from None


class Admission:
    def __init__(
        self,
        shared: Shared,
        fleet: Fleet,
        backends: Mapping[BackendName, Backend],
    ) -> None:
        self._shared, self._index, self._fleet = shared, shared.index, fleet
        self._backends = backends
        self.servers = Servers(shared, fleet)

    def add_listed(self, request: Request, asked: protocol.AddListed) -> protocol.Added:
        if not (members := [sweep.check_member(each) for each in asked["members"]]):
            raise UsageError("an add needs a member")
        return self.add(request, asked, members)

    def add(
        self, request: Request, asked: protocol.AddJobs, members: Sequence[sweep.Base] = ()
    ) -> protocol.Added:
        given, commands = parse_options(asked["options"]), asked["commands"]
        if not (commands and all(commands) and "cwd" in given and len(asked["settings"]) == 2):
            raise UsageError("an add needs a command, a directory and settings")
        for argv in commands:
            check_words(argv)
        is_verbatim = (asked.get("front_end") or {}).get("verbatim", False)
        site = {} if is_verbatim or "like" in asked else self._shared.settings.site.defaults
        options = building.with_defaults(
            given, {**site, **_parse_settings(*asked["settings"]).defaults}
        )
        like = self._index.job(asked["like"]).shown_task if "like" in asked else None
        bases = bases_for(self._index, options, like)
        bases = sweep.combined(bases, members) if members else bases
        size = sweep.size(commands, options, bases)
        submitter = building.check_context(unpack(Context, asked["context"]))
        task = self._task(asked, options, like, submitter, members)
        is_sweep = bool(options.keys() & {"from_file", "after_each"}) or (
            size > 1 if like else "param" in options
        )
        batch = batches.Batch(commands, options, bases, size, task, is_sweep)
        parents = self.parents(options)
        notes = self._check_missing(asked.get("missing"), asked.get("may_be_built", False), options)
        if not is_verbatim:
            notes += self.check(request, task, given) + self._advice(
                request, batch, submitter, bool(like)
            )
        added = batches.plan(self._index, batch)
        added["notes"] = notes
        if task.server is not None and added["count"]:
            check_is_up(server := self._index.job(task.server))
            followed = {each.parent for each in bases if each.parent and not like}
            self.servers.check_client(task, followed.union(*parents.values()))
            parents[NEEDS] = {server.id: standing_of(server, NEEDS)}
        if asked.get("dry_run"):
            return added
        batches.store(self._index, batch, added, parents)
        if not added["count"]:
            return added
        if task.waiter:
            waiters = self._index.fact("waiters") or {}
            self._index.set_fact("waiters", waiters | {task.waiter: added["first"]})
        if self._index.fact("paused"):
            notes.append("the queue is paused; run tsq resume")
        elif task.group and self._index.groups().get(task.group, Group()).paused:
            notes.append(str(GroupPaused(task.group)))
        contexts.store(self._shared.home, task.context, submitter)  # Last: no rollback undoes it.
        return added

    def _task(
        self,
        asked: protocol.AddJobs,
        options: Mapping[str, Any],
        like: Task | None,
        by: Context,
        members: Sequence[sweep.Base],
    ) -> Task:
        """What the jobs have in common."""
        task = Task((), options["cwd"], contexts.name_of(by), snapshot=asked.get("snapshot"))
        if like:
            task = building.with_options(task, options_of(like))._replace(server=like.server)
            task = task if "snapshot" in options else task._replace(snapshot=like.snapshot)
        if "needs" in options:
            task = task._replace(server=self.servers.named(options["needs"]).id)
        elif task.server is not None and not self._index.find(task.server):
            raise TsqError(f"its server, job {task.server}, was removed; name another with --needs")
        front_end: dict[str, Any] = dict(asked.get("front_end") or {})
        if not front_end.pop("verbatim", False):
            keys = keys_of(asked["commands"], options)
            keys |= keys_in(each.params.get(key) for each in members for key in keys)
            has_parent = "after_each" in options or bool(like and building.base_of(like).parent)
            task = building.with_placeholders(task, keys, has_parent)
            for key in keys_in([options["cwd"]]).intersection(AT_START):
                raise UsageError(f"--cwd: {{{key}}} is filled in only in the command and in -e")
        return building.apply(task, options, inherited_gpu_ids(by))._replace(**front_end)

    def _advice(
        self, request: Request, batch: batches.Batch, submitter: Context, is_clone: bool
    ) -> list[str]:
        task, options = batch.task, batch.options
        variants = itertools.islice(batch.variants(), _COMMANDS_LOOKED_AT)
        notes = launchers.warnings((each.argv for each in variants), task.gpus)
        notes += misspelt(
            keys_of(batch.commands, options), [*options.get("param", ()), *batch.bases[0].params]
        )
        notes += self._index.left_out([w for key in JOB_OPTIONS for w in options.get(key, ())])
        ids = self._index.select(options.get("after", ())) if "param" in options else []
        if len(ids) > 1 and options["param"].keys() & self._index.job(ids[-1]).task.params.keys():
            notes.append(
                f"each of these waits for all of {name_some_jobs(ids)}; to wait for its own "
                "alone, use --after-each in place of --after and the shared --param"
            )
        if task.traits.uses_this_machine:
            notes += (
                self._gpu_hint(request) if not (task.gpus or "gpus" in options or is_clone) else []
            )
            notes += [] if task.waiter else _inheritance_notes(request, submitter)
        return notes

    def parents(self, options: Mapping[str, Any]) -> batches.Parents:
        """By kind: each parent, and its standing so far."""
        kinds = {AFTER_ANY: "after_any", AFTER: "after"}  # The last wins for a parent in both.
        return {
            strict: {
                job.id: standing_of(job, strict)
                for job in self._index.jobs(self._index.select(options[key]))
            }
            for strict, key in kinds.items()
            if key in options
        }

    def _check_missing(
        self, missing: str | None, may_be_built: bool, options: Mapping[str, Any]
    ) -> list[str]:
        if not missing:
            return []
        if options.keys() & JOB_OPTIONS or (may_be_built and self._index.has_unfinished()):
            return [f"{missing}; queued, since an earlier job may make it"]
        raise TsqError(f"{missing}; check it, or add --after JOB if that job makes it")

    def check(self, request: Request, task: Task, given: Mapping[str, Any]) -> list[str]:
        """Refuse the task, or return notes for the person who added it."""
        self.check_messages(task)
        return self._backends[task.backend].admit(request, task, given)

    def check_messages(self, task: Task) -> None:
        if task.notify and not self._shared.settings.notify.urls:
            raise TsqError(f"--notify needs [notify] urls in {paths.settings_path()}")
        if task.notify and not importlib.util.find_spec("apprise"):
            raise TsqError("--notify needs Apprise; install tsq again as '.[notify]'")

    def _gpu_hint(self, request: Request) -> list[str]:
        if self._index.fact("cards") is None and not self._fleet.survey.scan:
            self._shared.put_off_until(request.arrived_at + _PATIENCE)
        return [NO_GPU_HINT] if self._fleet.cards else []
