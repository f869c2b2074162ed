"""Answers which jobs wait for which. `dependencies.py` explains the gates, and changes them."""

import json
import sqlite3
from collections.abc import Collection, Iterable
from typing import NamedTuple, get_args

from tsq.index.schema import IS_UNFINISHED, LISTED, Kind

_GATES_OF_JOBS = "dependencies CROSS JOIN gates ON gates.id = dependencies.gate"
_GATES_OF_PARENTS = "gate_parents CROSS JOIN gates ON gates.id = gate_parents.gate"


class FailedParent(NamedTuple):
    job: int
    parent: int
    kind: Kind
    reason: str


class Graph:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._run = connection.execute
        self._parents_by_gate: dict[tuple[int, bool], list[int]] = {}

    def _column(self, sql: str, *values: object) -> list[int]:
        return [row[0] for row in self._run(sql, values)]

    def _parents_in(self, gate: int, only_open: bool) -> list[int]:
        if (gate, only_open) not in self._parents_by_gate:
            condition = "AND status = 'open'" if only_open else ""
            sql = f"SELECT parent FROM gate_parents WHERE gate = ? {condition}"
            self._parents_by_gate[gate, only_open] = sorted(self._column(sql, gate))
        return self._parents_by_gate[gate, only_open]

    def parents(self, job: int, *, only_open: bool = False, kind: Kind | None = None) -> list[int]:
        """Return the jobs that this one waits for, or has waited for.

        A gate is read once for all the jobs behind it. So this is only for a reader, whose index
        stands still, and the list must not be changed.
        """
        sql = f"SELECT gate FROM {_GATES_OF_JOBS} WHERE job = ? AND kind = coalesce(?, kind)"
        lists = [self._parents_in(gate, only_open) for gate in self._column(sql, job, kind)]
        lists = [parents for parents in lists if parents]
        if len(lists) == 1:
            return lists[0]
        return sorted({parent for parents in lists for parent in parents})

    def gates_before(self, job: int) -> tuple[int, ...]:
        """Return the gates of the jobs whose end this one waits for, or has waited for."""
        sql = f"SELECT gate FROM {_GATES_OF_JOBS} WHERE job = ? AND kind != 'needs'"
        return tuple(self._column(sql, job))

    def parents_behind(self, gates: Collection[int]) -> list[int]:
        sql = f"SELECT DISTINCT parent FROM gate_parents WHERE gate IN {LISTED}"
        return self._column(sql, json.dumps(list(gates)))

    def parents_among(self, ids: Collection[int]) -> list[int]:
        """Return those of these jobs that another waits for, or has waited for."""
        sql = f"SELECT DISTINCT parent FROM gate_parents WHERE parent IN {LISTED}"
        return self._column(sql, json.dumps(list(ids)))

    def failed_parents(self, ids: Collection[int], *, with_succeeded: bool) -> list[FailedParent]:
        """Return each reason to skip one of these jobs. The first behind a gate stands for all."""
        sql = f"""
            SELECT job, parent, kind, gate_parents.reason FROM (
                SELECT min(job) AS job, gate, kind FROM {_GATES_OF_JOBS}
                CROSS JOIN jobs ON jobs.id = job
                WHERE job IN {LISTED} AND status = 'failed' AND (? OR state != 'succeeded')
                GROUP BY gate
            ) CROSS JOIN gate_parents USING (gate)
            WHERE status = 'failed' ORDER BY job, parent
        """
        found = self._run(sql, (json.dumps(list(ids)), with_succeeded))
        return [FailedParent(*row) for row in found]

    def clients(self, server: int, condition: str = IS_UNFINISHED, limit: int = -1) -> list[int]:
        """Return the jobs that need this server, and whose rows meet the condition."""
        sql = f"""
            SELECT job FROM {_GATES_OF_PARENTS}
            CROSS JOIN dependencies ON dependencies.gate = gates.id
            CROSS JOIN jobs ON jobs.id = job
            WHERE parent = ? AND kind = 'needs' AND +{condition} LIMIT ?
        """
        return self._column(sql, server, limit)

    def first_free_client(self, server: int) -> int | None:
        """Return the first in the queue of the server's clients that wait for nothing but it."""
        other_gates = """
            SELECT 1 FROM dependencies AS its CROSS JOIN gates AS other ON other.id = its.gate
            WHERE its.job = jobs.id AND other.kind != 'needs' AND other.status != 'met'
        """
        sql = f"""
            SELECT job FROM {_GATES_OF_PARENTS}
            CROSS JOIN dependencies ON dependencies.gate = gates.id
            CROSS JOIN jobs ON jobs.id = job
            WHERE parent = ? AND kind = 'needs' AND +state = 'queued' AND not_before IS NULL
                AND NOT EXISTS ({other_gates})
            ORDER BY priority DESC, position LIMIT 1
        """
        found = self._column(sql, server)
        return found[0] if found else None

    def clients_among(self, ids: Collection[int]) -> list[int]:
        """Return those of these jobs that need a server."""
        sql = f"SELECT job FROM {_GATES_OF_JOBS} WHERE job IN {LISTED} AND kind = 'needs'"
        return self._column(sql, json.dumps(list(ids)))

    def _reachable(self, ids: Iterable[int], next_ones: str) -> set[int]:
        found: set[int] = set()
        frontier = set(ids)
        while frontier:
            frontier = set(self._column(next_ones, json.dumps(list(frontier)))) - found
            found |= frontier
        return found

    def ancestors(self, ids: Iterable[int]) -> set[int]:
        """Return all that these jobs wait for, or have waited for, however indirectly."""
        gates = f"SELECT gate FROM dependencies WHERE job IN {LISTED}"
        return self._reachable(ids, f"SELECT parent FROM gate_parents WHERE gate IN ({gates})")

    def open_ancestors(self, ids: Iterable[int]) -> set[int]:
        """Return all that these jobs still wait for, however indirectly."""
        gates = f"SELECT gate FROM dependencies WHERE job IN {LISTED}"
        sql = f"SELECT parent FROM gate_parents WHERE gate IN ({gates}) AND status = 'open'"
        return self._reachable(ids, sql)

    def descendants(self, ids: Iterable[int], kinds: Collection[Kind] = get_args(Kind)) -> set[int]:
        """Return all that wait for these jobs, or have waited for them, however indirectly."""
        of_a_kind = f"kind IN ({', '.join(map(repr, kinds))})"
        gates = f"SELECT gate FROM {_GATES_OF_PARENTS} WHERE parent IN {LISTED} AND {of_a_kind}"
        return self._reachable(ids, f"SELECT job FROM dependencies WHERE gate IN ({gates})")
