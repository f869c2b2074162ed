"""The Python API."""

import builtins
import contextlib
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Unpack, overload

from tsq.api.arguments import Command, Duration, Grid, Options, Path, Selection, plain, words
from tsq.api.records import Job, Viewer, view
from tsq.client import wait as waiting
from tsq.client.add.clone import Clone
from tsq.client.add.listed import Listed, members_with, of_sweep
from tsq.client.change import edit as editing
from tsq.client.controls import Controls
from tsq.client.read import gpus, logs, many_logs, report
from tsq.client.read import show as details
from tsq.client.read.gpus import User
from tsq.client.selection import bare, parse, selectors
from tsq.client.status import pick_one
from tsq.core import values
from tsq.core.errors import UsageError
from tsq.core.units import parse_duration
from tsq.index.access import read_index

Jobs = list[Job]
Gpus = list[gpus.Gpu]


class Queue(Controls):
    """One queue; by default the one that the `tsq` command uses.

    It holds no connection, so threads and forked processes may share it. Methods are named after
    the commands, and raise `TsqError` where those would print an error.
    """

    # Adding

    def add(
        self,
        command: Command,
        *,
        params: Mapping[str, object] | None = None,
        **options: Unpack[Options],
    ) -> Job:
        """`params` label the job in `results`, and fill any `{K}` in it."""
        if options.keys() & {"param", "from_file", "after_each"}:
            raise UsageError("add() makes one job; use sweep() for several")
        if not params:
            return self.sweep(command, **options)[0]
        listed = Listed(command, plain(options), members_with([params], "params"), is_sweep=False)
        return view(self.home, listed.send(self.home))[0]

    def sweep(
        self,
        command: Command = (),
        *,
        param: Grid | Iterable[Mapping[str, object]] | None = None,
        from_file: Path | None = None,
        **options: Unpack[Options],
    ) -> Jobs:
        """One job for each combination in `param`, and each line of `from_file`; or none at all.

        `param` is a dict of lists to combine, or a list of dicts with one for each job.
        """
        submission = of_sweep(command, plain({**options, "from_file": from_file}), param)
        return view(self.home, submission.send(self.home))

    def clone(
        self,
        job: int | str | Job,
        command: Command = (),
        *,
        param: Mapping[str, object] | Sequence[str] | None = None,
        **options: Unpack[Options],
    ) -> Jobs:
        """One new job like this one, or one for each combination in `param`."""
        clone = Clone(self.home, bare(job), command, plain({**options, "param": param}))
        return view(self.home, clone.send(self.home))

    def edit(self, jobs: Selection, command: Command = (), **options: Unpack[Options]) -> None:
        editing.edit(self.home, jobs, words(command), plain(options))

    # Reading

    def job(self, job: int | str | Job | None = None) -> Job:
        with read_index(self.home) as index:
            return Viewer(self.home, index).job(pick_one(index, bare(job)))

    def list(
        self,
        jobs: Selection | None = None,
        *,
        state: str | Sequence[str] | None = None,
        name: str | None = None,
        group: str | None = None,
        since: Duration | None = None,
        limit: int | None = None,
    ) -> Jobs:
        return view(
            self.home, self.ids(jobs, state=state, name=name, group=group, since=since, limit=limit)
        )

    def show(self, job: int | str | Job | None = None, *, env: bool = False) -> dict[str, Any]:
        return details.details(self.home, bare(job), env)

    def log(self, job: int | str | Job | None = None, *, attempt: int | None = None) -> bytes:
        return b"".join(logs.read_log(self.home, bare(job), attempt))

    def tail(
        self, job: int | str | Job | None = None, *, lines: int = 10, follow: bool = False
    ) -> Iterator[bytes]:
        return logs.tail(self.home, bare(job), lines, follow)

    def tail_each(
        self, jobs: Selection, *, lines: int = 10, follow: bool = False
    ) -> Iterator[many_logs.LogLine]:
        return many_logs.tail(self.home, self.select(jobs), lines, follow)

    def grep(
        self,
        pattern: str,
        jobs: Selection | None = None,
        *,
        ignore_case: bool = False,
        fixed: bool = False,
        max_count: int | None = None,
    ) -> Iterator[many_logs.LogLine]:
        """`max_count` is for each job."""
        compiled = many_logs.compile_pattern(
            parse("the pattern", values.text, pattern), ignore_case, fixed
        )
        most = parse("--max-count", values.integer(0), max_count)
        return many_logs.grep(self.home, compiled, self.ids(jobs), most)

    def results(
        self,
        jobs: Selection | None = None,
        *,
        metric: str | Sequence[str] = (),
        mean_over: str | Sequence[str] = (),
        max: str | None = None,
        min: str | None = None,
    ) -> builtins.list[dict[str, Any]]:
        """The rows of `tsq results --json`, in which NaN stays NaN."""
        from tsq.client.read import results  # Its patterns take a while to compile.

        chosen = None if jobs is None else selectors(jobs)
        table = results.table(self.home, chosen, metric, mean_over, max, min)
        return [row._asdict() for row in table.rows]

    def report(
        self, jobs: Selection | None = None, *, since: Duration | None = None
    ) -> dict[str, Any]:
        """As `tsq report --json`. Without `jobs`, `since` is a day."""
        return report.make(self.home, self.ids(jobs, since=report.period(jobs, since))).to_json()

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
        seconds = parse("--timeout", parse_duration, timeout)
        ids = None if jobs is None else self.select(jobs)
        ids = waiting.wait_for(self.home, ids, seconds)
        return self.job(ids[0]) if isinstance(jobs, int | Job) else view(self.home, ids)

    def as_completed(
        self, jobs: Selection | None = None, *, timeout: Duration | None = None
    ) -> Iterator[Job]:
        """Each job as it becomes final. With no argument, until the queue is empty."""
        seconds = parse("--timeout", parse_duration, timeout)
        batches = waiting.endings(self.home, None if jobs is None else self.select(jobs), seconds)
        in_order = (sorted(view(self.home, ids), key=lambda j: j.ended_at or "") for ids in batches)
        return itertools.chain.from_iterable(in_order)

    def value(self, job: int | str | Job, *, timeout: Duration | None = None) -> Any:
        """Waits for a call that an `Executor` or Hydra added, and returns or raises as it did."""
        from tsq.api.calls import value_of  # It imports cloudpickle.

        return value_of(self.home, self.wait(self.job(job), timeout=timeout))

    def lease(self, **options: Unpack[Options]) -> contextlib.AbstractContextManager[Gpus]:
        """Waits its turn as a job, and gives this process that job's GPUs for a `with` block."""
        from tsq.api.lease import lease

        return lease(self.home, options)

    # The machine

    def users(self) -> builtins.list[User]:
        return [*gpus.report(self.home).users]

    def gpus(self) -> Gpus:
        return gpus.report(self.home).gpus
