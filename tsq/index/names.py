"""Says which jobs a name stands for.

A name means its latest *round*. An add that joins no other is a round by itself. The table `rounds`
lists those that have joined, as the adds of a shell loop do, under the first batch of their round.
"""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from typing import Any

from tsq.index.schema import IS_UNFINISHED

# A job answers to its own name, its sweep's, and that of an `add --once` that found it.
_OWN_COLUMNS = (("jobs", "name"), ("jobs", "sweep"))
_COLUMNS = (*_OWN_COLUMNS, ("reused", "name"))
_LONGEST_PATTERN = 2000


class Names:
    """Each name that it is given must be `inert`, as the stored ones are."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._run = connection.execute
        self._run_many = connection.executemany

    def _column(self, sql: str, *values: object) -> list[Any]:
        return [row[0] for row in self._run(sql, values)]

    def _jobs(self, condition: str, *values: object, own_only: bool = False) -> list[int]:
        """Return the jobs with a name for which this SQL, such as `= ?`, holds."""
        queries = [
            f"SELECT id FROM {table} WHERE {column} {condition}"
            for table, column in (_OWN_COLUMNS if own_only else _COLUMNS)
        ]
        return sorted(self._column(" UNION ".join(queries), *values * len(queries)))

    def latest_batch(self, name: str, before: float = float("inf")) -> float | None:
        """Return the batch of the latest add that used this name, if any did."""
        batches: list[float | None] = []
        for table, column in _COLUMNS:
            sql = f"SELECT max(batch) FROM {table} WHERE {column} = ? AND batch < ?"
            batches += self._column(sql, name, before)
        return max((batch for batch in batches if batch is not None), default=None)

    def _round_of(self, name: str, batch: float) -> float:
        found = self._column("SELECT first FROM rounds WHERE name = ? AND batch = ?", name, batch)
        return found[0] if found else batch

    def latest_round(self, name: str) -> list[int]:
        """Return the jobs that a name selects."""
        if (latest := self.latest_batch(name)) is None:
            return []
        sql = "SELECT batch FROM rounds WHERE name = ? AND first = ?"
        batches = [latest, *self._column(sql, name, self._round_of(name, latest))]
        in_round = "= ? AND batch IN (SELECT value FROM json_each(?))"
        return self._jobs(in_round, name, json.dumps(batches))

    def batches_that_reused(self, name: str, job: int) -> list[float]:
        return self._column("SELECT batch FROM reused WHERE id = ? AND name = ?", job, name)

    def every_round(self, name: str, *, own_only: bool = False) -> list[int]:
        return self._jobs("= ?", name, own_only=own_only)

    def like(self, pattern: str, *, own_only: bool = False) -> list[int]:
        """Return the jobs with a name that matches a pattern, in which only `*` is special."""
        if "*" not in pattern or len(pattern) > _LONGEST_PATTERN:
            return []
        glob = pattern.replace("[", "[[]").replace("?", "[?]")
        return self._jobs("GLOB ?", glob, own_only=own_only)

    def unfinished_in_round(self, name: str, batch: float) -> Iterator[int]:
        """Yield the jobs of this batch's round that have yet to end, and are not to be skipped."""
        first = self._round_of(name, batch)
        for table, column in _COLUMNS:
            source = f"{table} INDEXED BY {table}_by_{column}"
            if table == "reused":
                source += " CROSS JOIN jobs USING (id)"
            sql = f"""
                SELECT id, {table}.batch FROM {source}
                WHERE {table}.{column} = ? AND {table}.batch BETWEEN ? AND ?
                AND +{IS_UNFINISHED} AND skip_reason IS NULL ORDER BY {table}.batch DESC
            """
            for job, its_batch in self._run(sql, (name, first, batch)):
                if self._round_of(name, its_batch) == first:
                    yield job

    def shared_with_earlier(self, ids: range) -> list[str]:
        """Return those of these new jobs' names that an earlier add has used."""
        is_used = " OR ".join(
            f"EXISTS (SELECT 1 FROM {table} WHERE {column} = new.name AND batch < :first)"
            for table, column in _COLUMNS
        )
        sql = f"""
            SELECT name FROM (
                SELECT DISTINCT +name AS name FROM jobs WHERE id >= :first AND id < :stop
            ) AS new WHERE {is_used}
        """
        return [name for (name,) in self._run(sql, {"first": ids.start, "stop": ids.stop})]

    # The rest change the index.

    def join(self, name: str, batches: Iterable[float]) -> None:
        """Make one round of the rounds of these batches."""
        rounds = {self._round_of(name, batch) for batch in batches}
        first = min(rounds)
        for other in rounds - {first}:
            sql = "UPDATE rounds SET first = ? WHERE name = ? AND first = ?"
            self._run(sql, (first, name, other))
        rows = ((name, batch, first) for batch in rounds)
        self._run_many("REPLACE INTO rounds VALUES (?, ?, ?)", rows)

    def start_afresh(self, name: str, batch: float) -> None:
        # Two adds that made no job have the same batch, so the earlier one's traces must go.
        self._run("DELETE FROM rounds WHERE name = ? AND batch = ?", (name, batch))
        self.forget_reused(name)

    def add_reused(self, name: str, ids: Iterable[int], batch: float) -> None:
        self._run_many("REPLACE INTO reused VALUES (?, ?, ?)", ((job, name, batch) for job in ids))

    def forget_reused(self, name: str) -> None:
        self._run("DELETE FROM reused WHERE name = ?", (name,))

    def forget_unused(self) -> None:
        """Delete the rounds of the names that no job has any longer."""
        for name in self._column("SELECT DISTINCT name FROM rounds"):
            if self.latest_batch(name) is None:
                self._run("DELETE FROM rounds WHERE name = ?", (name,))
