"""Nobody pays for a neighbour's memory, on a card or on the host."""

import pytest

from tests.support.nvml import GIB
from tsq.core.gpu.cards import GpuProcess

A_SCAN = 4


@pytest.fixture
def crowded(machine, share):
    """On one card, Ann's job 2 has a guess of 2.2G, and Bob's job 1 has asked for 12G."""
    ann, bob = share(1)
    ann.sweep_of(2, vram="auto")
    ann.use(1, 2 * GIB)
    machine.pass_time(A_SCAN)
    ann.use(1, 0)
    ann.end(1)
    bob.put(vram="12G")
    assert (ann.running(), bob.running()) == ([2], [1])
    return ann, bob


def test_a_job_that_outgrows_a_guess_goes_only_at_its_neighbours_cost(machine, crowded):
    ann, bob = crowded
    ann.use(2, 10 * GIB)
    machine.pass_time(A_SCAN)
    assert ann.stopping() == []
    ann.use(2, 14 * GIB)
    machine.pass_time(A_SCAN)
    assert "grew to 14G, from a guess of 2.2G" in ann.reason(2)
    ann.use(2, 0)
    ann.obey(2)
    assert (ann.job(2).state, ann.index.job(2).retried) == ("queued", 0)
    bob.end(1)
    machine.pass_time(A_SCAN)
    assert ann.job(2).request["vram"] > 14 * GIB


@pytest.mark.parametrize("has_gone", [False, True])
def test_the_victim_runs_again_and_names_its_neighbour(machine, crowded, has_gone):
    ann, bob = crowded
    bob.is_frozen = True  # So that none of its own scans shows the neighbour's peak.
    ann.use(2, 14 * GIB)
    if has_gone:
        machine.pass_time(A_SCAN)
        ann.use(2, 0)
        ann.obey(2)
    bob.run_out_of_memory(1)
    assert not bob.job(1).finished
    bob.is_frozen = False
    machine.pass_time(A_SCAN)
    first = bob.show(1)["attempts"][0]
    assert "ann's job 2 used 14G, over its share of 2." in first["reason"]
    job = bob.index.job(1)
    assert (job.outcome, job.retried, job.task.vram) == (None, 0, 12 * GIB)


def test_of_jobs_that_outgrow_together_the_newest_go(machine, share):
    ann, bob = share(1)
    ann.sweep_of(6, vram="auto")
    ann.use(1, 2 * GIB)
    machine.pass_time(A_SCAN)
    ann.use(1, 0)
    ann.end(1)
    bob.put(vram="12G")
    for job in range(2, 7):
        ann.use(job, int(2.9 * GIB))
    machine.pass_time(2 * A_SCAN)
    assert ann.stopping() == [6]


def test_the_job_that_took_the_memory_blames_nobody(machine, share):
    ann, bob = share(1)
    ann.put(vram="2G")
    bob.put(vram="4G")
    ann.use(1, 3 * GIB)
    bob.use(1, 21 * GIB)
    machine.pass_time(A_SCAN)
    bob.run_out_of_memory(1)
    assert (bob.job(1).state, bob.reason(1)) == ("failed", "CUDA out of memory")


def test_a_job_among_honest_neighbours_has_itself_to_blame(machine, crowded):
    ann, bob = crowded
    ann.use(2, 2 * GIB)
    machine.pass_time(A_SCAN)
    bob.run_out_of_memory(1)
    assert (bob.job(1).state, bob.reason(1)) == ("failed", "CUDA out of memory")


def test_a_job_that_always_runs_out_is_not_started_for_ever(machine, with_cards):
    queue = with_cards(1)
    queue.put(vram="2G")
    queue.put(vram="2G")
    queue.use(1, 5 * GIB)
    for _ in range(4):
        queue.run_out_of_memory(2)
    assert (queue.job(2).state, queue.job(2).attempt, queue.stopping()) == ("failed", 4, [])
    assert "while job 1 used 5G" in queue.reason(2)


