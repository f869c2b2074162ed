"""The Python API."""

import builtins
import contextlib
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Unpack, overload

from tsq.client import connection, details, gpus, logs, removal, snapshot, waiting
from tsq.client.arguments import Command, Duration, Options, Path, Selection, plain, selectors
from tsq.client.jobs import Job, Viewer
from tsq.client.status import current, pick_one
from tsq.client.submission import Submission, check_start, prepare
from tsq.core.errors import TsqError, UsageError
from tsq.core.job import states as lifecycle
from tsq.core.parse import values
from tsq.core.parse.tasks import original_cwd
from tsq.core.text import name_jobs
from tsq.core.units import parse_duration
from tsq.home.paths import Home
from tsq.index.reader import read_index

Jobs = list[Job]
Ids = list[int]


def _parse(what: str, parse: Callable[[object], Any], value: object) -> Any:
    try:
        return None if value is None else parse(value)
    except ValueError as error:
        raise UsageError(f"{what}: {error}") from None


def _states(state: str | Sequence[str] | None, allowed: Sequence[str]) -> list[str]:
    words = _parse("--state", values.comma_list, state) or ()
    return [_parse("--state", values.choice(*allowed), word) for word in words]


def _one(job: int | str | Job | None) -> int | str | None:
    return job.id if isinstance(job, Job) else job


