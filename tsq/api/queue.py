"""`tsq.Queue`, which the command line calls too.

`tsq add` loads this module, so each method imports what only it needs.
"""

from __future__ import annotations

import os

from tsq.api import answers, link, submitter
from tsq.api.changes import Changes
from tsq.api.plain import as_texts, plain
from tsq.api.results import Results
from tsq.core.errors import UsageError
from tsq.home.paths import Home
from tsq.linux import lineage

TYPE_CHECKING = False
if TYPE_CHECKING:
    from builtins import list as List  # In the class, `list` is a method.
    from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
    from contextlib import AbstractContextManager
    from typing import Any, Unpack, overload

    from tsq.api.hosts import Host
    from tsq.api.options import Command, Duration, Options, Path, Selection, Selector, Texts
    from tsq.api.records import Gpu, GpuReport, Job, User
    from tsq.api.tuples import LogLine

    Say = Callable[[str], object]
    Grid = Mapping[str, Iterable[object]] | Sequence[str]

_JOBS_AT_ONCE = 2000


class Queue(Changes, Results):
    """One queue; by default the one that the `tsq` command uses.

    Threads and forked processes may share it. Its methods are named after the commands, and raise
    `TsqError` where those would print an error.
    """

    def __init__(self, home: Path | None = None, *, host: str | Host | None = None) -> None:
        """`host` is a machine that ssh reaches, or "" for this one whatever `TSQ_HOST` says."""
        self.home = link.place_of(home, host)

    # Adding

    def add(
        self,
        command: Command,
        *,
        params: Mapping[str, object] | None = None,
        **options: Unpack[Options],
    ) -> Job:
        """Queue one job. `params` label it in `results`, and fill any `{K}` in it."""
        if params and not hasattr(params, "items"):
            raise UsageError(f"params: {params!r:.60} is not a dict, such as {{'lr': 0.1}}")
        members = [{"params": as_texts(params)}] if params else None
        return self._jobs(self.submit(command, options, members=members, is_single=True)["ids"])[0]

    def sweep(
        self,
        command: Command = (),
        *,
        param: Grid | Iterable[Mapping[str, object]] | None = None,
        params_file: Path | None = None,
        from_file: Path | None = None,
        **options: Unpack[Options],
    ) -> List[Job]:
        """Queue a job for each combination in `param` and each line of `from_file`, or none at all.

        `param` is a dict of lists to combine, or a list of dicts with one for each job.
        """
        given = {**options, "param": param, "params_file": params_file, "from_file": from_file}
        return self._jobs(self.submit(command, given)["ids"])

    def sweep_file(self, path: Path, **options: Unpack[Options]) -> List[Job]:
        """Queue a sweep file of Weights & Biases."""
        return self._jobs(self.submit_file(path, options)["ids"])

    def clone(
        self,
        job: Selector,
        command: Command = (),
        *,
        param: Mapping[str, object] | Sequence[str] | None = None,
        **options: Unpack[Options],
    ) -> List[Job]:
        """Queue a job like this one, or one for each combination in `param`."""
        return self._jobs(self.submit_clone(job, command, {**options, "param": param})["ids"])

    def submit(self, command: Command, options: Mapping[str, Any], **how: Any) -> dict[str, Any]:
        """Add jobs for a front end, and return their `ids` with `notes` for whoever added them.

        `how` has the other arguments of the client's `add`, such as `dry_run`.
        """
        words = submitter.words_of(command)
        given = submitter.options_from_here(options, default_cwd=".")
        how |= submitter.files_named_in(given, has_a_command=bool(words))
        if "front_end" not in how:  # `tsq run` and task-spooler answer for their own jobs.
            how["lineage"] = lineage.of_this_process()
        how["submitter"] = submitter.describe(self.home)
        return dict(submitter.call_with(self.home, "add", given, command=words, **how))

    def submit_file(
        self, path: Path, options: Mapping[str, Any], *, dry_run: bool = False
    ) -> dict[str, Any]:
        """Add a sweep file's jobs for a front end, and return what `submit` does."""
        file = {"path": path, "text": submitter.read_text(os.fspath(path), "sweep")}
        given = submitter.options_from_here(options, default_cwd=".")
        how: dict[str, Any] = {"dry_run": dry_run, "lineage": lineage.of_this_process(), **file}
        how["submitter"] = submitter.describe(self.home)
        return dict(submitter.call_with(self.home, "sweep_file", given, **how))

    def submit_clone(
        self, job: Selector, command: Command, options: Mapping[str, Any], *, dry_run: bool = False
    ) -> dict[str, Any]:
        """Add clones for a front end, and return what `submit` does."""
        words = submitter.words_of(command)
        given = submitter.options_from_here(options, default_cwd=None)
        how = {"dry_run": dry_run, "lineage": lineage.of_this_process()}
        return dict(submitter.call_with(self.home, "clone", given, job=job, command=words, **how))

    # Reading

    def select(self, jobs: Selection) -> List[int]:
        """Return the ids that these ids, ranges, names and patterns stand for, in their order."""
        return list(link.call(self.home, "select", jobs=jobs))

    def ids(
        self,
        jobs: Selection | None = None,
        *,
        state: str | Sequence[str] | None = None,
        name: str | None = None,
        group: str | None = None,
        since: Duration | None = None,
        limit: int | None = None,
        where: Texts = (),
    ) -> List[int]:
        """Return the ids of the jobs that match, oldest first.

        `since` leaves out those that ended longer ago, and `limit` keeps the newest.
        """
        filters = {"state": state, "name": name, "group": group, "since": since, "limit": limit}
        return list(link.call(self.home, "find", jobs=jobs, where=where, **filters))

    def list(
        self,
        jobs: Selection | None = None,
        *,
        state: str | Sequence[str] | None = None,
        name: str | None = None,
        group: str | None = None,
        since: Duration | None = None,
        limit: int | None = None,
        where: Texts = (),
    ) -> List[Job]:
        """Return the jobs that `ids` finds."""
        filters: Any = {"state": state, "name": name, "group": group, "since": since}
        return self._jobs(self.ids(jobs, limit=limit, where=where, **filters))

    def fields(self, ids: Sequence[int]) -> Iterator[dict[str, Any]]:
        """Yield each job as a dict. They are read in portions, so any number fit in memory."""
        for start in range(0, len(ids), _JOBS_AT_ONCE):
            yield from link.call(self.home, "jobs", ids=ids[start : start + _JOBS_AT_ONCE])

    def _jobs(self, ids: Sequence[int]) -> List[Job]:
        from tsq.api.records import Job

        return [Job.from_fields(fields) for fields in self.fields(ids)]

    def job(self, job: Selector | None = None) -> Job:
        """Return one job: of several or by default, the newest that runs, or else the newest."""
        from tsq.api.records import Job

        return Job.from_fields(link.call(self.home, "job", job=job))

    def show(self, job: Selector | None = None, *, env: bool = False) -> dict[str, Any]:
        return dict(link.call(self.home, "show", job=job, env=env))

    def log(self, job: Selector | None = None, *, attempt: int | None = None) -> bytes:
        return b"".join(self.read_log(job, attempt=attempt))

    def read_log(
        self,
        job: Selector | None = None,
        *,
        attempt: int | None = None,
        path: bool = False,
        say: Say | None = None,
    ) -> Iterator[bytes]:
        """Yield a log in pieces, or its `path` as a line. `say` is given any notes for a person."""
        return answers.bytes_in(
            link.stream(self.home, "log", job=job, attempt=attempt, path=path), say
        )

    def tail(
        self,
        job: Selector | None = None,
        *,
        lines: int | None = 10,
        follow: bool = False,
        say: Say | None = None,
    ) -> Iterator[bytes]:
        """Yield the end of a log, or all of it for None, and then follow it if asked to."""
        if isinstance(self.home, Home) or not follow:
            pieces = link.stream(self.home, "tail", job=job, lines=lines, follow=follow)
        else:
            from tsq.api.remote import followed

            pieces = followed(self.home, "follow", job=job, lines=lines)
        return answers.bytes_in(pieces, say)

    def tail_each(
        self, jobs: Selection, *, lines: int = 10, follow: bool = False
    ) -> Iterator[LogLine]:
        if isinstance(self.home, Home) or not follow:
            found = link.stream(self.home, "tail_each", jobs=jobs, lines=lines, follow=follow)
        else:
            from tsq.api.remote import followed

            batches = followed(self.home, "follow_each", ids=self.select(jobs), lines=lines)
            found = (line for batch in batches for line in batch)
        return answers.log_lines(found)

    def grep(
        self,
        pattern: str,
        jobs: Selection | None = None,
        *,
        ignore_case: bool = False,
        fixed: bool = False,
        max_count: int | None = None,
    ) -> Iterator[LogLine]:
        """Yield the lines of the logs that match, at most `max_count` for each job."""
        how = {"ignore_case": ignore_case, "fixed": fixed, "max_count": max_count}
        return answers.log_lines(link.stream(self.home, "grep", pattern=pattern, jobs=jobs, **how))

    # Waiting

    if TYPE_CHECKING:

        @overload
        def wait(self, jobs: int | Job, *, timeout: Duration | None = None) -> Job: ...
        @overload
        def wait(
            self, jobs: str | Sequence[Selector] | None = None, *, timeout: Duration | None = None
        ) -> List[Job]: ...
        def wait(self, jobs: Any = None, *, timeout: Duration | None = None) -> Any: ...
    else:

        def wait(self, jobs=None, *, timeout=None):
            """Wait for jobs, or until the queue is empty. Return a job for an id, else a list."""
            return self._wait(jobs, timeout)

    def _seconds(self, timeout: Duration | None) -> float | None:
        return None if timeout is None else float(link.call(self.home, "seconds", timeout=timeout))

    def _wait(self, jobs: Selection | None, timeout: Duration | None) -> Job | List[Job]:
        from tsq.api import waiting

        seconds, given = self._seconds(timeout), plain(jobs)
        ids = waiting.wait_for(self.home, None if jobs is None else self.select(given), seconds)
        return self.job(ids[0]) if isinstance(given, int) else self._jobs(ids)

    def as_completed(
        self, jobs: Selection | None = None, *, timeout: Duration | None = None
    ) -> Iterator[Job]:
        """Yield each job as it ends. With no argument, go on until the queue is empty."""
        from tsq.api import waiting

        seconds = self._seconds(timeout)
        endings = waiting.endings(self.home, None if jobs is None else self.select(jobs), seconds)
        return (
            job
            for ids in endings
            for job in sorted(self._jobs(ids), key=lambda job: job.ended_at or "")
        )

    def value(self, job: Selector, *, timeout: Duration | None = None) -> Any:
        """Wait for a call that an `Executor` or Hydra added, and return or raise as it did."""
        from tsq.api.returns import Returns

        return Returns(self.home, self.wait(self.job(job), timeout=timeout)).value()

    def lease(self, **options: Unpack[Options]) -> AbstractContextManager[List[Gpu]]:
        """Wait for a turn as a job, and give this process that job's GPUs for a `with` block."""
        from tsq.api.lease import lease

        if not isinstance(self.home, Home):
            raise UsageError(f"a lease gives this process GPUs, so it must run on {self.home.name}")
        return lease(self.home, options)

    def exec(self, job: Selector, command: Command = ()) -> int:
        """Run a command, or else your shell, beside a running job. Return its exit status."""
        from tsq.api.beside import run_beside

        if not isinstance(self.home, Home):
            raise UsageError(f"for another machine, run tsq -H {self.home.name} exec")
        return run_beside(self.home, job, submitter.words_of(command))

    # The queue as a whole

    def pause(self, *, group: str | None = None) -> None:
        link.call(self.home, "set_paused", paused=True, group=group)

    def resume(self, *, group: str | None = None) -> None:
        link.call(self.home, "set_paused", paused=False, group=group)

    def slots(self, number: int | None = None, *, group: str | None = None) -> int:
        """Set the number of slots if one is given, and return it."""
        return int(link.call(self.home, "slots", number=number, group=group))

    def groups(self) -> List[dict[str, Any]]:
        """Return the rows of `tsq groups --json`."""
        return list(link.call(self.home, "groups"))

    # The machine

    def gpu_report(self, *, routine: bool = False, since: Duration | None = None) -> GpuReport:
        """Return the cards and their users. A `routine` look does not hurry a failing driver."""
        from tsq.api.records import GpuReport

        period = {} if since is None else {"since": since}
        return GpuReport.from_fields(link.call(self.home, "gpus", routine=routine, **period))

    def gpus(self) -> List[Gpu]:
        return self.gpu_report().gpus

    def users(self, *, since: Duration | None = None) -> List[User]:
        return self.gpu_report(since=since).users

    def enable_gpu(self, gpu: int | str | Sequence[int | str]) -> None:
        link.call(self.home, "switch_gpus", gpus=gpu, enabled=True)

    def disable_gpu(self, gpu: int | str | Sequence[int | str]) -> None:
        link.call(self.home, "switch_gpus", gpus=gpu, enabled=False)


class LocalQueue(Queue):
    """For tsq's own front ends that also read the queue's files."""

    home: Home

    def __init__(self, home: Path | None = None) -> None:
        self.home = Home(home)
