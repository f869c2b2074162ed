"""Changes to many jobs come out as they would one job at a time, and in one transaction."""

import json
import re
import time
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import dying_daemon
from tests.support.harness import until
from tsq import TsqError
from tsq.core.job.record import Ended, Launch, Outcome, Pending, Running, Task
from tsq.daemon import orders
from tsq.daemon.hooks import Hooks
from tsq.daemon.lifecycle import Lifecycle
from tsq.daemon.requests import edit
from tsq.daemon.requests import jobs as job_requests
from tsq.daemon.shared import NotYet, Shared
from tsq.home.paths import Home
from tsq.index import likeness
from tsq.index.schema import AFTER

TASKS = [
    {},
    {"gpus": 1, "vram": 1 << 30},
    {"gpus": 1, "vram_auto": True},
    {"timeout": 5.0, "max_parallel": 2},
    {"max_failures": 1, "notify": True},
    {"on_finish": "true"},
    {"waiter": "w"},
]
PHASES = [
    Pending(1),
    Pending(2, held=True),
    Pending(3, True, 9e9, "why"),
    Running(Launch(4, "", "")),
    Ended(Outcome("cancelled", 5)),
    *(Ended(Outcome("failed", n), Launch(n, "", "")) for n in (6, 7)),
    Ended(Outcome("failed", 8, "cuda_oom"), Launch(8, "", "")),
    Ended(Outcome("succeeded", 9), Launch(9, "", "")),
]
EDITS = [
    *({"timeout": each} for each in (0, 60)),
    {"priority": 1},
    {"hold": True},
    {"max_parallel": 3},
    {"gpus": 0},
    {"vram": "auto"},
    {"name": "x{n}"},
    {"env": {"A": "{n}"}},
    {"after_any": ["1"]},
]
COMMANDS = [
    ("kill", {"grace": None}),
    *(("steer", {"how": how}) for how in ("hold", "release")),
    *(("retry", {"force": a, "with_dependents": b}) for a in (False, True) for b in (False, True)),
    ("remove", {"after_hooks": False}),
    *(("edit", {"options": each}) for each in EDITS),
]
# Each batch has one task, and each of its jobs a phase, a priority and perhaps an earlier parent.
JOBS = st.tuples(st.sampled_from(PHASES), st.integers(0, 1), st.booleans())
BATCHES = st.lists(
    st.tuples(st.sampled_from(TASKS), st.lists(JOBS, min_size=1, max_size=3)),
    min_size=1,
    max_size=3,
)
TABLES = "jobs tallies dependencies attempts events failures hooks".split()  # noqa: SIM905


def fill(index, batches):
    number = 1
    for options, jobs in batches:
        ids = range(number, number := number + 2 * len(jobs))
        template = {"argv": ["echo", "{n}"]}
        tasks = [
            Task(["echo", str(n)], "/", "c", params={"n": str(n)}, template=template, **options)
            for n in ids
        ]
        shared = {"batch": ids[0], "state": "queued", "sweep": "s", "priority": 0, "created_at": 0}
        index.insert(zip(ids, [None] * len(ids), tasks, strict=True), len(ids), **shared)
        for job, (phase, priority, has_parent) in zip(index.jobs(ids), jobs * 2, strict=True):
            attempt = int(getattr(phase, "launch", None) is not None)
            index.save(job, job._replace(phase=phase, priority=priority, attempt=attempt))
            if has_parent and job.id > 1:
                index.dependencies.replace([job.id], AFTER, {job.id - 1: None})
    return number


def outcome_of(shared, batches, command, states):
    """The answer or the refusal, and then every table. It leaves the index as it was."""
    index, name, asked = shared.index, *command
    lifecycle = Lifecycle(
        shared, SimpleNamespace(cards=[]), Hooks(shared), {"local": SimpleNamespace(stop=id)}
    )
    order = orders.Orders(shared, lifecycle)
    checks = {
        "check": lambda *_: [],
        "check_messages": id,
        "servers": SimpleNamespace(check_edit=lambda *_: None),
    }
    admission = SimpleNamespace(
        parents=lambda o: {0: {1: None}} if "after_any" in o else {}, **checks
    )
    handlers = (
        job_requests.JobRequests(shared, lifecycle, order),
        edit.Edits(shared, admission, lifecycle, order),
    )
    refusals = []
    request = SimpleNamespace(
        name="r", is_waiting=True, refuse=lambda why, usage: refusals.append(why)
    )
    with pytest.raises(ZeroDivisionError), index.atomic():
        fill(index, batches)
        ids = [job for job in index.matching(states) if job > 1]
        try:
            with shared.all_or_nothing():
                chosen = {"ids": ids} if name == "edit" else {"selection": {"ids": ids}}
                answer = getattr(handlers[name == "edit"], name)(request, asked | chosen)
        except NotYet:
            while order.is_busy:
                order.advance()
            answer = "refused" if refusals else index.earlier_result("r")
        except TsqError:
            answer = "refused"
        tables = {
            each: [list(map(plain, row)) for row in index._run(f"SELECT * FROM {each}")]
            for each in TABLES
        }
        tables["tallies"] = [row for row in tables["tallies"] if row[2]]
        tables["hooks"] = [row[1] and "line" in row[3] and row[1] for row in tables["hooks"]]
        raise ZeroDivisionError
    return answer, {name: sorted(rows, key=str) for name, rows in tables.items()}