class Queue:
    """One queue; by default the one that the `tsq` command uses.

    It holds no connection, so threads and forked processes may share it. Methods are named after
    the commands, and raise `TsqError` where those would print an error.
    """

    def __init__(self, home: Path | None = None) -> None:
        self.home = Home(home)

    # Adding

    def add(self, command: Command, **options: Unpack[Options]) -> Job:
        if options.keys() & {"param", "from_file"}:
            raise UsageError("add() makes one job; use sweep() for several")
        return self.sweep(command, **options)[0]

    def sweep(
        self,
        command: Command = (),
        *,
        param: Mapping[str, Iterable[object]] | Sequence[str] | None = None,
        from_file: Path | None = None,
        **options: Unpack[Options],
    ) -> Jobs:
        """One job for each combination in `param`, and each line of `from_file`; or none at all."""
        submission = Submission(command, plain({**options, "param": param, "from_file": from_file}))
        return self._view(submission.send(self.home))

    def edit(self, jobs: Selection, command: Command = (), **options: Unpack[Options]) -> None:
        argv, parsed = prepare(command, plain(options), "edit")
        if not (argv or parsed):
            raise UsageError("there is nothing to change; give an option or a new command")
        if not (ids := self.select(jobs)):
            return
        with read_index(self.home) as index:
            task = index.job(ids[0]).task
        cwd = parsed.get("cwd") or original_cwd(task)
        values_now = {key: [value] for key, value in task.params.items()}
        missing = check_start([argv or task.argv], {"param": values_now, **parsed, "cwd": cwd})
        # A path may be for an earlier job to make; a name that is on no PATH is a slip.
        if missing and ((argv and not missing[1]) or ("cwd" in parsed and cwd in missing[0])):
            raise TsqError(f"{missing[0]}; nothing was changed")
        with contextlib.ExitStack() as stack:
            copy = None
            if parsed.get("snapshot"):
                copy = stack.enter_context(snapshot.snapshot_for(self.home, cwd))
            patience = connection.PATIENCE + len(ids) / 1000
            arguments: dict[str, Any] = {"options": parsed, "argv": argv, "snapshot": copy}
            result = connection.call(self.home, "edit", patience=patience, ids=ids, **arguments)
        for name in result["snapshots"]:
            snapshot.discard(self.home, name)

    # Reading

    def select(self, jobs: Selection) -> Ids:
        with read_index(self.home) as index:
            return index.select(selectors(jobs))

    def _view(self, ids: Sequence[int]) -> Jobs:
        with read_index(self.home) as index:
            return [*Viewer(self.home, index).jobs(index.jobs(ids))]

    def job(self, job: int | str | Job | None = None) -> Job:
        with read_index(self.home) as index:
            return Viewer(self.home, index).job(pick_one(index, _one(job)))

    def ids(
        self,
        jobs: Selection | None = None,
        *,
        state: str | Sequence[str] | None = None,
        name: str | None = None,
        limit: int | None = None,
    ) -> Ids:
        """Of the jobs that match, oldest first. `limit` keeps the newest."""
        states = _states(state, lifecycle.STATES)
        with read_index(self.home) as index:
            found = set(index.matching(states, name))
            if states:
                running = {job.id: current(self.home, job).state for job in index.running()}
                named = running.keys() & index.matching(["running"], name)
                found = found - named | {each for each in named if running[each] in states}
            if jobs is not None:
                found &= set(index.select(selectors(jobs)))
        return sorted(found)[0 if limit is None else max(0, len(found) - limit) :]

    def list(
        self,
        jobs: Selection | None = None,
        *,
        state: str | Sequence[str] | None = None,
        name: str | None = None,
        limit: int | None = None,
    ) -> Jobs:
        return self._view(self.ids(jobs, state=state, name=name, limit=limit))

    def show(self, job: int | str | Job | None = None, *, env: bool = False) -> dict[str, Any]:
        return details.details(self.home, _one(job), env)

    def log(self, job: int | str | Job | None = None, *, attempt: int | None = None) -> bytes:
        return b"".join(logs.read_log(self.home, _one(job), attempt))

    def tail(
        self, job: int | str | Job | None = None, *, lines: int = 10, follow: bool = False
    ) -> Iterator[bytes]:
        return logs.tail(self.home, _one(job), lines, follow)

    @overload
    def wait(self, jobs: int | Job, *, timeout: Duration | None = None) -> Job: ...
    @overload
    def wait(
        self,
        jobs: str | Sequence[int | str | Job] | None = None,
        *,
        timeout: Duration | None = None,
    ) -> Jobs: ...
    def wait(self, jobs: Selection | None = None, *, timeout: Duration | None = None) -> Job | Jobs:
        """One job for an id or a `Job`, else a list. With no argument, until the queue is empty."""
        seconds = _parse("--timeout", parse_duration, timeout)
        ids = None if jobs is None else self.select(jobs)
        ids = waiting.wait_for(self.home, ids, seconds)
        return self.job(ids[0]) if isinstance(jobs, int | Job) else self._view(ids)

    # Steering

    def _tell(self, verb: str, ids: Sequence[int], **arguments: Any) -> Sequence[dict[str, Any]]:
        portions = connection.portions(ids)
        return [connection.call(self.home, verb, ids=some, **arguments) for some in portions]

    def kill(self, jobs: Selection, *, grace: Duration | None = None) -> None:
        """Returns once the wish is stored. `wait` returns once the job has gone."""
        seconds = _parse("--grace", parse_duration, grace)
        # Newest first, so that dependents are cancelled and not skipped or started.
        self._tell("kill", sorted(self.select(jobs), reverse=True), grace=seconds)

    def _states_of(self, ids: Sequence[int]) -> dict[int, str]:
        with read_index(self.home) as index:
            return {job.id: current(self.home, job).state for job in index.jobs(ids)}

    def retry(
        self,
        jobs: Selection | None = None,
        *,
        failed: bool = False,
        force: bool = False,
        with_dependents: bool = False,
    ) -> Ids:
        """The ids that were queued again."""
        if jobs is None and not failed:
            raise UsageError("say which jobs to retry, or use --failed")
        states = self._states_of(self.ids(jobs, state=lifecycle.RETRYABLE if failed else None))
        if busy := [job for job, state in states.items() if state not in lifecycle.FINAL]:
            raise TsqError(f"{name_jobs(busy)} did not end yet; wait, or use --failed")
        if not force and (done := [job for job, state in states.items() if state == "succeeded"]):
            raise TsqError(f"{name_jobs(done)} succeeded; use --failed for the others, or --force")
        with read_index(self.home) as index:
            dependents = sorted(index.descendants(states)) if with_dependents else []
        again = set(lifecycle.FINAL) - (set() if force else {"succeeded"})
        ids = sorted({*states, *(j for j, s in self._states_of(dependents).items() if s in again)})
        for some in connection.portions(ids):
            chosen = [job for job in some if job in states]
            connection.call(self.home, "retry", ids=some, chosen=chosen, force=force)
        return ids

    def _steer(self, verb: str, ids: Sequence[int]) -> None:
        if ids and not sum(result["waiting"] for result in self._tell(verb, ids)):
            raise TsqError(
                f"{verb} is for jobs that wait in this queue, and {name_jobs(ids)} "
                "went to Slurm, started or ended"
            )

    def hold(self, jobs: Selection) -> None:
        self._steer("hold", self.select(jobs))

    def release(self, jobs: Selection) -> None:
        self._steer("release", self.select(jobs))

    def urgent(self, jobs: Selection) -> None:
        self._steer("urgent", self.select(jobs)[::-1])

    def rm(self, jobs: Selection) -> removal.Removed:
        states = self._states_of(self.select(jobs))
        if busy := [job for job, state in states.items() if state not in lifecycle.FINAL]:
            raise TsqError(f"{name_jobs(busy)} did not end yet; use tsq kill first")
        return removal.remove(self.home, [*states])

    def clean(
        self,
        *,
        older_than: Duration | None = None,
        state: str | Sequence[str] | None = None,
        all: bool = False,
        dry_run: bool = False,
    ) -> removal.Removed:
        if older_than is None and not state and not all:
            raise UsageError("say what to clean: --older-than 7d, --state succeeded or --all")
        ids = self.ids(state=_states(state, lifecycle.FINAL) or lifecycle.FINAL)
        if (age := _parse("--older-than", parse_duration, older_than)) is not None:
            with read_index(self.home) as index:
                ids = sorted(set(ids).intersection(index.matching(ended_before=time.time() - age)))
        return removal.Removed(ids, []) if dry_run else removal.remove(self.home, ids)

    # The queue as a whole

    def pause(self) -> None:
        connection.call(self.home, "configure", paused=True)

    def resume(self) -> None:
        connection.call(self.home, "configure", paused=False)

    def slots(self, number: int | None = None) -> int:
        """Sets it if a number is given, and returns it."""
        if number is not None:
            connection.call(
                self.home, "configure", slots=_parse("slots", values.integer(0), number)
            )
        with read_index(self.home) as index:
            return int(index.fact("slots"))

    def gpus(self) -> builtins.list[gpus.Gpu]:
        return gpus.report(self.home).gpus

    def _switch(self, gpu: int | str | Sequence[int | str], enabled: bool) -> None:
        words = _parse("GPU", values.gpu_list, gpu)
        connection.call(self.home, "switch_gpus", gpus=words, enabled=enabled)

    def enable_gpu(self, gpu: int | str | Sequence[int | str]) -> None:
        self._switch(gpu, True)

    def disable_gpu(self, gpu: int | str | Sequence[int | str]) -> None:
        self._switch(gpu, False)