def test_a_process_outside_tsq_is_a_neighbour_too(machine, with_cards):
    queue = with_cards(1)
    queue.put(gpus=1)
    machine.set_processes(0, [GpuProcess(77, 9 * GIB, uid=1234, user="cy", program="python")])
    queue.run_out_of_memory(1)
    assert "pid 77 of cy used 9G" in queue.show(1)["attempts"][0]["reason"]
    assert (queue.job(1).state, queue.running()) == ("queued", [])
    assert [(user.uid, user.outside, user.idle) for user in queue.users()] == [(1234, [0], [0])]


def add_auto(queue, command):
    return queue.add(command.split(), vram="auto").id


def test_a_command_with_other_numbers_is_measured_unless_they_are_its_seed(machine, with_cards):
    queue = with_cards(3)
    add_auto(queue, "true --batch 8 --seed 1")
    queue.use(1, 2 * GIB)
    machine.pass_time(A_SCAN)
    queue.use(1, 0)
    queue.end(1)
    add_auto(queue, "true --batch 8 --seed 2")
    add_auto(queue, "true --batch 256 --seed 2")
    assert [queue.job(job).request["vram"] for job in (2, 3)] == [int(2.2 * GIB), None]


def test_the_lines_of_a_file_that_run_one_program_are_one_family(machine, with_cards, tmp_path):
    queue = with_cards(1)
    lines = [f"true embed.py {name}.txt" for name in "abc"] + ["true train.py a.txt"]
    (tmp_path / "jobs").write_text("\n".join(lines))
    queue.sweep(from_file="jobs", vram="auto")
    queue.use(1, 2 * GIB)
    machine.pass_time(A_SCAN)
    queue.use(1, 0)
    queue.end(1)
    assert queue.running() == [2, 3]


def test_many_families_cost_the_scheduler_no_more_than_a_few(with_cards, tmp_path):
    queue = with_cards(1)
    (tmp_path / "jobs").write_text("".join(f"true {number}.py\n" for number in range(500)))
    queue.sweep(from_file="jobs", vram="auto")
    assert len(queue.index.lines.front(8)) == 9
    assert queue.reason(400) == "waits for a GPU: job 1"


def test_all_users_promises_of_host_memory_count_and_they_take_turns(machine):
    queues = [machine.new_queue(user) for user in ("ann", "bob", "cy")]
    for queue in queues:
        queue.sweep_of(3, ram="20G")
    assert "some is promised to ann" in queues[1].reason(1)
    users = []
    for _ in range(6):
        machine.pass_time(3)
        (holder,) = (queue for queue in queues if queue.running())
        users.append(holder.user)
        holder.end(*holder.running())
    assert users == ["ann", "bob", "cy"] * 2


def test_memory_that_a_long_job_keeps_from_one_user_is_not_kept_from_others(machine):
    ann, bob, cy = (machine.new_queue(user) for user in ("ann", "bob", "cy"))
    ann.put(ram="15G")
    bob.put(ram="20G")
    machine.pass_time(3)
    cy.put(ram="1G")
    assert (bob.running(), cy.running()) == ([], [1])


def test_two_streams_of_small_jobs_do_not_keep_out_a_large_one(machine):
    ann, bob, cy = (machine.new_queue(user) for user in ("ann", "bob", "cy"))
    for queue in (ann, bob):
        queue.sweep_of(9, ram="4G")
    cy.put(ram="20G")
    for queue in (ann, bob, ann, bob):
        machine.pass_time(2)
        for job in queue.running():
            queue.end(job)
    machine.pass_time(2)
    assert cy.running() == [1]


def test_a_users_own_backlog_keeps_no_memory_from_a_job_that_would_fit_beside_it(machine):
    ann, bob = (machine.new_queue(user) for user in ("ann", "bob"))
    bob.sweep_of(2, ram="15G", slots=0)
    machine.now += 2 * 3600
    machine.pass_time(2)
    ann.put(ram="1G")
    assert ann.running() == [1]
