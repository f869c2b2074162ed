"""`--retries`: how often a job runs again, when, and what waits for its last attempt."""

from tests.support.nvml import GIB


def test_the_delay_doubles_up_to_ten_minutes(machine, queue):
    queue.put(retries=11)
    for number, delay in enumerate([2, 4, 8, 16, 32, 64, 128, 256, 512, 600, 600], start=1):
        queue.fail(1)
        assert f"retry {number} of 11 at" in queue.reason(1)
        machine.pass_time(delay - 0.1)
        assert queue.running() == []
        machine.pass_time(0.2)
        assert (queue.running(), queue.job(1).attempt) == ([1], number + 1)


def test_retries_run_out_and_a_retry_by_hand_renews_them(machine, queue):
    queue.put(retries=1)
    for last_attempt in (2, 4):
        queue.fail(1)
        machine.pass_time(2)
        queue.fail(1)
        machine.pass_time(60)
        assert (queue.states(), queue.job(1).attempt) == (["failed"], last_attempt)
        queue.retry(1)


def test_a_lost_job_is_retried_too(machine, queue):
    queue.put(retries=1)
    queue.end(1, "lost")
    machine.pass_time(2)
    assert queue.running() == [1]


def test_a_cancelled_job_has_no_retry_however_it_ends(machine, queue):
    queue.sweep_of(3, retries=5, slots=0)
    queue.cancel(1)
    queue.kill(2)
    queue.fail(2)  # Before its runner has heard of the kill.
    queue.fail(3)
    queue.kill(3)  # While it waits for its retry.
    machine.pass_time(60)
    assert queue.states() == ["cancelled", "failed", "cancelled"]
    assert [job.attempt for job in queue.list()] == [1, 1, 1]


def test_others_use_the_slot_meanwhile_and_the_retry_keeps_its_place(machine, queue):
    queue.sweep_of(3, retries=1)
    queue.fail(1)
    machine.pass_time(2)
    assert queue.running() == [2]
    queue.end(2)
    assert queue.running() == [1]


def test_hooks_and_dependents_wait_for_the_last_attempt(machine, queue):
    queue.put(retries=2, on_finish="report")
    queue.put(after=1)
    queue.put(after_any=1)
    for _ in range(2):
        queue.fail(1)
        machine.pass_time(4)
        assert (queue.hooks, queue.states()) == ([], ["running", "queued", "queued"])
    queue.fail(1)
    assert queue.states() == ["failed", "skipped", "running"]
    (hook,) = queue.hooks
    assert (hook["env"]["TSQ_STATE"], hook["env"]["TSQ_ATTEMPT"]) == ("failed", "3")


def test_only_the_last_attempt_counts_towards_max_failures(machine, queue):
    queue.sweep_of(3, retries=1, max_failures=1)
    queue.fail(1)
    machine.pass_time(2)
    queue.end(2)
    assert queue.states() == ["running", "succeeded", "queued"]
    queue.fail(1)
    assert queue.states() == ["failed", "succeeded", "held"]


def test_a_shared_job_that_ran_out_of_memory_retries_with_more_room(machine, with_cards):
    queue = with_cards(1)
    queue.put(vram="8G", retries=1)
    queue.fail(1, cause="cuda_oom")
    machine.pass_time(2.1)
    queue.fail(1, cause="cuda_oom")
    assert (queue.job(1).cause, queue.job(1).request["vram"]) == ("cuda_oom", 16 * GIB)
    queue.retry(1)
    assert queue.job(1).request == {"gpus": 1, "vram": None, "slots": 0, "ram": None}


def test_a_job_whose_card_was_lost_retries_on_another(machine, with_cards):
    queue = with_cards(2)
    queue.put(gpus=1, retries=1)
    machine.set_card(0, fault="lost", problem="it has fallen off the bus")
    machine.pass_time(5)
    queue.obey(1)
    machine.pass_time(2.1)
    assert (queue.job(1).gpus, queue.causes(1)) == ([1], ["gpu_lost", None])
