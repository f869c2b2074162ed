"""Keeps track of which jobs wait for which.

Every dependency goes through a gate: a set of parents, with the jobs that wait for all of them.
If 1,000 jobs wait for 1,000 others, that takes 2,000 rows and not a million, and a parent's end
touches the waiting jobs only when it opens the gate or shuts it for good.
"""

import json
import sqlite3
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from tsq.core.job.record import Record
from tsq.core.job.step import server_loss, skip_reason
from tsq.index.schema import GIVEN, IS_WAITING, LISTED, Kind


class Standing(NamedTuple):
    """How far a parent, or a whole gate, is from letting its jobs start."""

    status: Literal["open", "met", "failed"]
    reason: str | None = None  # Why its jobs are skipped, if it has failed.


OPEN, MET = Standing("open"), Standing("met")
Parents = dict[int, Standing]

_ITS_GATES = "FROM dependencies CROSS JOIN gates ON gates.id = gate WHERE job = jobs.id"
_REFRESH = f"""
    UPDATE jobs SET
        blocked = EXISTS (SELECT 1 {_ITS_GATES} AND status != 'met'),
        skip_reason = (SELECT min(reason) {_ITS_GATES}),
        ready_at = ?
    WHERE +{IS_WAITING} AND id IN {LISTED}
"""


def standing_of(parent: Record, kind: Kind) -> Standing:
    if kind == "needs":
        if parent.outcome:
            return Standing("failed", server_loss(parent))
        return MET if parent.serves_on else OPEN
    if parent.outcome is None:
        return OPEN
    is_enough = kind == "after_any" or (kind == "after" and parent.outcome.is_as_wanted)
    if not is_enough and (reason := skip_reason(parent)):
        return Standing("failed", reason)
    return MET


def _combined(standings: Collection[Standing]) -> Standing:
    if failures := [standing for standing in standings if standing.status == "failed"]:
        return min(failures)
    return OPEN if OPEN in standings else MET


