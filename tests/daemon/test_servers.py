"""`--ready` and `--needs`."""

from tests.daemon.rig import refusal


def server(queue, **options):
    return queue.put(ready="up", slots=0, **options)


def serving(queue, **options):
    number = server(queue, **options)
    queue.serve(number)
    return number


def attempts(queue):
    return [job.attempt for job in queue.list()]


def test_clients_start_once_it_is_ready_and_it_is_dismissed_after_the_last(machine, queue):
    queue.sweep_of(2, needs=server(queue))
    queue.put(after=1)
    machine.pass_time(3)
    assert queue.reason(2) == "waits for its server, job 1, to be ready"
    queue.serve(1, port=8123)
    assert queue.runners[2].attempt.spec().launch.server_port == 8123
    queue.end(2)
    assert queue.stopping() == []
    queue.fail(3)
    queue.obey(1)
    assert queue.states() == ["succeeded", "succeeded", "failed", "running"]


def test_when_it_dies_its_clients_are_stopped_or_skipped(queue):
    queue.sweep_of(2, needs=serving(queue))
    queue.fail(1)
    queue.obey(2)
    jobs = queue.list("2-3")
    assert [(job.state, job.cause) for job in jobs] == [
        ("failed", "server_lost"),
        ("skipped", None),
    ]
    assert {job.reason for job in jobs} == {"its server, job 1, failed"}


def test_clients_wait_out_a_retry_of_their_server(machine, queue):
    queue.sweep_of(2, needs=serving(queue, retries=1), retries=1)
    queue.fail(1)
    queue.obey(2)
    machine.pass_time(3)
    assert queue.states() == ["running", "queued", "queued"]
    queue.serve(1, port=8002)
    assert queue.runners[2].attempt.spec().launch.server_port == 8002
    queue.end(2)
    queue.end(3)
    queue.obey(1)
    assert (queue.states(), attempts(queue)) == (["succeeded"] * 3, [2, 2, 1])


def test_a_servers_clients_are_put_back_with_it(queue):
    queue.put(needs=serving(queue))
    queue.requeue(1)
    queue.obey(1)
    queue.obey(2)
    assert queue.states() == ["running", "queued"]
    queue.serve(1)
    queue.end(2)
    queue.obey(1)
    assert (queue.states(), queue.causes(2)) == (["succeeded"] * 2, ["requeued", None])


def test_a_server_whose_last_client_ends_while_it_is_put_back_stays_down(queue):
    queue.put(needs=serving(queue))
    queue.requeue(1)
    queue.end(2)
    assert "the jobs that needed it have ended" in queue.reason(1)
    queue.obey(1)
    assert (queue.states(), attempts(queue)) == (["succeeded"] * 2, [1, 1])


def test_a_client_that_is_retried_at_once_brings_back_its_stopping_server(queue):
    queue.fail(queue.put(needs=serving(queue)))
    assert "stopping" in queue.reason(1)
    assert "is ending; after that" in refusal(queue.put, needs=1)
    assert queue.retry(2) == [1, 2]
    queue.obey(1)
    queue.serve(1)
    queue.end(2)
    queue.obey(1)
    assert (queue.states(), attempts(queue)) == (["succeeded"] * 2, [2, 2])


def test_a_held_server_is_skipped_at_its_release_if_all_its_clients_have_ended(queue):
    abandoned, needed_again, never_needed = (server(queue, hold=True) for _ in range(3))
    for each in (abandoned, needed_again):
        queue.kill(queue.put(needs=each))
        assert queue.job(each).state == "held"
    queue.put(needs=needed_again)
    queue.release("1-3")
    assert (queue.job(abandoned).state, queue.running()) == ("skipped", [2, 3])
    queue.serve(never_needed)
    assert (queue.reason(never_needed)[:13], queue.stopping()) == ("ready on port", [])


def test_a_server_retried_without_its_clients_runs_on_after_a_hold(queue):
    queue.end(queue.put(needs=serving(queue)))
    queue.obey(1)
    queue.retry(1, force=True)
    queue.serve(1)
    queue.requeue(1, hold=True)
    queue.obey(1)
    assert queue.job(1).state == "held"
    queue.release(1)
    queue.serve(1)
    assert "ready on port" in queue.reason(1)
    assert (queue.job(1).attempt, queue.stopping()) == (3, [])


