"""Stepping alike jobs together leaves the index as stepping each alone does."""

import json
import random

import pytest

from tests.daemon.processes import Runner
from tests.daemon.rig import Request
from tests.support.nvml import GIB
from tsq.attempt.directory import Attempt, Spec
from tsq.core.job.record import Ended, Launch, Outcome, Pending, Running, Stop
from tsq.core.job.states import FINAL
from tsq.daemon.socket import Message
from tsq.index import likeness
from tsq.protocol import verbs

# These wait in every queue, and no command names them.
PARENT, SERVERS = 1, (2, 3)
FIRST_NAMED = 4
LATER = 9e9

QUEUED, HELD = Pending(1), Pending(2, held=True)
RUNNING = Running(Launch(4, "", ""))
STOPPING = RUNNING._replace(stop=Stop("cancelled by tsq kill"))
FAILED = Ended(Outcome("failed", 6), Launch(6, "", ""))
OUT_OF_MEMORY = Ended(Outcome("failed", 8, "cuda_oom"), Launch(8, "", ""))
PHASES = [
    QUEUED,
    HELD,
    Pending(3, held=True, note="why"),
    Pending(3, held=True, not_before=LATER),
    RUNNING,
    STOPPING,
    Ended(Outcome("cancelled", 5)),
    Ended(Outcome("cancelled", 5), Launch(5, "", "")),
    FAILED,
    Ended(Outcome("succeeded", 9), Launch(9, "", "")),
]
# Each seed takes one of these lists. A sweep has its options, and the phases of its jobs.
SWEEPS = [
    [
        ({"vram": GIB}, [QUEUED, QUEUED, FAILED, OUT_OF_MEMORY, OUT_OF_MEMORY]),
        ({"vram": "auto"}, [QUEUED, QUEUED, OUT_OF_MEMORY]),
        ({"timeout": 5, "max_parallel": 2}, [HELD, HELD, FAILED]),
        *[({}, [HELD, STOPPING, RUNNING])] * 2,
    ],
    [
        *[({"max_failures": 9}, [HELD, HELD, FAILED, FAILED])] * 2,
        *[({"notify": True}, [QUEUED, QUEUED, FAILED])] * 2,
    ],
    [
        ({"on_finish": "true"}, [QUEUED, QUEUED, FAILED, FAILED]),
        ({"ready": "up", "slots": 0}, [QUEUED, QUEUED, FAILED, FAILED]),
        *(({"needs": server}, [QUEUED, QUEUED, FAILED]) for server in SERVERS),
    ],
]
EDITS = [
    {"timeout": 0},
    {"timeout": 60},
    {"priority": 1},
    {"max_parallel": 3},
    {"gpus": 0},
    {"vram": "auto"},
    {"name": "x{n}"},
    {"env": {"A": "{n}"}},
    {"after_any": [str(PARENT)]},
]
EDITS_OF_WAITING_JOBS = [{"hold": True}, {"at": LATER + 1}]


def commands(index):
    """Returns the requests that will be carried out, and those that will be refused."""

    def jobs(*states):
        return [job for job in index.matching(states) if job >= FIRST_NAMED]

    def edit(ids, options):
        return verbs.EDIT({"ids": ids, "options": options, "argv": [], "snapshot": None})

    def retry(ids, force, with_dependents):
        selection = {"ids": ids}
        return verbs.RETRY(
            {"selection": selection, "force": force, "with_dependents": with_dependents}
        )

    def remove(ids):
        return verbs.REMOVE({"selection": {"ids": ids}, "after_hooks": False})

    every, waiting, ended = jobs(), jobs("queued", "held"), jobs(*FINAL)
    unsuccessful = jobs("failed", "cancelled")
    accepted = [
        verbs.KILL({"selection": {"ids": every}, "grace": None}),
        verbs.HOLD({"selection": {"ids": every}}),
        verbs.RELEASE({"selection": {"ids": every}}),
        remove(ended),
        retry(unsuccessful, force=False, with_dependents=False),
        retry(unsuccessful, force=False, with_dependents=True),
        retry(ended, force=True, with_dependents=False),
        retry(jobs("failed", "succeeded"), force=True, with_dependents=True),
        *(edit(waiting + ended, options) for options in EDITS),
        *(edit(waiting, options) for options in EDITS_OF_WAITING_JOBS),
    ]
    refused = [
        verbs.REQUEUE({"selection": {"ids": every}, "grace": None, "hold": False}),
        remove(every),
        retry(ended, force=False, with_dependents=False),
        edit(ended, {"hold": True}),
    ]
    return accepted, refused


