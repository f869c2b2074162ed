"""The index's tables.

A released step never changes. What a released tsq can overlook goes in `ADDITIONS`, and only what
it cannot makes a new version, in `STEPS`.
"""

from collections.abc import Sequence

from tsq.core.job.states import State

# The partial indexes are used only by queries that repeat these words.
IS_READY = "state = 'queued' AND NOT blocked AND not_before IS NULL"
IS_WAITING = "state IN ('queued', 'held')"
IS_UNFINISHED = "state IN ('queued', 'held', 'running')"

# The ids in the first value, a JSON array; and their jobs, looked up by those and no other index.
LISTED = "(SELECT value FROM json_each(?1))"
GIVEN = f"{LISTED} CROSS JOIN jobs NOT INDEXED ON jobs.id = value"
HAS_SNAPSHOT = "snapshot IS NOT NULL"

# A dependency's `strict`: whether its parent must end, must succeed, or must be a ready server.
AFTER_ANY, AFTER, NEEDS = range(3)

# The `fold` of a job that is not part of a long sweep.
UNFOLDED = -1

_FIRST = """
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
    doom TEXT,                          -- why it is about to be skipped
    attempt INTEGER NOT NULL DEFAULT 0,
    retried INTEGER NOT NULL DEFAULT 0,
    ended_at REAL,
    need TEXT NOT NULL,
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

CREATE INDEX jobs_doomed ON jobs (id) WHERE doom IS NOT NULL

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

CREATE TABLE dependencies (
    job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
    parent INTEGER NOT NULL,            -- may have been removed since
    strict INTEGER NOT NULL,            -- the parent must succeed
    fate TEXT,                          -- NULL while open, '' if met, else why it is not
    PRIMARY KEY (job, parent)
) WITHOUT ROWID

CREATE INDEX dependencies_by_parent ON dependencies (parent)

CREATE INDEX dependencies_by_fate ON dependencies (job, fate)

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
"""

_ADDITIONS = """
CREATE TABLE IF NOT EXISTS gates (      -- in `dependencies`, the parent -id stands for its parents
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    fate TEXT
)

CREATE TABLE IF NOT EXISTS gate_parents (
    gate INTEGER NOT NULL REFERENCES gates ON DELETE CASCADE,
    parent INTEGER NOT NULL,
    strict INTEGER NOT NULL,
    fate TEXT,
    PRIMARY KEY (gate, parent)
) WITHOUT ROWID

CREATE INDEX IF NOT EXISTS gate_parents_by_parent ON gate_parents (parent)

CREATE INDEX IF NOT EXISTS gate_parents_by_fate ON gate_parents (gate, fate)

CREATE TRIGGER IF NOT EXISTS gate_parent_removed BEFORE DELETE ON jobs -- by a released daemon
    WHEN old.state = 'succeeded' BEGIN
    UPDATE gate_parents SET fate = '' WHERE parent = old.id;
END

CREATE TABLE IF NOT EXISTS snapshot_uses (  -- by any attempt, and by any path in its task
    job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
    snapshot TEXT NOT NULL,
    PRIMARY KEY (job, snapshot)
) WITHOUT ROWID

CREATE INDEX IF NOT EXISTS snapshot_uses_by_snapshot ON snapshot_uses (snapshot)

CREATE TABLE IF NOT EXISTS failures (   -- those that count towards --max-failures
    job INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE,
    batch INTEGER NOT NULL
)

CREATE INDEX IF NOT EXISTS failures_by_batch ON failures (batch)

CREATE TABLE IF NOT EXISTS reused (     -- jobs that --once found, under the name of that add
    id INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
    name TEXT NOT NULL,
    batch REAL NOT NULL,                -- between two batches, if the add made no job
    PRIMARY KEY (id, name)
) WITHOUT ROWID

CREATE INDEX IF NOT EXISTS reused_by_name ON reused (name, batch)
"""


def in_states(states: Sequence[State]) -> str:
    return f"state IN ({', '.join(map(repr, states))})"


ADDITIONS = _ADDITIONS.strip().split("\n\n")
STEPS = {"create_tables": _FIRST.strip().split("\n\n")}
VERSION = len(STEPS)
