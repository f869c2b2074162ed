"""Brings an index of format 1 up to format 2.

Two releases wrote format 1. The second added tables that the first overlooked, and either's daemon
may have been the last to run, so what the first left undone in those tables is made up for here.
"""

import functools
import json
import sqlite3
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from tsq.core.job.record import Task
from tsq.core.schedule.needs import Need
from tsq.core.stored import unpack
from tsq.core.text import from_spans
from tsq.index import rows, schema
from tsq.index.dependencies import MET, OPEN, Dependencies, Parents, Standing, standing_of
from tsq.index.snapshots import SnapshotUses

# Format 1 stored these by their places.
_KINDS: list[schema.Kind] = ["after_any", "after", "needs"]
_NEED_FIELDS = (
    *("gpus", "vram", "gpu_ids", "slots", "seconds", "batch", "max_parallel", "backend", "waiter"),
    *("group", "preemptible", "ram", "gpu_type", "family", "least_vram", "holder"),
)
_FIELDS_OF_FACTS = {
    "groups": ("slots", "paused"),
    "peaks": ("least", "most"),
    "trials": ("failure", "mend", "tried_at", "since"),
}
_RUN_FIELDS = ("family", "cards", "started_at", "seconds", "verdict")

_JOBS_IN_A_PORTION = 5000
_KEYS_KEPT = 4096

_REMOVALS = (
    "DROP TRIGGER IF EXISTS gate_parent_removed",
    "DROP TABLE IF EXISTS gate_parents",
    "DROP TABLE IF EXISTS gates",
    "DROP TABLE dependencies",
    "DROP TABLE IF EXISTS _sqlite_migrations",
    "DROP INDEX jobs_doomed",
    "DELETE FROM requests",  # They answer clients of another version.
)


def migrate(connection: sqlite3.Connection, note_progress: Callable[[float], None]) -> None:
    """Migrate the index within the caller's transaction, and tell what fraction is done."""
    note_progress(0)
    gates, to_refresh = _read_dependencies(connection)
    facts = {key: json.loads(text) for key, text in connection.execute("SELECT * FROM facts")}
    (requests_handled,) = connection.execute("SELECT max(rowid) FROM requests").fetchone()

    for statement in _REMOVALS:
        connection.execute(statement)
    connection.execute("ALTER TABLE jobs RENAME COLUMN doom TO skip_reason")
    schema.create(connection)

    dependencies = Dependencies(connection)
    for (kind, parents), jobs in gates.items():
        dependencies.add_gate(jobs, kind, dict(parents))
    dependencies.refresh(to_refresh)

    _renew_keys(connection, note_progress)
    SnapshotUses(connection).note(facts.get("snapshots_noted", 0), facts.get("next_id", 1))

    connection.execute("DELETE FROM facts")
    for key, value in _new_facts(facts, requests_handled or 0).items():
        connection.execute("INSERT INTO facts VALUES (?, ?)", (key, json.dumps(value)))


# Dependencies

_Gate = tuple[schema.Kind, frozenset[tuple[int, Standing]]]


def _standing(fate: str | None) -> Standing:
    """Format 1 had NULL for open, '' for met, and else the reason to skip the job."""
    if fate is None:
        return OPEN
    return Standing("failed", fate) if fate else MET


def _read_old_gates(connection: sqlite3.Connection) -> tuple[dict[int, Parents], set[int]]:
    """Return each gate's parents, and the gates that the first release's daemon left behind."""
    gates: dict[int, Parents] = defaultdict(dict)
    outdated: set[int] = set()
    if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'gates'").fetchone():
        return gates, outdated
    find_job = f"SELECT {rows.COLUMNS} FROM jobs WHERE id = ?"
    for gate, parent, kind, fate in connection.execute("SELECT * FROM gate_parents").fetchall():
        stored = standing = _standing(fate)
        if row := connection.execute(find_job, (parent,)).fetchone():
            now = standing_of(rows.to_record(row), _KINDS[kind])
            is_forgiven = stored == MET and now.status == "failed"
            if not is_forgiven and now.status != stored.status:
                standing = now
        elif stored == OPEN:
            is_failure = _KINDS[kind] == "after"
            standing = Standing("failed", f"job {parent} was removed") if is_failure else MET
        gates[gate][parent] = standing
        # The release's trigger could meet a removed parent without telling its gate.
        if standing != stored or not row:
            outdated.add(gate)
    return gates, outdated


