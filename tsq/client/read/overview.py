"""What `list` and `top` show of a queue of any size, in a fixed number of queries."""

import itertools
import math
import os
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from tsq.client.index import read_index
from tsq.client.read.rows import Row, Viewer
from tsq.core.job.record import Record, command_line
from tsq.core.job.states import FINAL, WAITING, State
from tsq.core.schedule.estimates import Span
from tsq.core.text import assignments, is_plain_word, quote
from tsq.home import paths
from tsq.index.reader import Reader
from tsq.index.schema import UNFOLDED

_FAILURES_PER_SWEEP = 3
_OPENED = 50


class Sweep(NamedTuple):
    """A long sweep, as one row."""

    batch: int
    ids: range
    tally: dict[str, int]
    example: Row  # Its next job, or else the last to end.
    command: str  # With its `{K}`, where the template was kept.

    @property
    def state(self) -> State:
        order: tuple[State, ...] = (
            "running",
            *WAITING,
            "failed",
            "lost",
            "cancelled",
            "skipped",
            "succeeded",
        )
        return next(state for state in order if self.tally.get(state))


class Overview(NamedTuple):
    rows: list[Row | Sweep]  # Those that wait are in the order in which they will start.
    hidden: dict[str, int]
    tally: dict[str, int]
    standstill: str | None
    end: Span | None


class _Group(NamedTuple):
    job: Record  # Decides where the rows go.
    rows: list[Row | Sweep]


def _quote_but_braces(word: str) -> str:
    return word if is_plain_word(word.replace("{", "").replace("}", "")) else quote(word)


def _fold(index: Reader, viewer: Viewer, fold: int, tally: dict[str, int], opened: bool) -> _Group:
    example = next(iter(index.next_in_line(1, fold) or index.last_ended(1, fold)), None)
    example = example or next(job for job in index.running() if job.batch == fold)
    members = index.failures_in(fold, _OPENED if opened else _FAILURES_PER_SWEEP)
    if opened:
        ended = [job for job in index.last_ended(_OPENED, fold) if job not in members]
        members += [*ended, *index.next_in_line(_OPENED, fold)]
    argv = (example.task.template or {}).get("argv", example.task.argv)
    command = command_line(argv, _quote_but_braces)
    summary = Sweep(fold, index.sweep_ids(example), tally, viewer.row(example), command)
    return _Group(example, [summary, *viewer.rows(members)])


def overview(
    home: paths.Home,
    waiting: int = 10,
    finished: int = 10,
    opened: Collection[int] = (),
    *,
    finished_last: bool = False,
) -> Overview:
    """Sweeps whose batch is in `opened` show more of their jobs."""
    with read_index(home) as index:
        viewer = Viewer(home, index)
        folds = {fold: Counter(tally) for fold, tally in index.tallies().items()}
        running = [(record, viewer.row(record)) for record in index.running()]
        for record, job in running:
            counts = folds[record.batch if record.batch in folds else UNFOLDED]
            counts["running"] -= 1
            counts[job.state] += 1
        sweeps = {fold: +counts for fold, counts in sorted(folds.items()) if fold != UNFOLDED}
        done = [fold for fold, counts in sweeps.items() if set(counts) <= set(FINAL)]
        active = sorted(sweeps.keys() - set(done))
        ahead = [_Group(job, [viewer.row(job)]) for job in index.next_in_line(waiting)]
        ahead += (
            _fold(index, viewer, fold, sweeps[fold], fold in opened) for fold in active[:waiting]
        )
        ahead.sort(key=lambda group: (-group.job.priority, group.job.position))
        behind = [_Group(job, [viewer.row(job)]) for job in index.last_ended(finished)]
        behind += (
            _fold(index, viewer, fold, sweeps[fold], fold in opened) for fold in done[-finished:]
        )
        end = viewer.forecast.end()
    behind.sort(key=lambda group: group.job.outcome.ended_at if group.job.outcome else math.inf)
    running.sort(key=lambda pair: (not pair[1].job.outcome, pair[1].state != "running"))
    coming = [job for _, job in running] + [row for _, group in ahead[:waiting] for row in group]
    past = [row for _, group in behind[-finished:][:: -1 if finished_last else 1] for row in group]
    rows = [*coming, *past] if finished_last else [*past, *coming]
    tally = sum(folds.values(), Counter[str]())
    return Overview(rows, _hidden(tally, rows), dict(tally), viewer.standstill, end)


def _hidden(tally: Counter[str], rows: list[Row | Sweep]) -> dict[str, int]:
    sweeps = [row for row in rows if isinstance(row, Sweep)]
    shown = sum((Counter(sweep.tally) for sweep in sweeps), Counter[str]())
    for row in rows:
        if isinstance(row, Row) and not any(row.id in sweep.ids for sweep in sweeps):
            shown[row.state] += 1
    return dict(tally - shown)


def search(home: paths.Home, text: str, limit: int = 200) -> list[Row]:
    """The newest jobs with every word of the text in their id, state, name, command or reason."""

    def holds_all(row: Row) -> bool:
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
        found = index.mentioning(text.replace("=", " ").split(), 10 * limit)
        jobs = filter(holds_all, Viewer(home, index).rows(found))
        return list(itertools.islice(jobs, limit))[::-1]


def other_hosts(home: paths.Home) -> list[str]:
    """Hosts that share this home directory, and have a queue of their own in it."""
    root = paths.state_root()
    if home.path != paths.default_home() or not os.path.isdir(root):
        return []
    return sorted(
        name
        for name in os.listdir(root)
        if f"{root}/{name}" != home.path and os.path.exists(paths.Home(f"{root}/{name}").index)
    )
