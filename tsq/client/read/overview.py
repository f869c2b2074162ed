"""Gathers what `list` and `top` show of a queue of any size, in a fixed number of queries."""

import itertools
import math
import os
from collections import Counter
from collections.abc import Collection, Iterable
from typing import NamedTuple

from tsq.client.index import read_index
from tsq.client.read.rows import Row, Viewer
from tsq.core.job.calls import function_of
from tsq.core.job.record import Record, brief_line
from tsq.core.job.states import FINAL, WAITING, State
from tsq.core.schedule.estimates import Span
from tsq.core.text import assignments, is_plain_word, quote
from tsq.home import paths
from tsq.index.reader import Reader
from tsq.index.schema import UNFOLDED

_FAILURES_PER_SWEEP = 3
_JOBS_OF_AN_OPENED_SWEEP = 50  # Of each kind: failed, last ended and next to start.
_CANDIDATES_PER_MATCH = 10  # The index's own search is rough, so it is asked for more.
# A sweep is shown in the first of these states that any of its jobs is in.
_STATES_BY_INTEREST: tuple[State, ...] = (
    "running",
    *WAITING,
    "failed",
    "lost",
    "cancelled",
    "skipped",
    "succeeded",
)


class Sweep(NamedTuple):
    """A long sweep, folded into one row."""

    batch: int
    ids: range
    tally: dict[str, int]
    example: Row  # Its next job, or else the last to end.
    command: str  # With its `{K}`, where the template was kept.
    leader: str = ""  # Its best job so far, in words. Only `top` looks for that.

    @property
    def state(self) -> State:
        return next(state for state in _STATES_BY_INTEREST if self.tally.get(state))


class Overview(NamedTuple):
    """The rows that are worth showing, and a summary of the whole queue."""

    rows: list[Row | Sweep]  # Those that wait are in the order in which they will start.
    hidden: dict[str, int]  # How many jobs in each state no row stands for.
    tally: dict[str, int]  # How many jobs are in each state.
    standstill: str | None  # Why no job at all can start.
    end: Span | None  # When all that is not held should be done.


class _Group(NamedTuple):
    """Rows that stay together: one job's, or a long sweep's and those of some of its jobs."""

    job: Record  # Decides where the rows go.
    rows: list[Row | Sweep]


def _quote_but_braces(word: str) -> str:
    """Quote a word for the shell, unless all that is special in it is a `{K}`."""
    return word if is_plain_word(word.replace("{", "").replace("}", "")) else quote(word)


def _job_group(viewer: Viewer, job: Record) -> _Group:
    return _Group(job, [viewer.row(job)])


def _example_of(index: Reader, batch: int) -> Record:
    """Return a sweep's next job, or else the last to end, or else one that runs."""
    if found := index.next_in_line(1, batch) or index.last_ended(1, batch):
        return found[0]
    return next(job for job in index.running() if job.batch == batch)


def _sweep_group(viewer: Viewer, batch: int, tally: dict[str, int], is_opened: bool) -> _Group:
    """Return a long sweep's row with a few of its failures, or with many jobs if it is opened."""
    index = viewer.index
    example = _example_of(index, batch)
    if is_opened:
        failures = index.failures_in(batch, _JOBS_OF_AN_OPENED_SWEEP)
        ended = index.last_ended(_JOBS_OF_AN_OPENED_SWEEP, batch)
        others_ended = [job for job in ended if job not in failures]
        members = [*failures, *others_ended, *index.next_in_line(_JOBS_OF_AN_OPENED_SWEEP, batch)]
    else:
        members = index.failures_in(batch, _FAILURES_PER_SWEEP)
    argv = (example.task.template or {}).get("argv", example.task.argv)
    if function := function_of(argv):
        command = f"{function}({' '.join(f'{key}={{{key}}}' for key in example.task.params)})"
    else:
        command = brief_line(argv, _quote_but_braces)
    summary = Sweep(batch, index.sweep_ids(example), tally, viewer.row(example), command)
    return _Group(example, [summary, *viewer.rows(members)])


def _rows_in(groups: Iterable[_Group]) -> list[Row | Sweep]:
    return list(itertools.chain.from_iterable(group.rows for group in groups))