def _read_dependencies(connection: sqlite3.Connection) -> tuple[dict[_Gate, list[int]], list[int]]:
    """Return the jobs behind each gate that is to be made, and those whose standing may be stale.

    Format 1 had a row for each job and parent, where a negative parent was the id of a gate.
    """
    old_gates, outdated = _read_old_gates(connection)
    frozen_gates = {gate: frozenset(parents.items()) for gate, parents in old_gates.items()}
    gates: dict[_Gate, list[int]] = defaultdict(list)
    to_refresh = []
    sql = """
        SELECT job, strict, json_group_array(json_array(parent, fate)) FROM dependencies
        GROUP BY job, strict
    """
    for job, kind, edges in connection.execute(sql):
        direct = set()
        for parent, fate in json.loads(edges):
            if parent >= 0:
                direct.add((parent, _standing(fate)))
                continue
            gates[_KINDS[kind], frozen_gates.get(-parent, frozenset())].append(job)
            if -parent in outdated:
                to_refresh.append(job)
        if direct:
            gates[_KINDS[kind], frozenset(direct)].append(job)
    # Two gates of one job may have come to be equal.
    return {gate: sorted(set(jobs)) for gate, jobs in gates.items()}, to_refresh


# Needs and facts


def _new_key(key: str) -> str:
    """Format 1 had an array of nine, whose last place could hold more fields as nested JSON."""
    try:
        *fields, last = json.loads(key)
        fields += json.loads(last) if str(last).startswith("[") else [last]
        return unpack(Need, dict(zip(_NEED_FIELDS, fields, strict=False))).key
    except (ValueError, TypeError):
        return key  # The daemon works a damaged key out again from the job's task.


def _renew_keys(connection: sqlite3.Connection, note_progress: Callable[[float], None]) -> None:
    """Give each job its key of today. This is nearly all the work, and it goes in portions."""
    (in_all,) = connection.execute("SELECT count(*) FROM jobs").fetchone()
    new_key = functools.lru_cache(_KEYS_KEPT)(_new_key)
    key_of = functools.lru_cache(_KEYS_KEPT)(lambda need: need.key)
    sql = """
        SELECT id, batch, CAST(need AS BLOB), CAST(task AS BLOB) FROM jobs
        WHERE id > ? ORDER BY id LIMIT ?
    """
    done = last = 0
    while portion := connection.execute(sql, (last, _JOBS_IN_A_PORTION)).fetchall():
        keys = []
        for job, batch, old_key, text in portion:
            key = new_key(old_key.decode(errors="replace"))  # It may be damaged.
            # Format 1 had other families, and its keys told neither a job's grace nor a server.
            is_outdated = '"family"' in key or '"seconds"' in key or b'"ready"' in text
            if is_outdated and (task := rows.load(Task, text)):
                key = key_of(Need.of(task, batch))
            keys.append((key, job))
        connection.executemany("UPDATE jobs SET need = ? WHERE id = ?", keys)
        done, (_, last) = done + len(keys), keys[-1]
        note_progress(done / in_all)


def _new_facts(old: dict[str, Any], requests_handled: int) -> dict[str, Any]:
    dropped = ("order", "order_progress", "snapshots_noted")
    new = {key: value for key, value in old.items() if key not in dropped and value is not None}
    for key in _FIELDS_OF_FACTS.keys() & new.keys():
        fields = _FIELDS_OF_FACTS[key]
        new[key] = {name: dict(zip(fields, row, strict=True)) for name, row in old[key].items()}
    if "runs" in new:
        new["runs"] = [dict(zip(_RUN_FIELDS, run, strict=True)) for run in old["runs"]]
    if "asleep" in new:
        new["asleep"] = dict(zip(("boot", "seconds"), old["asleep"], strict=True))
    new["reasons"] = {_new_key(key): why for key, why in new.get("reasons", {}).items()}
    new["starting"] = [_new_key(key) for key in new.get("starting", ())]

    progress = old.get("order_progress")
    # If the first release's daemon has changed anything since, what it did must stand.
    if progress and progress["requests"] == requests_handled:
        new["unfinished_change"] = _unfinished_change(old["order"], progress)
    return new


def _unfinished_change(order: dict[str, Any], progress: dict[str, Any]) -> dict[str, Any]:
    """Format 1 made a large change in portions, and its daemon may have stopped between two."""
    portions_left = order["portions"][progress["done"] :]
    return {
        "verb": order["procedure"],
        "terms": order["terms"],
        "done": from_spans(progress["moved"]),
        "left": [job for spans in portions_left for job in from_spans(spans)],
        "snapshots": progress["snapshots"],
    }
