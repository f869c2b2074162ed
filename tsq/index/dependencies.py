"""Which jobs wait for which.

Each dependency has a standing, in the column `fate`: NULL while the parent is unfinished, '' once
it is met, and otherwise the reason to skip the job. Many jobs that wait for many others do so
through a gate, which takes N + M rows in place of N x M. A job that needs a server has a dependency
on it that is met only while that server is ready.
"""

import json
import sqlite3
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from tsq.core.job.record import Record
from tsq.core.job.step import server_loss, skip_reason
from tsq.index.schema import AFTER, GIVEN, IS_UNFINISHED, IS_WAITING, LISTED, NEEDS

Standing = str | None
_OPEN, _MET = None, ""
# A released client cannot see through a gate, so none is made while the rows are few.
_MOST_DIRECT = 10_000
_SETTLE = f"""
    SET fate = CASE WHEN strict OR ?1 IS NULL THEN ?1 ELSE '' END
    WHERE parent = ?2 AND strict != {NEEDS}
"""
_REFRESH = f"""
    UPDATE jobs SET
        blocked = EXISTS (SELECT 1 FROM dependencies WHERE job = jobs.id AND fate IS NULL)
            OR EXISTS (SELECT 1 FROM dependencies WHERE job = jobs.id AND fate > ''),
        doom = (SELECT fate FROM dependencies WHERE job = jobs.id AND fate > '' LIMIT 1),
        ready_at = ?2
    WHERE +{IS_WAITING} AND id IN {LISTED}
"""


def standing_of(parent: Record, kind: int = AFTER) -> Standing:
    if parent.outcome is None:
        return _MET if kind == NEEDS and parent.serves_on else _OPEN
    if kind == NEEDS:
        return server_loss(parent)
    return (kind == AFTER and skip_reason(parent)) or _MET