class Dependencies:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._run, self._run_many = connection.execute, connection.executemany

    def add_gate(self, ids: Iterable[int], kind: Kind, parents: Mapping[int, Standing]) -> None:
        """Have these jobs wait for these parents too. It takes effect with `refresh`."""
        if not parents:
            return
        sql = "INSERT INTO gates (kind, status, reason) VALUES (?, ?, ?)"
        gate = self._run(sql, (kind, *_combined(parents.values()))).lastrowid
        self._run_many(
            "INSERT INTO gate_parents VALUES (?, ?, ?, ?)",
            ((gate, parent, *standing) for parent, standing in parents.items()),
        )
        self._run_many("INSERT INTO dependencies VALUES (?, ?)", ((job, gate) for job in ids))

    def replace(self, ids: Sequence[int], kind: Kind, parents: Mapping[int, Standing]) -> None:
        """Give these jobs these parents, in place of all of that kind.

        A parent that a job had with another kind changes its kind, as from `--after` to
        `--after-any`.
        """

        def without_them(old_kind: Kind, old: Parents) -> Parents:
            if old_kind == kind or (old_kind, kind) == ("after_each", "after"):
                return {}
            return {parent: standing for parent, standing in old.items() if parent not in parents}

        if ids:
            self._rewrite(ids, without_them)
            self.add_gate(ids, kind, parents)
            self.refresh(ids)

    def forgive(self, ids: Sequence[int]) -> None:
        """Let these jobs overlook the parents that have failed. It takes effect with `refresh`."""

        def forgiven(kind: Kind, old: Parents) -> Parents:
            return {
                parent: MET if standing.status == "failed" else standing
                for parent, standing in old.items()
            }

        if ids:
            self._rewrite(ids, forgiven)

    def _rewrite(self, ids: Sequence[int], change: Callable[[Kind, Parents], Parents]) -> None:
        """Move these jobs behind changed copies of their gates, which other jobs may still use."""
        jobs_by_gate = defaultdict(list)
        sql = f"""
            SELECT job, gate, kind FROM dependencies CROSS JOIN gates ON id = gate
            WHERE job IN {LISTED} AND kind != 'needs'
        """
        for job, gate, kind in self._run(sql, (json.dumps(list(ids)),)):
            jobs_by_gate[gate, kind].append(job)
        for (gate, kind), jobs in jobs_by_gate.items():
            sql = "SELECT parent, status, reason FROM gate_parents WHERE gate = ?"
            old = {parent: Standing(*standing) for parent, *standing in self._run(sql, (gate,))}
            new = change(kind, old)
            if new != old:
                sql = "DELETE FROM dependencies WHERE job = ? AND gate = ?"
                self._run_many(sql, ((job, gate) for job in jobs))
                self.add_gate(jobs, kind, new)

    def settle(self, parents: Iterable[Record]) -> None:
        """Tell the jobs that wait for the end of these how they stand now."""
        self._tell(parents, "kind != 'needs'")

    def tell_clients(self, server: Record) -> None:
        """Tell the jobs that need this server how it stands now."""
        self._tell([server], "kind = 'needs'")

    def _tell(self, parents: Iterable[Record], which_gates: str) -> None:
        """Look at each gate and each waiting job once, however many of its parents have moved."""
        find = f"""
            SELECT gate, kind FROM gate_parents CROSS JOIN gates ON id = gate
            WHERE parent = ? AND {which_gates}
        """
        update = "UPDATE gate_parents SET status = ?, reason = ? WHERE gate = ? AND parent = ?"
        gates = set()
        for parent in parents:
            for gate, kind in self._run(find, (parent.id,)).fetchall():
                self._run(update, (*standing_of(parent, kind), gate, parent.id))
                gates.add(gate)
        if changed := [gate for gate in gates if self._review(gate)]:
            sql = f"SELECT DISTINCT job FROM dependencies WHERE gate IN {LISTED}"
            self.refresh([job for (job,) in self._run(sql, (json.dumps(changed),))])

    def _review(self, gate: int) -> bool:
        """Work out a gate's standing from its parents', and return whether it has changed."""

        def find(condition: str, *values: object) -> Standing | None:
            sql = f"SELECT status, reason FROM gate_parents WHERE gate = ? AND {condition} LIMIT 1"
            row = self._run(sql, (gate, *values)).fetchone()
            return Standing(*row) if row else None

        row = self._run("SELECT status, reason FROM gates WHERE id = ?", (gate,)).fetchone()
        before = Standing(*row)
        # It keeps its reason while that holds, or each further failure would touch every job.
        if before.reason and find("status = 'failed' AND reason = ?", before.reason):
            return False
        after = find("status = 'failed'") or find("status = 'open'") or MET
        if after != before:
            self._run("UPDATE gates SET status = ?, reason = ? WHERE id = ?", (*after, gate))
        return after != before

    def refresh(self, ids: Sequence[int]) -> None:
        """Work out from their gates whether these jobs are blocked, or are to be skipped."""
        if ids:
            self._run(_REFRESH, (time.time(), json.dumps(list(ids))))

    def recheck(self, ids: Sequence[int]) -> None:
        """Refresh jobs that have just come back to the queue, passing over those with no gate."""
        if not ids:
            return
        has_gate = "EXISTS (SELECT 1 FROM dependencies WHERE job = id)"
        sql = f"SELECT id FROM {GIVEN} WHERE blocked OR skip_reason IS NOT NULL OR {has_gate}"
        self.refresh([job for (job,) in self._run(sql, (json.dumps(ids),))])

    def to_skip(self, limit: int = -1) -> dict[int, str]:
        """Return the jobs that can never run, each with the reason."""
        sql = """
            SELECT id, skip_reason FROM jobs INDEXED BY jobs_to_skip
            WHERE skip_reason IS NOT NULL LIMIT ?
        """
        return dict(self._run(sql, (limit,)))