def _tallies(index: Reader, running: Iterable[Row], finished: int) -> dict[int, Counter[str]]:
    """Count the jobs in each state: for long sweeps, and under `UNFOLDED` for the jobs of none.

    A job that the index has as running counts in the state that its row shows. It may have just
    ended, or be waiting in Slurm's queue.
    """
    tallies = {fold: Counter(tally) for fold, tally in index.tallies(finished).items()}
    for row in running:
        tally = tallies[row.job.batch if row.job.batch in tallies else UNFOLDED]
        tally["running"] -= 1
        tally[row.state] += 1
    return {fold: +tally for fold, tally in tallies.items()}  # The plus drops states with no job.


def _ended_at(group: _Group) -> float:
    return group.job.outcome.ended_at if group.job.outcome else math.inf


def overview(
    home: paths.Home,
    waiting: int = 10,
    finished: int = 10,
    opened: Collection[int] = (),
    *,
    finished_last: bool = False,
) -> Overview:
    """Return every running job, the next that are `waiting`, and the last that have `finished`.

    A long sweep counts as one. If its batch is in `opened`, it shows more of its jobs.
    """
    with read_index(home) as index:
        viewer = Viewer(home, index)
        running = list(viewer.rows(index.running()))
        tallies = _tallies(index, running, finished)
        sweeps = sorted(tallies.keys() - {UNFOLDED})
        done = [batch for batch in sweeps if set(tallies[batch]) <= set(FINAL)]
        active = sorted(set(sweeps) - set(done))

        ahead = [_job_group(viewer, job) for job in index.next_in_line(waiting)]
        for batch in active[:waiting]:
            ahead.append(_sweep_group(viewer, batch, tallies[batch], batch in opened))
        behind = [_job_group(viewer, job) for job in index.last_ended(finished)]
        for batch in done[-finished:]:
            behind.append(_sweep_group(viewer, batch, tallies[batch], batch in opened))
        end = viewer.forecast.end()
        tally = index.totals() - Counter(running=len(running))
        tally.update(row.state for row in running)

    # First those that have just ended, then those that run, then those in Slurm's queue.
    running.sort(key=lambda row: (not row.job.outcome, row.state != "running"))
    ahead.sort(key=lambda group: (-group.job.priority, group.job.position))
    coming = [*running, *_rows_in(ahead[:waiting])]
    past = sorted(behind, key=_ended_at)[-finished:]
    rows = [*coming, *_rows_in(reversed(past))] if finished_last else [*_rows_in(past), *coming]
    return Overview(rows, _hidden(tally, rows), dict(tally), viewer.standstill, end)


def _hidden(tally: Counter[str], rows: list[Row | Sweep]) -> dict[str, int]:
    """Count, by state, the jobs that have no row and are in no sweep that has one."""
    sweeps = [row for row in rows if isinstance(row, Sweep)]
    shown = sum((Counter(sweep.tally) for sweep in sweeps), Counter[str]())
    for row in rows:
        if isinstance(row, Row) and not any(row.id in sweep.ids for sweep in sweeps):
            shown[row.state] += 1
    return dict(tally - shown)


def search(home: paths.Home, text: str, limit: int = 200) -> list[Row]:
    """Return the newest jobs that mention every word of `text`, oldest first.

    A word may be in a job's id, state, name, sweep, parameters, command or reason.
    """

    def mentions_every_word(row: Row) -> bool:
        job, task = row.job, row.job.shown_task
        parts = (
            job.id,
            row.state,
            job.name,
            job.sweep,
            assignments(task.params),
            task.command,
            row.reason,
        )
        whole = " ".join(str(each) for each in parts if each is not None).lower()
        return all(word in whole for word in text.lower().split())

    with read_index(home) as index:
        found = index.mentioning(text.replace("=", " ").split(), _CANDIDATES_PER_MATCH * limit)
        jobs = filter(mentions_every_word, Viewer(home, index).rows(found))
        return list(itertools.islice(jobs, limit))[::-1]


def other_hosts(home: paths.Home) -> list[str]:
    """Return the hosts that share this home directory and have their own queue in it."""
    root = paths.state_root()
    if home.path != paths.default_home() or not os.path.isdir(root):
        return []
    return sorted(
        name
        for name in os.listdir(root)
        if f"{root}/{name}" != home.path and os.path.exists(paths.Home(f"{root}/{name}").index)
    )
