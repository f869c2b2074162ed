"""The methods of `Queue` that steer jobs and the queue. Apart, they are quick to import."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tsq.client.change import changes
from tsq.client.requests import ask
from tsq.client.selection import find, parse, select, selectors, states_in
from tsq.core import values
from tsq.core.errors import UsageError
from tsq.core.job.states import FINAL, RETRYABLE, UNFINISHED, State
from tsq.core.schedule.needs import Group
from tsq.core.units import parse_duration
from tsq.home.paths import Home
from tsq.index.access import read_index

if TYPE_CHECKING:
    from tsq import protocol
    from tsq.api.arguments import Duration, Path, Selection

_KILL_WHAT = "say which jobs to kill, or use --all"


def _named(jobs: Selection) -> protocol.Selection:
    return {"words": selectors(jobs)}


def _selection(jobs: Selection | None, states: Sequence[State] = ()) -> protocol.Selection:
    selection: protocol.Selection = {} if jobs is None else _named(jobs)
    return {**selection, "states": list(states)} if states else selection


def _group(name: str) -> str:
    if not parse("--group", values.group, name):
        raise UsageError("--group: the name is empty")
    return name


class Controls:
    def __init__(self, home: Path | None = None) -> None:
        self.home = Home(home)

    def select(self, jobs: Selection) -> list[int]:
        return select(self.home, jobs)

    def ids(
        self,
        jobs: Selection | None = None,
        *,
        state: str | Sequence[str] | None = None,
        name: str | None = None,
        group: str | None = None,
        since: Duration | None = None,
        limit: int | None = None,
    ) -> list[int]:
        """Of the jobs that match, oldest first.

        `since` leaves out those that ended longer ago, and `limit` keeps the newest.
        """
        return find(self.home, jobs, state=state, name=name, group=group, since=since, limit=limit)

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
            {"selection": _named(jobs), "grace": seconds, "hold": bool(hold)},
        )

    def signal(self, signal: int | str, jobs: Selection) -> dict[int, bool]:
        """For each job that got it, whether any of its processes handles it."""
        from tsq.client.change import signal as signals  # It imports psutil.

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
    ) -> list[int]:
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
        changes.steer(self.home, {"selection": _named(jobs), "how": "hold"})

    def release(self, jobs: Selection) -> None:
        changes.steer(self.home, {"selection": _named(jobs), "how": "release"})

    def urgent(self, jobs: Selection) -> None:
        changes.steer(self.home, {"selection": _named(jobs), "how": "urgent"})

    def rm(self, jobs: Selection) -> changes.Removed:
        return changes.remove(self.home, _named(jobs))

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
        selection = _selection(None, states_in(state, FINAL) or FINAL)
        if (age := parse("--older-than", parse_duration, older_than)) is not None:
            selection["ended_before"] = time.time() - age
        if dry_run:
            return changes.Removed(changes.chosen(self.home, selection), [])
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

    def groups(self) -> list[dict[str, Any]]:
        """The rows of `tsq groups --json`."""
        with read_index(self.home) as index:
            found, counts = index.groups(), index.unfinished_by_group()
        return [
            {"group": name, **found.get(name, Group())._asdict()}
            | {state: counts.get((name, state), 0) for state in UNFINISHED}
            for name in sorted({*found, *(name for name, _ in counts)})
        ]

    def _switch(self, gpu: int | str | Sequence[int | str], enabled: bool) -> None:
        words = parse("GPU", values.gpu_list, gpu)
        ask(self.home, "switch_gpus", {"gpus": words, "enabled": enabled})

    def enable_gpu(self, gpu: int | str | Sequence[int | str]) -> None:
        self._switch(gpu, True)

    def disable_gpu(self, gpu: int | str | Sequence[int | str]) -> None:
        self._switch(gpu, False)
