"""Keeps the time for which jobs have had cards. Removing a job takes none of it away."""

import sqlite3
from collections.abc import Iterable, Iterator

from tsq.core.fairness.hours import KEPT_FOR, Bucket, minutes_begin_at
from tsq.core.job.record import Launch, Outcome, Task
from tsq.core.units import HOUR
from tsq.index import rows

_OR_ADD = "ON CONFLICT DO UPDATE SET gpu_seconds = gpu_seconds + excluded.gpu_seconds"


class GpuTime:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._run, self._run_many = connection.execute, connection.executemany

    def add(self, buckets: Iterable[Bucket]) -> None:
        self._run_many(f"INSERT INTO gpu_time VALUES (?, ?, ?) {_OR_ADD}", buckets)

    def tidy(self, now: float) -> None:
        """Merge the minutes that have grown old into hours, and forget what is older still."""
        values = {"hour": int(HOUR), "minutes_begin": minutes_begin_at(now)}
        old_minutes = "FROM gpu_time WHERE start < :minutes_begin AND length < :hour"
        as_hours = f"SELECT start / :hour * :hour, :hour, sum(gpu_seconds) {old_minutes} GROUP BY 1"
        self._run(f"INSERT INTO gpu_time {as_hours} {_OR_ADD}", values)
        self._run(f"DELETE {old_minutes}", values)
        self._run("DELETE FROM gpu_time WHERE start + length < ?", (now - KEPT_FOR,))

    def buckets(self) -> list[Bucket]:
        sql = "SELECT start, length, round(gpu_seconds, 2) FROM gpu_time"
        return [Bucket(*row) for row in self._run(sql)]

    def ended_attempts(self) -> Iterator[tuple[Task, Launch, Outcome]]:
        """Yield each attempt of the jobs in the index that has had cards and has ended."""
        sql = """
            SELECT CAST(task AS BLOB), CAST(launch AS BLOB), CAST(outcome AS BLOB) FROM (
                SELECT task, launch, outcome FROM jobs WHERE outcome IS NOT NULL
                UNION ALL
                SELECT task, attempts.launch, attempts.outcome FROM attempts JOIN jobs ON id = job
            ) WHERE instr(launch, 'gpu_uuids')
        """
        for task_json, launch_json, outcome_json in self._run(sql):
            task = rows.load(Task, task_json)
            launch = rows.load(Launch, launch_json)
            outcome = rows.load(Outcome, outcome_json)
            if task and launch and outcome:
                yield launch.task or task, launch, outcome