def plain(cell):
    return dict(sorted(json.loads(cell).items())) if str(cell).startswith("{") else cell


@pytest.mark.parametrize("command", COMMANDS, ids=lambda each: re.sub(r"\W+", "-", str(each)))
def test_jobs_that_are_alike_and_portions_change_nothing_in_the_outcome(tmp_path, command):
    shared = Shared(Home(tmp_path))

    @settings(max_examples=25)
    @given(BATCHES, st.sampled_from([(), ("queued", "held"), ("failed", "cancelled")]))
    def check(batches, states):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(time, "time", lambda: 100.0)
            together = outcome_of(shared, batches, command, states)
            patch.setattr(orders, "PORTION", 3)
            in_portions = outcome_of(shared, batches, command, states)
            patch.setattr(orders, "PORTION", 1000)
            patch.setattr(likeness, "FOR_A_MOVE", likeness.EACH_ALONE)
            one_by_one = outcome_of(shared, batches, command, states)
        assert together == one_by_one
        assert in_portions == one_by_one

    check()
    shared.index.close()


def sweep(tsq, name, size, *options):
    tsq("add", "-n", name, *options, "--param", f"n=1..{size}", "true", "{n}")


def test_the_next_daemon_finishes_a_change_although_its_client_has_gone(tsq, monkeypatch):
    monkeypatch.setenv("TSQ_AUTOSTART", "0")
    daemon = dying_daemon.start(
        tsq, "REPLACE INTO facts.*order_progress.*done.: [1-9]", "COMMIT", "BEGIN"
    )
    sweep(tsq, "s", 20_000, "--hold")
    client = tsq.spawn("edit", "s", "--", "echo", "{n}")
    daemon.wait()
    client.kill()
    edited = "SELECT count(*) FROM jobs WHERE task LIKE '%echo%'"
    assert 0 < tsq.sql(edited)[0][0] < 20_000
    tsq("daemon", "start")
    assert tsq.add("true") == 20_001
    tsq("hold", 1)  # It waits its turn.
    assert tsq.sql(edited) == tsq.sql("SELECT count(*) FROM events") == [(20_000,)]


def test_an_add_is_answered_during_a_large_change_and_starts_after_it(tsq):
    sweep(tsq, "s", 30_000, "--hold")
    client = tsq.spawn("edit", "s", "--", "echo", "{n}")
    until(lambda: tsq.sql("SELECT 1 FROM events LIMIT 1"))
    number = tsq.queue.add(["true"]).id
    assert tsq.sql("SELECT count(*) FROM events")[0][0] < 30_000
    assert (client.wait(), tsq.wait(number).state) == (0, "succeeded")


def test_a_refusal_in_the_last_portion_changes_nothing(tsq):
    sweep(tsq, "s", 2500, "--hold")
    tsq("kill", "1-2499")
    said = tsq.refuses("rm", "s")
    assert "job 2500 did not end yet; use tsq kill first (nothing was changed)" in said
    tsq("pause")
    tsq("retry", 1)
    assert "nothing was changed, and later jobs were not checked" in tsq.refuses("rm", "s")
    assert len(tsq.queue.ids()) == 2500


def test_a_server_comes_back_with_a_client_in_another_portion(tsq):
    tsq.add("--hold", "-N0", "--ready", "up", "--shell", "echo up; sleep 600")
    sweep(tsq, "s", 1000, "--hold")
    tsq.add("--needs", 1, "false")
    tsq("kill", "s")
    tsq("release", 1)
    assert tsq.wait(1).state == "succeeded"
    tsq("pause")
    assert len(tsq("retry", "1-1002").stdout.split()) == 1002
