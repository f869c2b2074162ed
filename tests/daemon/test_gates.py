"""The gates agree with a naive model, in which each job looks at each of its parents."""

import itertools
import random
from collections import Counter
from dataclasses import dataclass, field

import pytest

from tsq import TsqError

WAITING = ("queued", "held")
UNFINISHED = (*WAITING, "running")
MOST_JOBS = 9


class Refused(Exception):
    pass


@dataclass
class Job:
    state: str
    parents: set = field(default_factory=set)  # Pairs of an id and "after" or "after_any".
    forgiven: set = field(default_factory=set)  # The failed parents that --force overlooks.


class Model:
    """A queue with slots for all, so a job runs as soon as its parents let it."""

    def __init__(self):
        self.jobs = {}
        self.removed = {}  # The state in which each was removed.

    def state(self, number):
        return self.jobs[number].state if number in self.jobs else self.removed[number]

    def failed_parents(self, job):
        needed = {parent for parent, kind in job.parents if kind == "after"} - job.forgiven
        return {each for each in needed if self.state(each) not in (*UNFINISHED, "succeeded")}

    def is_blocked(self, job):
        return any(self.state(parent) in UNFINISHED for parent, _ in job.parents)

    def descendants(self, ids):
        children = {n for n, job in self.jobs.items() if any(p in ids for p, _ in job.parents)}
        return children and children | self.descendants(children)

    def settle(self):
        waiting = [job for job in self.jobs.values() if job.state in WAITING]
        for job in waiting:
            if self.failed_parents(job):
                job.state = "skipped"
                return self.settle()
        for job in waiting:
            if job.state == "queued" and not self.is_blocked(job):
                job.state = "running"
        return None

    def add(self, size, hold, after=(), after_any=(), after_each=()):
        # With --after-each, a sweep has its members once for each job that it follows.
        for followed in sorted(after_each) or [None]:
            for _ in range(size):
                job = Job("held" if hold else "queued")
                self._give_parents(job, {"after_any": after_any, "after": after})
                if followed:
                    job.parents.add((followed, "after"))
                self.jobs[len(self.jobs) + len(self.removed) + 1] = job

    def _give_parents(self, job, given):
        for kind in ("after_any", "after"):
            if kind in given:
                kept = {(p, k) for p, k in job.parents if k != kind and p not in given[kind]}
                job.parents = kept | {(parent, kind) for parent in given[kind]}
                job.forgiven &= {parent for parent, k in kept if k == "after"}

    def edit(self, ids, **given):
        parents = set().union(*given.values())
        if parents & {*ids, *self.descendants(ids)}:
            raise Refused
        if any(self.state(number) == "running" for number in ids):
            raise Refused
        for number in ids:
            self._give_parents(self.jobs[number], given)

    def end(self, ids, state):
        for number in ids:
            if self.state(number) in UNFINISHED:
                self.jobs[number].state = state

    def release(self, ids):
        if not any(self.state(number) in WAITING for number in ids):
            raise Refused
        for number in ids:
            if self.state(number) == "held":
                self.jobs[number].state = "queued"

    def retry(self, ids, force, with_dependents):
        asked = {*ids, *(self.descendants(ids) if with_dependents else ())}
        left_alone = UNFINISHED if force else (*UNFINISHED, "succeeded")
        for number in ids:
            would_be_skipped = self.failed_parents(self.jobs[number]) - asked
            if self.state(number) in left_alone or (would_be_skipped and not force):
                raise Refused
        again = {number for number in asked if self.state(number) not in left_alone}
        for number, job in self.jobs.items():
            job.forgiven -= again
            if number in again:
                job.state = "queued"
        for number in ids if force else ():
            self.jobs[number].forgiven |= self.failed_parents(self.jobs[number])

    def rm(self, ids):
        if any(self.state(number) in UNFINISHED for number in ids):
            raise Refused
        for number in ids:
            self.removed[number] = self.jobs.pop(number).state


class Real:
    """The same commands, on a real queue."""

    def __init__(self, queue):
        self._queue, self._keys = queue, (f"n{number}" for number in itertools.count())
        self.edit, self.release = queue.edit, queue.release
        self.retry, self.rm = queue.retry, queue.rm

    def add(self, size, **options):
        # With --after-each a job inherits its parent's parameters, so each add has its own.
        self._queue.put(param={next(self._keys): range(size)}, slots=0, **options)

    def end(self, ids, state):
        """The runners all end before the daemon's next cycle."""
        if state == "cancelled":
            self._queue.kill(ids)
        for number in sorted(self._queue.runners.keys() & ids):
            self._queue.runners.pop(number).end(state)
        self._queue.machine.settle()