class Dependencies:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._run, self._many = connection.execute, connection.executemany

    def _column(self, sql: str, *values: object) -> list[int]:
        return [row[0] for row in self._run(sql, values)]

    def replace(self, ids: Sequence[int], strict: int, parents: Mapping[int, Standing]) -> None:
        """Give these jobs these parents of one kind, in place of any of the other kind too."""
        self._many(
            "DELETE FROM dependencies WHERE job = ? AND strict = ?", ((j, strict) for j in ids)
        )
        self._rewrite(ids, lambda old: {p: fate for p, fate in old.items() if p not in parents})
        self._add(ids, strict, parents)
        self.drop_unused_gates()
        self.refresh(ids)

    def pair(self, pairs: Sequence[tuple[int, int, Standing]]) -> None:
        """Each of these new jobs waits for one parent of its own to succeed."""
        self._many(f"REPLACE INTO dependencies VALUES (?, ?, {AFTER}, ?)", pairs)
        self.refresh(job for job, _, _ in pairs)

    def tell_clients(self, server: Record) -> None:
        where = f"WHERE parent = ? AND strict = {NEEDS}"
        self._run(
            f"UPDATE dependencies SET fate = ? {where}", (standing_of(server, NEEDS), server.id)
        )
        self.refresh(self._column(f"SELECT job FROM dependencies {where}", server.id))

    def forgive(self, ids: Sequence[int]) -> None:
        self._rewrite(ids, lambda old: {p: fate and _MET for p, fate in old.items()})

    def _add(self, ids: Sequence[int], strict: int, parents: Mapping[int, Standing]) -> None:
        if len(ids) * len(parents) > max(_MOST_DIRECT, len(ids) + len(parents)):
            gate = self._run("INSERT INTO gates DEFAULT VALUES").lastrowid or 0
            self._many(
                "INSERT INTO gate_parents VALUES (?, ?, ?, ?)",
                ((gate, parent, strict, fate) for parent, fate in parents.items()),
            )
            self._review(gate)
            parents = {-gate: self._standing_of_gate(gate)}
        self._many(
            "REPLACE INTO dependencies VALUES (?, ?, ?, ?)",
            ((job, parent, strict, fate) for job in ids for parent, fate in parents.items()),
        )

    def _rewrite(
        self, ids: Iterable[int], change: Callable[[dict[int, Standing]], dict[int, Standing]]
    ) -> None:
        """For these jobs alone. Others behind the same gate keep it as it is."""
        jobs_by_row = defaultdict(list)
        sql = f"SELECT * FROM dependencies WHERE job IN {LISTED} AND strict != {NEEDS}"
        for job, parent, strict, fate in self._run(sql, (json.dumps(list(ids)),)) if ids else ():
            jobs_by_row[parent, strict, fate].append(job)
        for (parent, strict, fate), jobs in jobs_by_row.items():
            sql = "SELECT parent, fate FROM gate_parents WHERE gate = ?"
            old = dict(self._run(sql, (-parent,))) if parent < 0 else {parent: fate}
            if (new := change(old)) != old:
                sql = "DELETE FROM dependencies WHERE job = ? AND parent = ?"
                self._many(sql, ((job, parent) for job in jobs))
                self._add(jobs, strict, new)

    def _standing_of_gate(self, gate: int) -> Standing:
        standing: Standing = self._run("SELECT fate FROM gates WHERE id = ?", (gate,)).fetchone()[0]
        return standing

    def _review(self, gate: int) -> bool:
        """Whether its standing has changed. It keeps a reason to skip while that holds."""
        before, after = self._standing_of_gate(gate), _MET
        for condition, values in (("= ?", [before or None]), ("> ''", []), ("IS NULL", [])):
            sql = f"SELECT fate FROM gate_parents WHERE gate = ? AND fate {condition} LIMIT 1"
            if found := self._run(sql, (gate, *values)).fetchone():
                (after,) = found
                break
        self._run("UPDATE gates SET fate = ? WHERE id = ?", (after, gate))
        return after != before

    def settle(self, parents: Mapping[int, Standing], *, every_gate: bool = False) -> None:
        """Tell the dependents of these. Each is looked at once, however many of its parents."""
        gates = set(self._column("SELECT id FROM gates") if every_gate else ())
        children = set[int]()

        def tell(parent: int, standing: Standing) -> None:
            if self._run(f"UPDATE dependencies {_SETTLE}", (standing, parent)).rowcount:
                children.update(
                    self._column("SELECT job FROM dependencies WHERE parent = ?", parent)
                )

        for parent, standing in parents.items():
            tell(parent, standing)
            if self._run(f"UPDATE gate_parents {_SETTLE}", (standing, parent)).rowcount:
                gates.update(self._column("SELECT gate FROM gate_parents WHERE parent = ?", parent))
        for gate in filter(self._review, gates):
            tell(-gate, self._standing_of_gate(gate))
        self.refresh(children)

    def recheck(self, ids: Sequence[int]) -> None:
        """As `refresh`, for jobs whose `ready_at` is new already. Most have no parent."""
        has_parents = "EXISTS (SELECT 1 FROM dependencies WHERE job = id)"
        sql = f"SELECT id FROM {GIVEN} WHERE blocked OR doom IS NOT NULL OR {has_parents}"
        self.refresh(self._column(sql, json.dumps(ids)) if ids else ())

    def refresh(self, ids: Iterable[int]) -> None:
        """Work out again whether these jobs are held back, or are to be skipped."""
        if listed := list(ids):
            self._run(_REFRESH, (json.dumps(listed), time.time()))

    def to_skip(self, limit: int = -1) -> list[tuple[int, str]]:
        sql = "SELECT id, doom FROM jobs INDEXED BY jobs_doomed WHERE doom IS NOT NULL LIMIT ?"
        return list(self._run(sql, (limit,)))

    def unsettled_gate_parents(self) -> list[int]:
        """Those that moved under a released daemon, which knows nothing of gates."""
        return self._column(
            "SELECT DISTINCT parent FROM gate_parents LEFT JOIN jobs ON id = parent "
            f"WHERE (fate IS NULL) != coalesce({IS_UNFINISHED}, 0) "
            "OR (fate > '' AND state = 'succeeded')"
        )

    def drop_unused_gates(self) -> None:
        self._run(
            "DELETE FROM gates "
            "WHERE NOT EXISTS (SELECT 1 FROM dependencies WHERE parent = -gates.id)"
        )
