"""A job's life, event by event, with no process."""

import contextlib
import sqlite3

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from tsq.core.gpu.cards import Card
from tsq.core.job import changes, events
from tsq.core.job.changes import Refusal
from tsq.core.job.record import Ended, Launch, Outcome, Pending, Record, Running, Stop, Task
from tsq.core.job.states import ENDINGS, FINAL
from tsq.core.job.step import Facts, step
from tsq.core.units import GIB
from tsq.index import rows

TASK = Task(["train"], "/", "context")
LAUNCH = Launch(1, "boot", "token", gpu_uuids=["GPU-0"])
KILL = events.AskToStop(Stop("cancelled by tsq kill"))
REQUEUE = events.AskToStop(Stop("put back", "requeued"))
OOM = Outcome("failed", 2, "cuda_oom")
MOVES = {
    "queued": {"running", "held", "cancelled", "skipped"},
    "held": {"queued", "cancelled", "skipped"},
    "running": {"queued", "held", "skipped", *ENDINGS},
    **{state: {"queued"} for state in FINAL},
    "lost": {"queued", *ENDINGS},
}


def job(phase=None, **task):
    attempt = int(phase is not None)
    return Record(1, 1, None, None, 0, 1, 0, attempt, 0, TASK._replace(**task), phase or Pending(0))


def after(record, *happenings, cards=()):
    for event in happenings:
        record = step(record, event, Facts(cards), 10).job
    return record


def cards(*sizes):
    return [Card(f"GPU-{n}", n, memory_total=size * GIB) for n, size in enumerate(sizes)]


def test_an_ending_settles_dependents_and_runs_hooks_only_when_no_retry_is_left():
    first = step(job(Running(LAUNCH), retries=1), events.Finish(OOM), Facts(), 10)
    assert first.job.phase == Pending(10, not_before=12)
    assert list(first.effects) == [changes.Archive(1, LAUNCH, OOM), changes.CountRun(OOM)]
    last = step(after(first.job, events.Start(LAUNCH, 2)), events.Finish(OOM), Facts(), 20)
    assert last.effects[1:] == [changes.SettleDependents(), changes.RunHooks()]


def test_a_killed_job_is_not_retried_or_started_again():
    killed = after(job(Running(LAUNCH), retries=3), KILL)
    assert after(killed, events.Finish(OOM)).state == "failed"
    never = after(killed, events.NeverRan())
    assert (never.state, never.attempt, never.launch) == ("cancelled", 0, None)


def test_a_job_that_succeeded_before_it_heard_of_a_requeue_is_not_run_again():
    asked = after(job(Running(LAUNCH)), REQUEUE)
    assert after(asked, events.Finish(Outcome("succeeded", 2))).state == "succeeded"
    assert after(asked, events.Finish(Outcome("lost", 2))).phase == Pending(10)


@pytest.mark.parametrize(
    ("stop", "ending", "expected"),
    [
        (Stop("put back", "requeued", grace=600), "cancelled", "succeeded"),
        (Stop("put back", "requeued"), "lost", "lost"),
        (Stop("put back", "requeued", hold=True), "cancelled", "held"),
        (Stop("idle", "gpu_idle"), "failed", "failed"),
        (Stop("cancelled by tsq kill"), "cancelled", "cancelled"),
    ],
)
def test_a_server_dismissed_while_it_stops_does_not_run_again(stop, ending, expected):
    stopping = job(Running(LAUNCH, stop), ready="up", retries=1)
    dismissed = after(stopping, events.Dismiss())
    assert dismissed.stop.grace == stop.grace
    cause = "runner_died" if ending == "lost" else stop.cause
    assert after(dismissed, events.Finish(Outcome(ending, 2, cause))).state == expected
    unstarted = expected if expected in ("held", "cancelled") else "skipped"
    assert after(dismissed, events.NeverRan()).state == unstarted


def test_a_dismissed_server_comes_back_only_for_a_client():
    dismissed, done = (
        after(job(Running(LAUNCH), ready="up"), events.Dismiss()),
        Outcome("succeeded", 2),
    )
    unnamed = events.Retry(force=True, is_named=False)
    for_a_client = events.Retry(force=True, is_named=False, is_needed=True)
    for happenings, expected in [
        ([unnamed], "succeeded"),
        ([for_a_client], "queued"),
        ([for_a_client, REQUEUE], "queued"),
        ([for_a_client, events.Dismiss()], "succeeded"),
        ([KILL, for_a_client], "succeeded"),
    ]:
        assert after(dismissed, *happenings, events.Finish(done)).state == expected
    assert after(dismissed._replace(retried=1), for_a_client).retried == 0


def test_a_kill_outranks_a_limit_whichever_came_first():
    limit = events.AskToStop(Stop("idle", "gpu_idle"))
    for order in ([KILL, limit], [limit, KILL]):
        assert after(job(Running(LAUNCH)), *order).stop.then == "cancel"


@pytest.mark.parametrize(
    ("sizes", "task", "expected"),
    [
        ([24], {"vram": 8}, 16),
        ([24], {"vram": 16}, 0),
        ([24, 80], {"vram": 16}, 32),
        ([24, 80], {"vram": 16, "gpu_ids": ["0"]}, 0),
        ([24, 80], {"vram": 16, "gpus": 2}, 0),
        ([8, 24], {"vram": 16}, 24),
    ],
)
def test_after_an_oom_it_asks_for_more_but_for_no_more_than_its_cards_have(sizes, task, expected):
    asked = {"gpus": 1, "retries": 1, **task, "vram": task["vram"] * GIB}
    retried = after(job(Running(LAUNCH), **asked), events.Finish(OOM), cards=cards(*sizes))
    assert retried.task.vram == expected * GIB


