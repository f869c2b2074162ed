"""The Python API."""

import builtins
import contextlib
import itertools
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Unpack, overload

from tsq import protocol
from tsq.client import changes, details, gpus, logs, many_logs, report, snapshot, waiting
from tsq.client.arguments import (
    Command,
    Duration,
    Grid,
    Options,
    Path,
    Selection,
    parse,
    plain,
    selectors,
    words,
)
from tsq.client.clone import Clone
from tsq.client.gpus import User
from tsq.client.jobs import Job, Viewer, view
from tsq.client.listed import Listed, members_with, of_sweep
from tsq.client.preview import preview
from tsq.client.requests import ask
from tsq.client.status import current, pick_one, shown_state
from tsq.client.submission import check_start, needs_new_verb, prepare
from tsq.core.errors import TsqError, UsageError
from tsq.core.job.states import FINAL, RETRYABLE, STATES, UNFINISHED, State
from tsq.core.parse import values
from tsq.core.parse.tasks import original_cwd
from tsq.core.schedule.needs import Group
from tsq.core.units import parse_duration
from tsq.home.paths import Home
from tsq.index.access import read_index

Jobs = list[Job]
Ids = list[int]
Gpus = list[gpus.Gpu]
_KILL_WHAT = "say which jobs to kill, or use --all"


def _states(state: str | Sequence[str] | None, allowed: Sequence[str]) -> list[State]:
    words = parse("--state", values.comma_list, state) or ()
    return [parse("--state", values.choice(*allowed), word) for word in words]


def _selection(jobs: Selection | None, states: Sequence[State] = ()) -> protocol.Selection:
    selection: protocol.Selection = {} if jobs is None else {"words": selectors(jobs)}
    return {**selection, "states": list(states)} if states else selection