def random_command(chance, model):
    """Returns a command's name and arguments. Most are given jobs in a state that suits them."""

    def some(*states):
        suitable = [number for number, job in model.jobs.items() if job.state in states]
        if not suitable or chance.random() < 0.05:
            suitable = list(model.jobs)
        return sorted(set(chance.choices(suitable, k=chance.randint(1, 3))))

    def coin():
        return chance.random() < 0.5

    def parents(*kinds):
        return {kind: some() if coin() else some(*UNFINISHED) for kind in kinds if coin()}

    if len(model.jobs) < 2:
        return "add", {"size": 2, "hold": False}
    ended = "succeeded", "failed", "cancelled", "skipped", "lost"
    running = [number for number in some("running") if model.state(number) == "running"]
    name = chance.choice(["grow", "grow", "edit", "end", "end", "kill", "retry", "retry", "free"])
    if name == "grow" and len(model.jobs) < MOST_JOBS:
        given = parents("after", "after_any", "after_each")
        return "add", {"size": chance.randint(1, 2), "hold": chance.random() < 0.2, **given}
    if name == "grow":
        return "rm", {"ids": some(*ended)}
    if name == "edit":
        given = parents("after", "after_any") or {chance.choice(["after", "after_any"]): []}
        return "edit", {"ids": some(*WAITING, "skipped")[-2:], **given}
    if name == "end" and running:
        return "end", {"ids": running, "state": chance.choice(["succeeded", "failed", "lost"])}
    if name == "kill":
        return "end", {"ids": some(*UNFINISHED)[:2], "state": "cancelled"}
    if name == "free" and any(job.state == "held" for job in model.jobs.values()):
        return "release", {"ids": some("held")}
    return "retry", {"ids": some(*ended), "force": coin(), "with_dependents": coin()}


def is_refused(side, name, arguments):
    options = dict(arguments)
    ids = [options.pop("ids")] if "ids" in options else []
    try:
        getattr(side, name)(*ids, **options)
    except (Refused, TsqError):
        return True
    return False


def check_agreement(queue, model):
    jobs = model.jobs
    assert dict(queue.sql("SELECT id, state FROM jobs")) == {n: jobs[n].state for n in jobs}
    blocked = dict(queue.sql("SELECT id, blocked FROM jobs WHERE state IN ('queued', 'held')"))
    assert blocked == {number: model.is_blocked(jobs[number]) for number in blocked}
    edges = queue.sql("""
        SELECT job, parent, kind, gate_parents.status
        FROM dependencies JOIN gates ON gates.id = dependencies.gate JOIN gate_parents USING (gate)
    """)
    # To the model, following a job is the same as being after it.
    edges = [(job, up, kind.removesuffix("_each"), status) for job, up, kind, status in edges]
    assert {edge[:3] for edge in edges} == {(n, *each) for n in jobs for each in jobs[n].parents}
    for number, parent, kind, status in edges:
        if model.state(parent) in UNFINISHED:
            assert status == "open"
        elif kind == "after" and parent in model.failed_parents(jobs[number]):
            assert status == "failed"
        else:
            assert status == "met"
    # A gate's reason is that of a parent which has failed, and has not been retried since.
    assert not queue.sql("""
        SELECT id, reason FROM gates WHERE reason IS NOT NULL
        EXCEPT SELECT gate, reason FROM gate_parents WHERE status = 'failed'
    """)
    assert not queue.sql("SELECT id FROM gates EXCEPT SELECT gate FROM dependencies")


@pytest.mark.parametrize("seed", range(4))
def test_a_job_is_blocked_or_skipped_exactly_as_its_parents_states_say(queue, seed):
    chance, model, real = random.Random(seed), Model(), Real(queue)
    done = Counter()
    for _ in range(120):
        name, arguments = random_command(chance, model)
        print(name, arguments)  # A failure shows how it came about.
        refused = is_refused(model, name, arguments)
        assert is_refused(real, name, arguments) == refused
        model.settle()
        check_agreement(queue, model)
        done[name] += not refused
    assert all(done[name] for name in ("add", "edit", "end", "retry", "rm")), done