def test_a_retry_brings_back_the_server_of_a_server(queue):
    queue.fail(queue.put(needs=serving(queue, needs=serving(queue))))
    queue.obey(2)
    queue.obey(1)
    assert queue.retry(3) == [1, 2, 3]
    queue.serve(1)
    queue.serve(2)
    queue.end(3)
    queue.obey(2)
    queue.obey(1)
    assert (queue.states(), attempts(queue)) == (["succeeded"] * 3, [2, 2, 2])


def test_a_server_whose_clients_are_gone_is_not_started(queue):
    queue.kill(queue.put(needs=server(queue, at="+1h")))
    assert queue.states() == ["skipped", "cancelled"]


def test_two_servers_do_not_take_the_cards_that_their_clients_need(machine, with_cards):
    queue = with_cards(2)
    queue.pause()
    for _ in range(2):
        queue.put(needs=server(queue, gpus=1), gpus=1)
    queue.resume()
    for its_server, client in [(1, 2), (3, 4)]:
        machine.pass_time(3)
        assert queue.running() == [its_server]
        queue.serve(its_server)
        queue.end(client)
        queue.obey(its_server)
    assert queue.states() == ["succeeded"] * 4


def test_a_server_waits_for_what_its_clients_wait_for(machine, with_cards):
    queue = with_cards(2)
    server(queue, gpus=2, hold=True)
    queue.put(gpus=1, hold=True)
    queue.put(gpus=0, needs=1, after=2)
    queue.release(1)
    assert "until one of its clients could start" in queue.reason(1)
    queue.release(2)
    queue.end(2)
    machine.pass_time(3)
    queue.serve(1)
    assert queue.running() == [1, 3]


def test_a_server_waits_while_it_would_leave_no_room_for_a_parent_of_one_client(with_cards):
    queue = with_cards(2)
    server(queue, gpus=2, hold=True)
    queue.put(gpus=1, hold=True)
    queue.put(gpus=0, needs=1, after=2)
    queue.put(gpus=0, needs=1)
    queue.release(1)
    assert "no room for job 2" in queue.reason(1)


def test_a_server_takes_no_card_while_its_client_is_behind_a_download(machine, with_cards):
    queue = with_cards(1)
    queue.put(gpus=0)
    server(queue, gpus=1, hold=True)
    queue.put(gpus=0, needs=2)
    queue.put(gpus=0)
    queue.release(2)
    queue.put(gpus=1)
    assert queue.running() == [1, 5]
    queue.end(5)
    queue.end(1)
    assert (queue.running(), "kept for job 3" in queue.reason(4)) == ([2], True)
    queue.serve(2)
    assert queue.running() == [2, 3]


def test_nor_if_its_client_ranks_before_the_download(with_cards):
    queue = with_cards(1)
    queue.put(gpus=0)
    server(queue, gpus=1, hold=True)
    queue.put(gpus=0, needs=2, priority=5)
    queue.release(2)
    assert queue.running() == [1]


def test_no_slot_is_kept_for_the_client_of_a_server_that_has_no_card(with_cards):
    queue = with_cards(1)
    queue.put(gpus=1)
    server(queue, gpus=1)
    queue.put(gpus=0, needs=2)
    queue.put(gpus=0)
    assert queue.running() == [1, 4]


def test_a_server_that_started_too_soon_gives_its_card_to_a_job_that_wants_it(machine, with_cards):
    queue = with_cards(1)
    queue.put(gpus=0)
    server(queue, gpus=1)
    queue.serve(2)
    queue.put(gpus=0, needs=2)
    machine.pass_time(10)
    assert queue.stopping() == []
    queue.put(gpus=1)
    queue.obey(2)
    assert queue.running() == [1, 4]
    queue.end(4)
    queue.end(1)
    queue.serve(2)
    assert queue.running() == [2, 3]


def test_a_client_may_not_wait_for_a_job_that_its_running_server_keeps_out(with_cards):
    queue = with_cards(2)
    server(queue, gpus=2)
    queue.put(gpus=1)
    assert "--hold" in refusal(queue.put, gpus=0, needs=1, after=2)


def test_once_repeats_an_evaluation_only_for_another_model(queue):
    found = []
    for model in "aab":
        number = server(queue, once=True, env={"MODEL": model})
        client = queue.put(once=True, needs=number)
        found += number, client
        if queue.running():
            queue.serve(number)
            queue.end(client)
            queue.obey(number)
    assert found == [1, 2, 1, 2, 3, 4]