def fill(queue, chance, sweeps):
    """Adds these sweeps, and one of jobs that differ at random in a single field or in none."""
    index = queue.index
    queue.put(hold=True)
    for _ in SERVERS:
        queue.put(ready="up", slots=0)
    for options, phases in sweeps:
        first = queue.sweep_of(len(phases), **options)
        for job, phase in zip(list(index.jobs(index.ids_from(first))), phases, strict=True):
            store(queue, job, job._replace(phase=phase))
            if job.task.ready and phase == QUEUED:
                queue.put(needs=job.id, slots=0)

    phases = PHASES * 2
    chance.shuffle(phases)
    ids = index.ids_from(queue.sweep_of(len(phases)))
    for job, phase in zip(list(index.jobs(ids)), phases, strict=True):
        of_tsq_run = job.task._replace(waiter="w")
        difference = chance.choice([{}, {}, {"priority": 1}, {"retried": 1}, {"task": of_tsq_run}])
        store(queue, job, job._replace(phase=phase, **difference))
    # No parent has a parent, so that a retry of all that failed is not refused.
    for job in list(index.jobs(chance.sample(ids[1::2], 6))):
        if job.state != "running":
            queue.edit(job.id, after=job.id - 1)


def store(queue, before, job):
    """Puts a job straight into a phase, with all that the daemon would have kept of that."""
    job = job._replace(attempt=1 if job.launch else 0)
    queue.index.save(before, job)
    if job.state == "failed" and job.task.max_failures:
        queue.index.count_failure(job)
    if job.state == "running":
        attempt = Attempt.of(queue.home, job)
        lock = attempt.create(Spec.of(job, stuck_after=0))
        queue.runners[job.id] = Runner(attempt, [lock, attempt.open_control()])


TABLES = {
    "jobs": "SELECT * FROM jobs",
    "tallies": "SELECT * FROM tallies WHERE jobs",
    "attempts": "SELECT * FROM attempts",
    "events": "SELECT * FROM events",
    "failures": "SELECT * FROM failures",
    "snapshot_uses": "SELECT * FROM snapshot_uses",
    # The ids of gates and hooks depend on the order of the work, and mean nothing.
    "gates": """
        SELECT job, kind, gates.status, parent, gate_parents.status, gate_parents.reason
        FROM dependencies JOIN gates ON gates.id = dependencies.gate JOIN gate_parents USING (gate)
    """,
    "hooks": "SELECT job, payload FROM hooks",
}


def differences(one, other):
    """Returns the rows that only one of the two has, with any JSON in them parsed."""

    def parsed(rows):
        def cell(value):
            return json.loads(value) if str(value).startswith("{") else value

        return sorted(json.dumps([*map(cell, row)], sort_keys=True) for row in rows)

    if sorted(one, key=str) == sorted(other, key=str):
        return []
    one, other = parsed(one), parsed(other)
    only = [row for row in (*one, *other) if one.count(row) != other.count(row)]
    return sorted(only)[:4]


class Undo(Exception):
    pass


def outcome_of(queue, question):
    """Returns the answer or the refusal, and every table. The index and the clock are put back."""
    request, now = Request(Message(question.verb, question.arguments)), queue.machine.now
    with pytest.raises(Undo), queue.index.atomic():
        queue.cycle(request)
        tables = {name: queue.sql(statement) for name, statement in TABLES.items()}
        raise Undo
    queue.machine.now = now
    assert not request.awaits_reply
    return str(request.error) if request.error else request.result, tables


@pytest.mark.parametrize("seed", range(3))
def test_stepping_alike_jobs_together_changes_nothing_in_the_outcome(with_cards, seed):
    queue = with_cards(2)
    queue.hook_status = None  # So each hook stays in its table.
    queue.settings("[notify]\nurls = ['nowhere://']")
    queue.pause()
    fill(queue, random.Random(seed), SWEEPS[seed % len(SWEEPS)])

    accepted, refused = commands(queue.index)
    for question in (*accepted, *refused):
        answer, tables = outcome_of(queue, question)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(likeness, "for_event", lambda *_: likeness.EACH_ALONE)
            patch.setattr(likeness, "for_an_edit", lambda *_: likeness.EACH_ALONE)
            answer_alone, tables_alone = outcome_of(queue, question)
        print(question.verb, question.arguments)  # A failure shows which it was.
        assert answer == answer_alone
        assert isinstance(answer, str) == (question in refused), answer
        for name in TABLES:
            assert differences(tables[name], tables_alone[name]) == [], name
