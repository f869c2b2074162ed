"""Reads jobs and facts from the index, with the queries that clients and the daemon share."""

import functools
import json
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from tsq.core.errors import TsqError
from tsq.core.gpu.cards import Card
from tsq.core.job.record import Launch, Outcome, Record
from tsq.core.job.states import STATES
from tsq.core.schedule.needs import Need
from tsq.core.stored import unpack
from tsq.core.text import inert, name_some_jobs, quote
from tsq.core.values import id_range
from tsq.index import facts, rows
from tsq.index.graph import Graph
from tsq.index.names import Names
from tsq.index.schema import GIVEN, IS_UNFINISHED, IS_WAITING, LISTED, UNFOLDED

if TYPE_CHECKING:
    from tsq.protocol.messages import Selection

_IDS_PER_QUERY = 500
_LARGEST_LIMIT = 1 << 62  # SQLite's integers have 64 bits.
_SEARCHED_COLUMNS = ("id", "state", "name", "sweep", "task", "outcome")


@functools.lru_cache(maxsize=1)
def _parse_cards(text: str | None) -> list[Card]:
    return unpack(facts.CARDS.kind, json.loads(text or "[]"))


def _placeholders(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))


class Reader:
    """Answers questions about the jobs in an open index, and changes nothing."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._running: dict[tuple[object, ...], Record] = {}  # By the row that each came from.
        self.graph = Graph(connection)
        self.names = Names(connection)

    def _run(self, sql: str, *values: object) -> sqlite3.Cursor:
        return self._connection.execute(sql, values)

    def _column(self, sql: str, *values: object) -> list[Any]:
        """Return the first value of each row that a query finds."""
        return [row[0] for row in self._run(sql, *values)]

    def _value(self, sql: str, *values: object) -> Any:
        """Return the first value of the first row that a query finds, or None if it finds none."""
        column = self._column(sql, *values)
        return column[0] if column else None

    def _records(self, clauses: str, *values: object) -> list[Record]:
        found = self._run(f"SELECT {rows.COLUMNS} FROM jobs {clauses}", *values)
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
        """Count the unfinished jobs that have a group, by that group and their state."""
        counts = Counter[tuple[str, str]]()
        sql = f"SELECT need, state, count(*) FROM jobs WHERE {IS_UNFINISHED} GROUP BY 1, 2"
        for key, state, jobs in self._run(sql):
            need = Need.from_key(key)
            if need and need.group:
                counts[need.group, state] += jobs
        return counts

    def find(self, job: int) -> Record | None:
        found = self._records("WHERE id = ?", job)
        return found[0] if found else None

    def job(self, job: int) -> Record:
        """Return the job with this id, or raise the error that a user is shown if there is none."""
        if record := self.find(job):
            return record
        raise TsqError(f"there is no job {job}; see tsq list --all")

    def jobs(self, ids: Sequence[int]) -> Iterator[Record]:
        """Yield the jobs with these ids in the order given, less any that are gone."""
        for start in range(0, len(ids), _IDS_PER_QUERY):
            some = ids[start : start + _IDS_PER_QUERY]
            found = {
                job.id: job for job in self._records(f"WHERE id IN ({_placeholders(some)})", *some)
            }
            yield from (found[job] for job in some if job in found)

    def alike(self, ids: Sequence[int], traits: str) -> Iterator[tuple[Record, list[int]]]:
        """Group these jobs by the SQL expressions `traits`, which `likeness.py` provides.

        Yield one job of each group, with the ids of the others in it.
        """
        sql = f"SELECT json_group_array(jobs.id) FROM {GIVEN} GROUP BY {traits}"
        groups = map(json.loads, self._column(sql, json.dumps(list(ids))))
        others_by_first = {first: others for first, *others in groups}
        return ((job, others_by_first[job.id]) for job in self.jobs(sorted(others_by_first)))

    def select(self, selectors: Iterable[str]) -> list[int]:
        """Return the ids that words such as `7`, `3-9`, `train` and `train*` stand for.

        Each word must match some job. A name means only its latest round.
        """
        ids: list[int] = []
        for word in selectors:
            if ends := id_range(word):
                found = self._column("SELECT id FROM jobs WHERE id BETWEEN ? AND ?", *ends)
            else:
                found = self.names.latest_round(inert(word)) or self.names.like(inert(word))
            if not found:
                what = word if ends else f"named {word!r}"
                raise TsqError(f"there is no job {what}; see tsq list --all")
            ids += found
        return list(dict.fromkeys(ids))

    def _select_own(self, selectors: Iterable[str]) -> list[int]:
        """Like `select`, but a name means only jobs that were added under it, and none reused."""
        ids: list[int] = []
        for word in selectors:
            found = self.select([word])
            if not id_range(word):
                own = self.names.every_round(inert(word), own_only=True)
                own += self.names.like(inert(word), own_only=True)
                found = sorted(set(found).intersection(own))
            ids += found
        return list(dict.fromkeys(ids))

    def left_out(self, selectors: Sequence[str]) -> list[str]:
        """Return a note for each of these names that jobs of earlier rounds have too.

        There is none if the other words select those jobs anyway.
        """
        named = {
            word: self.names.every_round(inert(word)) for word in selectors if not id_range(word)
        }
        if not any(named.values()):
            return []
        chosen = set(self.select(selectors))
        notes = []
        for name, ids in named.items():
            if not_chosen := set(ids) - chosen:
                notes.append(
                    f"{name} has started afresh since {name_some_jobs(not_chosen)}; "
                    f"{quote(name + '*')} takes those too"
                )
        return notes

    def snapshots_of_only(self, ids: Sequence[int]) -> list[str]:
        """Return the snapshots that these jobs use, and no others."""
        sql = f"SELECT snapshot FROM snapshot_uses GROUP BY snapshot HAVING min(job IN {LISTED})"
        return self._column(sql, json.dumps(list(ids)))

    def choose(self, selection: "Selection") -> list[int]:
        """Return the ids of a selection: as its words or ids list them, and else oldest first."""
        states = selection.get("states", ())
        ended_before = selection.get("ended_before")
        select = self._select_own if selection.get("own_only") else self.select
        named = select(selection["words"]) if "words" in selection else selection.get("ids")
        if named is None:
            return self.matching(states, ended_before=ended_before)
        if "states" not in selection and "ended_before" not in selection:
            return named
        matching = set(self.matching(states, ended_before=ended_before, among=named))
        return [job for job in named if job in matching]

    def matching(
        self,
        states: Sequence[str] = (),
        name: str | None = None,
        ended_before: float | None = None,
        *,
        among: Sequence[int] | None = None,
        newest: int | None = None,
    ) -> list[int]:
        """Return the ids of the jobs that pass all the filters given, oldest first.

        With `among`, only those jobs are looked at. Without it, `newest` keeps only so many.
        """
        conditions = ["TRUE"]
        values: list[object] = []
        if states:
            conditions.append(f"state IN ({_placeholders(states)})")
            values += states
        if name is not None:
            conditions.append("(name = ? OR sweep = ?)")
            values += [inert(name), inert(name)]
        if ended_before is not None:
            conditions.append("ended_at < ?")
            values.append(ended_before)
        where = " AND ".join(conditions)
        if among is not None:
            return sorted(self.among(among, where, *values))
        sql = f"SELECT id FROM jobs WHERE {where}"
        if newest is not None:
            sql += " ORDER BY id DESC LIMIT ?"
            values.append(min(max(0, newest), _LARGEST_LIMIT))
        return sorted(self._column(sql, *values))

    def among(self, ids: Sequence[int], condition: str, *values: object) -> list[int]:
        """Return those of these jobs that meet an SQL condition, in the order given.

        The cost does not depend on how many other jobs there are.
        """
        return self._column(
            f"SELECT jobs.id FROM {GIVEN} WHERE {condition}", json.dumps(list(ids)), *values
        )

    def active_since(self, moment: float) -> list[int]:
        """Return the jobs that are unfinished, or have ended since that moment."""
        sql = "SELECT id FROM jobs INDEXED BY jobs_ended WHERE ended_at >= ?"
        return sorted([*self.unfinished(), *self._column(sql, moment)])

    def mentioning(self, pieces: Sequence[str], limit: int) -> list[Record]:
        """Return the newest jobs with each of these texts in their rows, in any ASCII case."""
        row = " || ' ' || ".join(f"coalesce({column}, '')" for column in _SEARCHED_COLUMNS)
        row_contains = f"instr(lower({row}), lower(?))"
        conditions = ["TRUE"]
        spellings = []
        for piece in pieces:
            # Some columns hold plain text and others JSON, which escapes quotes and non-ASCII.
            as_in_json = json.dumps(piece)[1:-1]
            conditions.append(f"({row_contains} OR {row_contains})")
            spellings += [inert(piece), as_in_json]
        where = " AND ".join(conditions)
        return self._records(f"WHERE {where} ORDER BY id DESC LIMIT ?", *spellings, limit)

    def running(self) -> list[Record]:
        """Return the running jobs, by id.

        The daemon asks several times a cycle, so a row is parsed only when it has changed.
        """
        found = self._run(f"SELECT {rows.COLUMNS} FROM jobs WHERE state = 'running'")
        self._running = {row: self._running.get(row) or rows.to_record(row) for row in found}
        return sorted(self._running.values())

    def unfinished(self) -> list[int]:
        return sorted(self._column(f"SELECT id FROM jobs WHERE {IS_UNFINISHED}"))

    def ids_from(self, first: int) -> list[int]:
        return self._column("SELECT id FROM jobs WHERE id >= ?", first)

    def sweep_ids(self, job: Record) -> range:
        """Return the ids from the first to the last remaining member of this job's sweep."""
        members = "FROM jobs WHERE sweep = ? AND batch = ?"
        # SQLite finds a minimum or a maximum in an index at once, but only one in a query.
        first = self._value(f"SELECT min(id) {members}", job.sweep, job.batch)
        last = self._value(f"SELECT max(id) {members}", job.sweep, job.batch)
        return range(first, last + 1)

    def top_priority(self) -> int:
        """Return the highest priority of any job that waits, or 0 if none does."""
        return int(self._value(f"SELECT max(priority) FROM jobs WHERE {IS_WAITING}") or 0)

    def has_unfinished(self) -> bool:
        return bool(self._column(f"SELECT 1 FROM jobs WHERE {IS_UNFINISHED} LIMIT 1"))

    def has_work(self) -> bool:
        """Return whether a job is unfinished or a hook has yet to run."""
        has_hooks = self._column("SELECT 1 FROM hooks LIMIT 1")
        return self.has_unfinished() or bool(has_hooks)

    def jobs_with_hooks(self) -> list[int]:
        return self._column("SELECT job FROM hooks")

    def newest(self) -> int | None:
        """Return the running job that started last or, if none runs, the job added last."""
        starts = [(job.launch.at, job.id) for job in self.running() if job.launch]
        if starts:
            _, last_started = max(starts)
            return last_started
        last_added: int | None = self._value("SELECT max(id) FROM jobs")
        return last_added

    def next_in_line(self, limit: int, fold: int = UNFOLDED, *, held: bool = True) -> list[Record]:
        """Return the waiting jobs that would start first, with or without those that are held.

        `fold` is the batch of a sweep that `tsq list` shows as one row, or `UNFOLDED` for the rest.
        """
        return self._records(
            f"INDEXED BY jobs_waiting WHERE fold = ? AND {IS_WAITING} AND (? OR state = 'queued') "
            "ORDER BY priority DESC, position LIMIT ?",
            fold,
            held,
            limit,
        )

    def last_ended(self, limit: int, fold: int = UNFOLDED) -> list[Record]:
        clauses = "WHERE fold = ? AND ended_at IS NOT NULL ORDER BY ended_at DESC LIMIT ?"
        return self._records(clauses, fold, limit)

    def batches_of(self, ids: Sequence[int]) -> list[int]:
        return self._column(f"SELECT DISTINCT batch FROM {GIVEN}", json.dumps(list(ids)))

    def members(self, batch: int, states: Sequence[str] = STATES) -> list[int]:
        """Return the ids of one add's jobs that are in these states."""
        sql = "SELECT id FROM jobs WHERE state = ? AND batch = ?"
        ids = []
        for state in states:
            ids += self._column(sql, state, batch)
        return sorted(ids)

    def times_taken(self, batch: int, limit: int) -> list[float]:
        """Return how many seconds the newest of one add's succeeded jobs took."""
        found = self._column(
            "SELECT json_extract(outcome, '$.elapsed') FROM jobs WHERE state = 'succeeded' "
            "AND batch = ? AND json_valid(outcome) ORDER BY id DESC LIMIT ?",
            batch,
            limit,
        )
        return [seconds for seconds in found if isinstance(seconds, int | float)]

    def failures_in(self, batch: int, limit: int) -> list[Record]:
        return self._records(
            "WHERE state IN ('failed', 'lost') AND batch = ? LIMIT ?", batch, limit
        )

    def tallies(self, finished: int = 0) -> dict[int, dict[str, int]]:
        """Return how many jobs are in each state, by fold.

        There may be thousands of long sweeps whose jobs have all ended. At least the newest
        `finished` of them are included.
        """
        active = self._column(f"SELECT DISTINCT fold FROM tallies WHERE jobs AND {IS_UNFINISHED}")
        sql = "SELECT DISTINCT fold FROM tallies WHERE jobs ORDER BY fold DESC LIMIT ?"
        newest = self._column(sql, len(active) + finished)
        chosen = json.dumps([UNFOLDED, *active, *newest])
        folds: dict[int, dict[str, int]] = {}
        sql = f"SELECT fold, state, jobs FROM tallies WHERE fold IN {LISTED} AND jobs"
        for fold, state, jobs in self._run(sql, chosen):
            folds.setdefault(fold, {})[state] = jobs
        return folds

    def totals(self) -> Counter[str]:
        """Return how many jobs are in each state."""
        return Counter(dict(self._run("SELECT state, sum(jobs) FROM tallies GROUP BY state")))

    def earlier_attempts(self, job: int) -> list[tuple[int, Launch, Outcome]]:
        """Return the number, launch and outcome of each attempt that a job's row no longer has.

        Any that is damaged is left out.
        """
        sql = (
            "SELECT number, CAST(launch AS BLOB), CAST(outcome AS BLOB) FROM attempts WHERE job = ?"
        )
        attempts = []
        for number, launch_json, outcome_json in self._run(sql, job):
            launch = rows.load(Launch, launch_json)
            outcome = rows.load(Outcome, outcome_json)
            if number and launch and outcome:
                attempts.append((number, launch, outcome))
        return attempts

    def events(self, job: int) -> list[tuple[float, str]]:
        """Return the time and the text of each event in a job's history, oldest first."""
        return list(self._run("SELECT at, text FROM events WHERE job = ? ORDER BY rowid", job))

    def damage(self) -> str | None:
        """Return what SQLite finds wrong with the index. Text that is not UTF-8 raises instead."""
        verdict = self._value("PRAGMA quick_check(1)")
        if verdict != "ok":
            return " ".join(verdict.split())
        for table in self._column("SELECT name FROM sqlite_master WHERE type = 'table'"):
            # Damage to a job's JSON costs only that job, where a repair would cost all that wait.
            names = self._column("SELECT name FROM pragma_table_info(?)", table)
            columns = ", ".join(f'"{name}"' for name in names if name not in rows.JSON_COLUMNS)
            for _ in self._run(f'SELECT {columns} FROM "{table}"'):
                pass
        return None