def _group(name: str) -> str:
    if not parse("--group", values.group, name):
        raise UsageError("--group: the name is empty")
    return name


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
        selector = job.id if isinstance(job, Job) else job
        clone = Clone(self.home, selector, command, plain({**options, "param": param}))
        return view(self.home, clone.send(self.home))

    def edit(self, jobs: Selection, command: Command = (), **options: Unpack[Options]) -> None:
        argv, parsed = prepare(words(command), plain(options), "edit")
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
            result = ask(
                self.home,
                "edit_jobs" if needs_new_verb([argv], parsed) else "edit",
                {"ids": ids, "options": parsed, "argv": argv, "snapshot": copy},
            )
        for name in result["snapshots"]:
            snapshot.discard(self.home, name)

    # Reading

    def select(self, jobs: Selection) -> Ids:
        with read_index(self.home) as index:
            return index.select(selectors(jobs))

    def job(self, job: int | str | Job | None = None) -> Job:
        with read_index(self.home) as index:
            return Viewer(self.home, index).job(pick_one(index, _one(job)))

    def ids(
        self,
        jobs: Selection | None = None,
        *,
        state: str | Sequence[str] | None = None,
        name: str | None = None,
        group: str | None = None,
        since: Duration | None = None,
        limit: int | None = None,
    ) -> Ids:
        """Of the jobs that match, oldest first.

        `since` leaves out those that ended longer ago, and `limit` keeps the newest.
        """
        states, seconds = _states(state, STATES), parse("--since", parse_duration, since)
        with read_index(self.home) as index:
            found = set(index.matching(states, name))
            if seconds is not None:
                found &= set(index.active_since(time.time() - seconds))
            if states:
                now = (current(self.home, index, job) for job in index.running())
                running = {job.id: shown_state(self.home, job) for job in now}
                named = running.keys() & index.matching(["running"], name)
                found = found - named | {each for each in named if running[each] in states}
            if group is not None:
                found &= {
                    job.id for job in index.jobs(sorted(found)) if job.shown_task.group == group
                }
            if jobs is not None:
                found &= set(index.select(selectors(jobs)))
        return sorted(found)[0 if limit is None else max(0, len(found) - limit) :]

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
        return details.details(self.home, _one(job), env)

    def log(self, job: int | str | Job | None = None, *, attempt: int | None = None) -> bytes:
        return b"".join(logs.read_log(self.home, _one(job), attempt))

    def tail(
        self, job: int | str | Job | None = None, *, lines: int = 10, follow: bool = False
    ) -> Iterator[bytes]:
        return logs.tail(self.home, _one(job), lines, follow)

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
        from tsq.client import results  # Its patterns take a while to compile.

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
        from tsq.client.calls import value_of  # It imports cloudpickle.

        return value_of(self.home, self.wait(self.job(job), timeout=timeout))

    def lease(self, **options: Unpack[Options]) -> contextlib.AbstractContextManager[Gpus]:
        """Waits its turn as a job, and gives this process that job's GPUs for a `with` block."""
        from tsq.client.lease import lease

        return lease(self.home, options)

    # Steering

    def kill(
        self, jobs: Selection | None = None, *, grace: Duration | None = None, all: bool = False
    ) -> None:
        """Returns once the wish is stored. `wait` returns once the job has gone."""
        if all == (jobs is not None):
            raise UsageError("give jobs or --all, not both" if all else _KILL_WHAT)
        seconds = parse("--grace", parse_duration, grace)
        selection = _selection(jobs, UNFINISHED if all else ())
        changes.kill(self.home, {"selection": selection, "grace": seconds})

    def requeue(
        self, jobs: Selection, *, hold: bool = False, grace: Duration | None = None
    ) -> None:
        """Returns once the wish is stored."""
        seconds = parse("--grace", parse_duration, grace)
        ask(
            self.home,
            "requeue_jobs",
            {"selection": {"words": selectors(jobs)}, "grace": seconds, "hold": bool(hold)},
        )

    def signal(self, signal: int | str, jobs: Selection) -> dict[int, bool]:
        """For each job that got it, whether any of its processes handles it."""
        from tsq.client import signals  # It imports psutil.

        return signals.send(
            self.home, self.select(jobs), parse("signal", values.stop_signal, signal)
        )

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
        asked: protocol.Retry = {
            "selection": _selection(jobs, RETRYABLE if failed else ()),
            "force": bool(force),
            "with_dependents": bool(with_dependents),
        }
        return changes.retry(self.home, asked)

    def hold(self, jobs: Selection) -> None:
        changes.steer(self.home, {"selection": _selection(jobs), "how": "hold"})

    def release(self, jobs: Selection) -> None:
        changes.steer(self.home, {"selection": _selection(jobs), "how": "release"})

    def urgent(self, jobs: Selection) -> None:
        changes.steer(self.home, {"selection": _selection(jobs), "how": "urgent"})

    def rm(self, jobs: Selection) -> changes.Removed:
        return changes.remove(self.home, _selection(jobs))

    def clean(
        self,
        *,
        older_than: Duration | None = None,
        state: str | Sequence[str] | None = None,
        all: bool = False,
        dry_run: bool = False,
    ) -> changes.Removed:
        if older_than is None and not state and not all:
            raise UsageError("say what to clean: --older-than 7d, --state succeeded or --all")
        selection = _selection(None, _states(state, FINAL) or FINAL)
        if (age := parse("--older-than", parse_duration, older_than)) is not None:
            selection["ended_before"] = time.time() - age
        if dry_run:
            with preview(self.home) as planned:
                return changes.Removed(planned.choose(selection), [])
        return changes.remove(self.home, selection)

    # The queue as a whole

    def _set_paused(self, paused: bool, group: str | None) -> None:
        if group is not None:
            ask(
                self.home,
                "configure_group",
                {"group": _group(group), "paused": paused},
            )
        else:
            ask(self.home, "configure", {"paused": paused})

    def pause(self, *, group: str | None = None) -> None:
        self._set_paused(True, group)

    def resume(self, *, group: str | None = None) -> None:
        self._set_paused(False, group)

    def slots(self, number: int | None = None, *, group: str | None = None) -> int:
        """Sets it if a number is given, and returns it."""
        number = parse("slots", values.integer(0), number)
        group = None if group is None else _group(group)
        if number is not None and group:
            ask(self.home, "configure_group", {"group": group, "slots": number})
        elif number is not None:
            ask(self.home, "configure", {"slots": number})
        with read_index(self.home) as index:
            return index.groups().get(group, Group()).slots if group else int(index.fact("slots"))

    def groups(self) -> builtins.list[dict[str, Any]]:
        """The rows of `tsq groups --json`."""
        with read_index(self.home) as index:
            found, counts = index.groups(), index.unfinished_by_group()
        return [
            {"group": name, **found.get(name, Group())._asdict()}
            | {state: counts.get((name, state), 0) for state in UNFINISHED}
            for name in sorted({*found, *(name for name, _ in counts)})
        ]

    def users(self) -> builtins.list[User]:
        return [*gpus.report(self.home).users]

    def gpus(self) -> Gpus:
        return gpus.report(self.home).gpus

    def _switch(self, gpu: int | str | Sequence[int | str], enabled: bool) -> None:
        words = parse("GPU", values.gpu_list, gpu)
        ask(self.home, "switch_gpus", {"gpus": words, "enabled": enabled})

    def enable_gpu(self, gpu: int | str | Sequence[int | str]) -> None:
        self._switch(gpu, True)

    def disable_gpu(self, gpu: int | str | Sequence[int | str]) -> None:
        self._switch(gpu, False)