def test_room_chosen_by_an_edit_is_not_doubled():
    failed = job(Ended(OOM, LAUNCH), gpus=1, vram=4 * GIB)
    edit = events.Edit(failed.task._replace(vram=5 * GIB), "--vram")
    assert after(failed, edit, events.Retry(), cards=cards(24)).task.vram == 5 * GIB


def test_a_failure_on_a_lost_card_is_the_cards():
    lost = [Card("GPU-0", 0, fault="lost", reason="Xid 79")]
    ended = after(job(Running(LAUNCH)), events.Finish(Outcome("failed", 2)), cards=lost)
    assert (ended.outcome.cause, ended.outcome.reason) == ("gpu_lost", "GPU 0 was lost: Xid 79")


OUTCOMES = st.sampled_from([OOM, *(Outcome(state, 5) for state in ENDINGS)])
TASKS = st.builds(
    TASK._replace,
    argv=st.sampled_from([["train"], ["edited"]]),
    retries=st.integers(0, 2),
    max_parallel=st.integers(0, 1),
)
EVENTS = st.one_of(
    st.builds(events.Finish, OUTCOMES, st.none()),
    st.builds(events.LateResult, OUTCOMES),
    st.builds(events.Retry, st.booleans(), st.booleans(), st.booleans()),
    st.builds(events.SetHeld, st.booleans()),
    st.builds(events.Edit, TASKS, st.just("it"), held=st.sampled_from([None, None, True])),
    st.sampled_from(
        [
            *(KILL, events.AskToStop(Stop("idle", "gpu_idle")), events.NeverRan()),
            *(events.Skip("why"), events.Unskip("why"), events.Observe("note"), events.Remove()),
            *(REQUEUE, events.AskToStop(REQUEUE.stop._replace(hold=True))),
            *(events.Dismiss(), events.Ready(1)),
            *(events.Postpone(99, "why"), events.Reorder(1, -1)),
        ]
    ),
)


class Life(RuleBasedStateMachine):
    """Any event may come at any time. The model keeps only what the effects have told it."""

    @initialize(task=TASKS)
    def add(self, task):
        self.job = job()._replace(task=task)
        self.ran, self.archived, self.dependents_know_it_ended = {}, set(), False

    @rule()
    def start(self):
        self.take(events.Start(LAUNCH, self.job.attempt + 1))

    @rule(event=EVENTS)
    def take(self, event):
        before, change = self.job, step(self.job, event, Facts(), 10)
        if isinstance(change, Refusal):
            return
        self.job, kinds = change.job, {type(effect) for effect in change.effects}
        moved = before.state != self.job.state
        assert not moved or self.job.state in MOVES[before.state]
        has_ended = bool(self.job.outcome) and (moved or isinstance(event, events.LateResult))
        assert (changes.RunHooks in kinds) == has_ended
        assert changes.DeleteFiles not in kinds or before.outcome
        if isinstance(event, events.Dismiss) and self.job.state != "held":
            stop = self.job.stop
            assert self.job.outcome or stop.hold or stop.then in ("cancel", "succeed")
        if before.stop and before.stop.then == "cancel":
            assert self.job.outcome or self.job.stop.then == "cancel"
        if moved and self.job.state == "queued" and isinstance(event, events.Finish):
            spent = 0 if before.stop and before.stop.then == "requeue" else 1
            assert self.job.retried == before.retried + spent
            assert not spent or self.job.retried <= self.job.task.retries
        if changes.SettleDependents in kinds:
            self.dependents_know_it_ended = bool(self.job.outcome)
        if isinstance(event, events.Start):
            self.ran[self.job.attempt] = before.task.argv
        for effect in change.effects:
            if isinstance(effect, changes.DiscardAttempt):
                del self.ran[effect.number]
            elif isinstance(effect, changes.Archive):
                assert effect.number not in self.archived
                self.archived.add(effect.number)

    @invariant()
    def dependents_know_how_it_stands(self):
        assert self.dependents_know_it_ended == bool(self.job.outcome)

    @invariant()
    def every_attempt_is_in_its_row_or_archived(self):
        assert self.archived | ({self.job.attempt} if self.job.launch else set()) == {*self.ran}
        assert sorted(self.ran) == list(range(1, self.job.attempt + 1))

    @invariant()
    def it_shows_what_it_ran(self):
        assert not self.job.launch or self.job.shown_task.argv == self.ran[self.job.attempt]

    @invariant()
    def its_row_reads_back_the_same(self):
        columns = {"ready_at": 0, "task": self.job.task} | rows.to_columns(self.job)
        stored = ", ".join(f"? AS {name}" for name in columns)
        sql = f"SELECT {rows.COLUMNS} FROM (SELECT {stored})"
        with contextlib.closing(sqlite3.connect(":memory:")) as index:
            (row,) = index.execute(sql, [*map(rows.store, columns.values())])
        assert rows.to_record(row) == self.job


TestLife = Life.TestCase
TestLife.settings = settings(max_examples=100, stateful_step_count=40)
