"""The queries that clients and the daemon share."""

import functools
import json
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from tsq.core.errors import TsqError
from tsq.core.gpu.cards import Card
from tsq.core.job.record import (
    Launch,
    Outcome,
    Record,
)
from tsq.core.job.states import STATES
from tsq.core.schedule.needs import Need
from tsq.core.stored import unpack
from tsq.core.text import inert, name_some_jobs, quote
from tsq.core.values import id_range
from tsq.index import facts, rows
from tsq.index.graph import Graph
from tsq.index.schema import GIVEN, IS_UNFINISHED, IS_WAITING, UNFOLDED

if TYPE_CHECKING:
    from tsq.protocol.messages import Selection

_AT_ONCE = 500
# A job answers to its own name, its sweep's, and that of an `add --once` that found it.
_NAME_COLUMNS = (("jobs", "name"), ("jobs", "sweep"), ("reused", "name"))
_LONGEST_PATTERN = 2000


@functools.lru_cache(maxsize=1)
def _parse_cards(text: str | None) -> list[Card]:
    return unpack(facts.CARDS.kind, json.loads(text or "[]"))


def _marks(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))


class Reader:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._running: dict[tuple[object, ...], Record] = {}
        self.graph = Graph(connection)

    def _run(self, sql: str, *values: object) -> sqlite3.Cursor:
        return self._connection.execute(sql, values)

    def _column(self, sql: str, *values: object) -> list[Any]:
        return [row[0] for row in self._run(sql, *values)]

    def _value(self, sql: str, *values: object) -> Any:
        return next(iter(self._column(sql, *values)), None)

    def _records(self, rest: str, *values: object) -> list[Record]:
        found = self._run(f"SELECT {rows.COLUMNS} FROM jobs {rest}", *values)
        return [rows.to_record(row) for row in found]

    def _stored_fact(self, fact: facts.Fact[Any]) -> str | None:
        text: str | None = self._value("SELECT value FROM facts WHERE key = ?", fact.key)
        return text

    def fact(self, fact: facts.Fact[facts.Value]) -> facts.Value:
        text = self._stored_fact(fact)
        return fact.default if text is None else unpack(fact.kind, json.loads(text))

    def cards(self) -> list[Card]:
        """Return the fact `CARDS`, which is asked for too often to parse it each time."""
        return list(_parse_cards(self._stored_fact(facts.CARDS)))

    def unfinished_by_group(self) -> Counter[tuple[str, str]]:
        """How many jobs each group has in each state."""
        counts = Counter[tuple[str, str]]()
        sql = f"SELECT need, state, count(*) FROM jobs WHERE {IS_UNFINISHED} GROUP BY 1, 2"
        for key, state, jobs in self._run(sql):
            if (need := Need.from_key(key)) and need.group:
                counts[need.group, state] += jobs
        return counts

    def find(self, job: int) -> Record | None:
        return next(iter(self._records("WHERE id = ?", job)), None)

    def job(self, job: int) -> Record:
        if record := self.find(job):
            return record
        raise TsqError(f"there is no job {job}; see tsq list --all")

    def jobs(self, ids: Sequence[int]) -> Iterator[Record]:
        """In the order given, less any that are gone."""
        for start in range(0, len(ids), _AT_ONCE):
            some = ids[start : start + _AT_ONCE]
            found = {job.id: job for job in self._records(f"WHERE id IN ({_marks(some)})", *some)}
            yield from (found[each] for each in some if each in found)

    def alike(self, ids: Sequence[int], traits: str) -> Iterator[tuple[Record, list[int]]]:
        """One job for each value of `traits`, with the ids of the others that have it."""
        sql = f"SELECT json_group_array(jobs.id) FROM {GIVEN} GROUP BY {traits}"
        groups = map(json.loads, self._column(sql, json.dumps(list(ids))))
        others = {first: rest for first, *rest in groups}
        return ((job, others[job.id]) for job in self.jobs(sorted(others)))

    def select(self, selectors: Iterable[str]) -> list[int]:
        """The ids that `7`, `3-9`, names and patterns stand for. Each must match something."""
        ids: list[int] = []
        for word in selectors:
            if ends := id_range(word):
                found = self._column("SELECT id FROM jobs WHERE id BETWEEN ? AND ?", *ends)
            else:
                found = self._latest_named(inert(word)) or self._like(inert(word))
            if not found:
                what = word if ends else f"named {word!r}"
                raise TsqError(f"there is no job {what}; see tsq list --all")
            ids += found
        return list(dict.fromkeys(ids))

    def _named(self, condition: str, *values: object) -> list[int]:
        each = (f"SELECT id FROM {t} WHERE {column} {condition}" for t, column in _NAME_COLUMNS)
        return sorted(self._column(" UNION ".join(each), *values))

    def _latest_batch(self, name: str) -> float | None:
        batches = [
            self._value(f"SELECT max(batch) FROM {table} WHERE {column} = ?", name)
            for table, column in _NAME_COLUMNS
        ]
        return max((batch for batch in batches if batch is not None), default=None)

    def _latest_named(self, name: str) -> list[int]:
        return self._named("= ?1 AND batch = ?2", name, self._latest_batch(name))

    def _like(self, pattern: str) -> list[int]:
        if "*" not in pattern or len(pattern) > _LONGEST_PATTERN:
            return []
        return self._named("GLOB ?1", pattern.replace("[", "[[]").replace("?", "[?]"))

    def left_out(self, selectors: Sequence[str]) -> list[str]:
        """A note for each name that earlier jobs have too, unless another word selects those."""
        names = [word for word in selectors if not id_range(word)]
        earlier = {
            name: self._named("= ?1 AND batch < ?2", inert(name), self._latest_batch(inert(name)))
            for name in names
        }
        chosen = set(self.select(selectors) if any(earlier.values()) else ())
        return [
            f"{name} means its latest add, which leaves out {name_some_jobs(rest)}; "
            f"{quote(name + '*')} takes those too"
            for name, ids in earlier.items()
            if (rest := set(ids) - chosen)
        ]

    def choose(self, selection: "Selection") -> list[int]:
        """In the order of its words or ids, and else oldest first."""
        named = self.select(selection["words"]) if "words" in selection else selection.get("ids")
        if named is not None and not selection.keys() & {"states", "ended_before"}:
            return named
        states, before = selection.get("states", ()), selection.get("ended_before")
        found = self.matching(states, None, before, among=named)
        return found if named is None else list(filter(set(found).__contains__, named))

    def matching(
        self,
        states: Sequence[str] = (),
        name: str | None = None,
        ended_before: float | None = None,
        *,
        among: Sequence[int] | None = None,
        newest: int | None = None,
    ) -> list[int]:
        conditions, values = ["1"], list[object]()
        if states:
            conditions.append(f"state IN ({_marks(states)})")
            values += states
        if name is not None:
            conditions.append("(name = ? OR sweep = ?)")
            values += [inert(name)] * 2
        if ended_before is not None:
            conditions.append("ended_at < ?")
            values.append(ended_before)
        where = " AND ".join(conditions)
        if among is not None:
            return sorted(self.among(among, where, *values))
        last = "" if newest is None else f"ORDER BY id DESC LIMIT {min(max(0, newest), 1 << 62):d}"
        return sorted(self._column(f"SELECT id FROM jobs WHERE {where} {last}", *values))

    def among(self, ids: Sequence[int], condition: str, *values: object) -> list[int]:
        """Those that meet it, in the order given, at a cost that no other job adds to."""
        return self._column(
            f"SELECT jobs.id FROM {GIVEN} WHERE {condition}", json.dumps(list(ids)), *values
        )

    def active_since(self, moment: float) -> list[int]:
        """Those that are unfinished, or have ended since then."""
        sql = "SELECT id FROM jobs INDEXED BY jobs_ended WHERE ended_at >= ?"
        return sorted([*self.unfinished(), *self._column(sql, moment)])

    def mentioning(self, pieces: Sequence[str], limit: int) -> list[Record]:
        """The newest with all of these somewhere in their rows, in any ASCII case."""
        parts = "id, state, name, sweep, task, outcome"
        row = " || ' ' || ".join(f"coalesce({each}, '')" for each in parts.split(", "))
        holds = f"(instr(lower({row}), lower(?)) OR instr(lower({row}), lower(?)))"
        spellings = [form for each in pieces for form in (inert(each), json.dumps(each)[1:-1])]
        where = " AND ".join(["1", *[holds] * len(pieces)])
        return self._records(f"WHERE {where} ORDER BY id DESC LIMIT ?", *spellings, limit)

    def running(self) -> list[Record]:
        """The daemon asks several times a cycle, so a row is parsed only when it has changed."""
        found = self._run(f"SELECT {rows.COLUMNS} FROM jobs WHERE state = 'running'")
        self._running = {row: self._running.get(row) or rows.to_record(row) for row in found}
        return sorted(self._running.values())

    def unfinished(self) -> list[int]:
        return sorted(self._column(f"SELECT id FROM jobs WHERE {IS_UNFINISHED}"))

    def ids_from(self, first: int) -> list[int]:
        return self._column("SELECT id FROM jobs WHERE id >= ?", first)

    def sweep_ids(self, job: Record) -> range:
        first, last = (
            self._value(
                f"SELECT {end}(id) FROM jobs WHERE sweep = ? AND batch = ?", job.sweep, job.batch
            )
            for end in ("min", "max")
        )
        return range(first, last + 1)

    def top_priority(self) -> int:
        return int(self._value(f"SELECT max(priority) FROM jobs WHERE {IS_WAITING}") or 0)

    def has_unfinished(self) -> bool:
        return bool(self._column(f"SELECT 1 FROM jobs WHERE {IS_UNFINISHED} LIMIT 1"))

    def has_work(self) -> bool:
        has_hooks = self._column("SELECT 1 FROM hooks LIMIT 1")
        return self.has_unfinished() or bool(has_hooks)

    def jobs_with_hooks(self) -> list[int]:
        return self._column("SELECT job FROM hooks")

    def newest(self) -> int | None:
        """The running job that started last; failing that, the job added last."""
        running = [(job.launch.at, job.id) for job in self.running() if job.launch]
        newest: int | None = max(running)[1] if running else self._value("SELECT max(id) FROM jobs")
        return newest

    def next_in_line(self, limit: int, fold: int = UNFOLDED, *, held: bool = True) -> list[Record]:
        return self._records(
            f"INDEXED BY jobs_waiting WHERE fold = ? AND {IS_WAITING} AND (? OR state = 'queued') "
            "ORDER BY priority DESC, position LIMIT ?",
            fold,
            held,
            limit,
        )

    def last_ended(self, limit: int, fold: int = UNFOLDED) -> list[Record]:
        rest = "WHERE fold = ? AND ended_at IS NOT NULL ORDER BY ended_at DESC LIMIT ?"
        return self._records(rest, fold, limit)

    def failed_since(self, moment: float, limit: int) -> list[Record]:
        rest = "WHERE state IN ('failed', 'lost') AND ended_at >= ? ORDER BY ended_at DESC LIMIT ?"
        return self._records(rest, moment, limit)

    def members(self, batch: int, states: Sequence[str] = STATES) -> list[int]:
        sql = "SELECT id FROM jobs WHERE state = ? AND batch = ?"
        return sorted(job for state in states for job in self._column(sql, state, batch))

    def times_taken(self, batch: int, limit: int) -> list[float]:
        """By the newest of its jobs that succeeded."""
        found = self._column(
            "SELECT json_extract(outcome, '$.elapsed') FROM jobs WHERE state = 'succeeded' "
            "AND batch = ? AND json_valid(outcome) ORDER BY id DESC LIMIT ?",
            batch,
            limit,
        )
        return [each for each in found if isinstance(each, int | float)]

    def failures_in(self, batch: int, limit: int) -> list[Record]:
        return self._records(
            "WHERE state IN ('failed', 'lost') AND batch = ? LIMIT ?", batch, limit
        )

    def tallies(self) -> dict[int, dict[str, int]]:
        """How many jobs are in each state, by fold."""
        folds: dict[int, dict[str, int]] = {}
        for fold, state, jobs in self._run("SELECT fold, state, jobs FROM tallies WHERE jobs"):
            folds.setdefault(fold, {})[state] = jobs
        return folds

    def earlier_attempts(self, job: int) -> list[tuple[int, Launch, Outcome]]:
        sql = "SELECT number, launch, outcome FROM attempts WHERE job = ?"
        found = [
            (number, rows.load(Launch, launch), rows.load(Outcome, ending))
            for number, launch, ending in self._run(sql, job)
        ]
        return [each for each in found if all(each)]

    def events(self, job: int) -> list[tuple[float, str]]:
        return list(self._run("SELECT at, text FROM events WHERE job = ? ORDER BY rowid", job))

    def damage(self) -> str | None:
        verdict = self._value("PRAGMA quick_check(1)")
        return None if verdict == "ok" else " ".join(verdict.split())
