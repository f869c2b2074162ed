"""The index's tables, as they are today.

A change to them, or to the JSON in them, is a new format: raise `FORMAT`, add a step to
`migration.py`, and freeze a queue of the last release in `tests/fixtures/`.
"""

import sqlite3
from collections.abc import Sequence
from typing import Literal

from tsq.core.job.states import State

FORMAT = 2

# The partial indexes are used only by queries that repeat these words.
IS_READY = "state = 'queued' AND NOT blocked AND not_before IS NULL"
IS_WAITING = "state IN ('queued', 'held')"
IS_UNFINISHED = "state IN ('queued', 'held', 'running')"

# The ids in the first value, a JSON array; and their jobs, looked up by those and no other index.
LISTED = "(SELECT value FROM json_each(?))"
GIVEN = f"{LISTED} CROSS JOIN jobs NOT INDEXED ON jobs.id = value"
HAS_SNAPSHOT = "snapshot IS NOT NULL"

# What a job wants of its parents: that they succeed, that they end, or that one is a ready server.
# To "after", a run that was stopped early has done well enough, and to "after_each" it has not.
Kind = Literal["after", "after_each", "after_any", "needs"]

# The `fold` of a job that is not part of a long sweep.
UNFOLDED = -1

_TABLES = """
CREATE TABLE jobs (
    id INTEGER PRIMARY KEY,             -- from facts.next_id, which only rises
    state TEXT NOT NULL,
    batch INTEGER NOT NULL,
    fold INTEGER NOT NULL,              -- the batch, if `list` shows it as one row
    name TEXT,
    sweep TEXT,
    priority INTEGER NOT NULL,
    position INTEGER NOT NULL,          -- orders jobs of one priority
    created_at REAL NOT NULL,
    ready_at REAL NOT NULL,             -- since when only the machine has kept it waiting
    not_before REAL,                    -- cleared when it has passed
    blocked INTEGER NOT NULL DEFAULT 0, -- by a dependency
    skip_reason TEXT,                   -- why it is about to be skipped
    attempt INTEGER NOT NULL DEFAULT 0,
    retried INTEGER NOT NULL DEFAULT 0,
    ended_at REAL,
    need TEXT NOT NULL,                 -- the key of the line that it waits in
    context TEXT NOT NULL,
    snapshot TEXT,
    note TEXT,
    task TEXT NOT NULL,                 -- this and the rest are JSON
    launch TEXT,
    stop TEXT,
    outcome TEXT,
    gpu_use TEXT
)

CREATE INDEX jobs_ready ON jobs (need, priority DESC, position, ready_at)
    WHERE state = 'queued' AND NOT blocked AND not_before IS NULL

CREATE INDEX jobs_waiting ON jobs (fold, priority DESC, position) WHERE state IN ('queued', 'held')

CREATE INDEX jobs_ended ON jobs (fold, ended_at) WHERE ended_at IS NOT NULL

CREATE INDEX jobs_by_state ON jobs (state, batch)

CREATE INDEX jobs_by_name ON jobs (name, batch) WHERE name IS NOT NULL

CREATE INDEX jobs_by_sweep ON jobs (sweep, batch) WHERE sweep IS NOT NULL

CREATE INDEX jobs_by_context ON jobs (context)

CREATE INDEX jobs_by_snapshot ON jobs (snapshot) WHERE snapshot IS NOT NULL

CREATE INDEX jobs_delayed ON jobs (not_before) WHERE not_before IS NOT NULL

CREATE INDEX jobs_to_skip ON jobs (id) WHERE skip_reason IS NOT NULL

CREATE TABLE tallies (                  -- so that `list` need not count rows
    fold INTEGER NOT NULL,
    state TEXT NOT NULL,
    jobs INTEGER NOT NULL,
    PRIMARY KEY (fold, state)
) WITHOUT ROWID

CREATE TRIGGER tally_insert AFTER INSERT ON jobs BEGIN
    INSERT INTO tallies VALUES (new.fold, new.state, 1)
        ON CONFLICT (fold, state) DO UPDATE SET jobs = jobs + 1;
END

CREATE TRIGGER tally_update AFTER UPDATE OF state ON jobs BEGIN
    UPDATE tallies SET jobs = jobs - 1 WHERE fold = old.fold AND state = old.state;
    INSERT INTO tallies VALUES (new.fold, new.state, 1)
        ON CONFLICT (fold, state) DO UPDATE SET jobs = jobs + 1;
END

CREATE TRIGGER tally_delete AFTER DELETE ON jobs BEGIN
    UPDATE tallies SET jobs = jobs - 1 WHERE fold = old.fold AND state = old.state;
    DELETE FROM tallies WHERE fold = old.fold AND jobs = 0;
END

CREATE TABLE gates (                    -- a set of parents, which some jobs wait for
    id INTEGER PRIMARY KEY,
    kind TEXT NOT NULL,
    status TEXT NOT NULL,               -- open, met or failed: that of its parents together
    reason TEXT                         -- why its jobs are skipped, if it has failed
)

CREATE TABLE gate_parents (
    gate INTEGER NOT NULL REFERENCES gates ON DELETE CASCADE,
    parent INTEGER NOT NULL,            -- may have been removed since
    status TEXT NOT NULL,
    reason TEXT,
    PRIMARY KEY (gate, parent)
) WITHOUT ROWID

CREATE INDEX gate_parents_by_parent ON gate_parents (parent)

CREATE INDEX gate_parents_by_status ON gate_parents (gate, status, reason)

CREATE TABLE dependencies (             -- the job waits at the gate
    job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
    gate INTEGER NOT NULL REFERENCES gates,
    PRIMARY KEY (job, gate)
) WITHOUT ROWID

CREATE INDEX dependencies_by_gate ON dependencies (gate)

CREATE TRIGGER gate_unused AFTER DELETE ON dependencies
    WHEN NOT EXISTS (SELECT 1 FROM dependencies WHERE gate = old.gate) BEGIN
    DELETE FROM gates WHERE id = old.gate;
END

CREATE TABLE attempts (                 -- all but the one that the job's row describes
    job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
    number INTEGER NOT NULL,
    launch TEXT NOT NULL,
    outcome TEXT NOT NULL,
    PRIMARY KEY (job, number)
) WITHOUT ROWID

CREATE TABLE events (
    job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
    at REAL NOT NULL,
    text TEXT NOT NULL
)

CREATE INDEX events_by_job ON events (job)

CREATE TABLE hooks (                    -- committed with the ending, deleted once run
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    job INTEGER,
    context TEXT,
    payload TEXT NOT NULL
)

CREATE TABLE requests (id TEXT NOT NULL UNIQUE, result TEXT NOT NULL)

CREATE TABLE facts (key TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID

CREATE TABLE snapshot_uses (            -- by any attempt, and by any path in its task
    job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
    snapshot TEXT NOT NULL,
    PRIMARY KEY (job, snapshot)
) WITHOUT ROWID

CREATE INDEX snapshot_uses_by_snapshot ON snapshot_uses (snapshot)

CREATE TABLE failures (                 -- those that count towards --max-failures
    job INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE,
    batch INTEGER NOT NULL
)

CREATE INDEX failures_by_batch ON failures (batch)

CREATE TABLE reused (                   -- jobs that --once found, under the name of that add
    id INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
    name TEXT NOT NULL,
    batch REAL NOT NULL,                -- between two batches, if the add made no job
    PRIMARY KEY (id, name)
) WITHOUT ROWID

CREATE INDEX reused_by_name ON reused (name, batch)

CREATE TABLE rounds (                   -- the adds that a name selects together
    name TEXT NOT NULL,
    batch REAL NOT NULL,
    first REAL NOT NULL,                -- the earliest batch of its round
    PRIMARY KEY (name, batch)
) WITHOUT ROWID

CREATE INDEX rounds_by_first ON rounds (name, first)

CREATE TABLE gpu_time (                 -- of the attempts that have ended; it outlasts their jobs
    start INTEGER NOT NULL,
    length INTEGER NOT NULL,
    gpu_seconds REAL NOT NULL,
    PRIMARY KEY (start, length)
) WITHOUT ROWID
"""


def in_states(states: Sequence[State]) -> str:
    return f"state IN ({', '.join(map(repr, states))})"


def create(connection: sqlite3.Connection) -> None:
    """Make each table, index and trigger that is not there yet, and mark the format."""
    existing = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
    for statement in _TABLES.strip().split("\n\n"):
        name = statement.split()[2]  # As in CREATE TABLE jobs.
        if name not in existing:
            connection.execute(statement)
    connection.execute(f"PRAGMA user_version = {FORMAT}")
