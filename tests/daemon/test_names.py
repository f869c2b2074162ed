"""Which jobs a name selects, and what `--once` takes to be the same job."""

import pytest

from tests.daemon.rig import refusal


def test_the_adds_of_a_loop_are_one_name_while_any_goes_on(queue):
    first, second, third = (queue.put(name="grid") for _ in range(3))
    queue.end(first)
    after = queue.put(after="grid")
    assert (queue.select("grid"), queue.job(after).after) == ([1, 2, 3], [1, 2, 3])
    assert queue.put(name="grid") == 5
    queue.kill("grid")
    assert (queue.stopping(), queue.job(third).state) == ([second], "cancelled")
    assert queue.select("grid") == [1, 2, 3, 5]
    assert (queue.put(name="grid"), queue.select("grid")) == (6, [6])  # Job 2 is being stopped.
    assert queue.select("grid*") == [1, 2, 3, 5, 6]


def test_a_name_starts_afresh_once_its_jobs_have_ended(queue):
    queue.end(queue.put(name="grid"))
    queue.sweep_of(2, name="grid")
    assert queue.select("grid") == [2, 3]
    queue.requeue(2)
    queue.kill(3)
    assert (queue.put(name="grid"), queue.select("grid")) == (4, [2, 3, 4])


def test_each_name_that_a_sweep_fills_in_joins_by_itself(queue):
    for values in ([1, 2], [2, 3]):
        queue.put(name="run-{n}", param={"n": values})
    assert [queue.select(f"run-{n}") for n in (1, 2, 3, "{n}")] == [[1], [2, 3], [4], [1, 2, 3, 4]]


def test_a_clone_joins_its_source_even_if_that_has_ended(queue):
    queue.sweep_of(2, name="grid")
    queue.end(1)
    queue.end(2)
    queue.clone(1)
    assert queue.select("grid") == [1, 2, 3]
    queue.clone(1, name="other")
    assert (queue.select("grid"), queue.select("other")) == ([1, 2, 3], [4])


def test_jobs_that_are_renamed_together_are_selected_together(queue):
    for name in ("a", "b", "c"):
        queue.put(name=name)
    queue.edit("1-2", name="c")
    assert queue.select("c") == [1, 2, 3]


def test_rm_of_a_name_spares_the_jobs_that_once_reused(queue):
    queue.end(queue.put(name="baseline", param={"n": [1]}))
    queue.put(name="wide", param={"n": [1, 2]}, once=True)
    queue.end(2)
    assert (queue.select("wide"), queue.rm("wide").ids, queue.ids()) == ([1, 2], [2], [1])
    assert "no job named" in refusal(queue.select, "wide")
    queue.put(name="baseline", param={"n": [1, 3]}, once=True)
    queue.end(3)
    assert queue.rm("baseline").ids == [1, 3]


def test_an_empty_list_means_no_job(queue):
    queue.end(queue.put())
    assert queue.clean(state=[], older_than=0).ids == queue.clean(state=[]).ids == []
    assert queue.sweep(["true"], after_each=[]) == queue.sweep(["true"], param=[]) == []
    assert (queue.ids(state=[]), queue.rm([]).ids, queue.ids()) == ([], [], [1])
    assert "the list is empty" in refusal(queue.put, gpu_ids=[])


@pytest.mark.parametrize("age", ["6M", "1.5M", "30"])
def test_an_age_that_could_mean_two_things_is_refused(queue, age):
    queue.end(queue.put())
    assert "could be" in refusal(queue.clean, older_than=age)
    assert "could be" in refusal(queue.ids, since=age)
    assert [queue.clean(older_than=each).ids for each in ("6m", "1H30M", "3600", 30)] == [[]] * 4


def test_once_evaluates_a_new_model_again(queue):
    def evaluate(parent):
        return queue.add(["echo"], once=True, after=parent).id

    queue.end(queue.put())
    queue.end(evaluate(1))
    assert evaluate(1) == 2
    queue.end(queue.put())
    queue.end(evaluate(3))
    queue.retry(3, force=True)
    assert (evaluate(1), evaluate(3), evaluate(3)) == (2, 5, 5)


def test_once_compares_the_parent_that_a_job_follows(queue):
    queue.slots(9)
    for _ in range(2):
        train = queue.put(param={"n": [1]})
        queue.end(train)
        ids = [queue.sweep(["echo", "{n}"], once=True, after_each=train)[0].id for _ in range(2)]
        assert ids == [train + 1] * 2


def test_once_compares_the_request_and_not_the_limits(with_cards):
    queue = with_cards(2)
    requests = [{"gpus": 1}, {"gpus": 1, "timeout": 9}, {"gpus": 2}, {"vram": "2G"}, {"gpus": 0}]
    assert [queue.put(once=True, **each) for each in requests] == [1, 1, 2, 3, 4]


def test_once_adds_again_all_that_a_large_kill_has_taken(queue):
    queue.sweep_of(2500, name="train")
    queue.sweep(["echo", "{n}"], name="eval", after_each="train")
    queue.kill("train")
    assert queue.sweep_of(2500, name="train", once=True) == 5001
    again = queue.submit(["echo", "{n}"], {"after_each": "train", "once": True})["ids"]
    assert again == list(range(7501, 10001))


@pytest.mark.parametrize("is_ready_first", [False, True])
def test_a_server_whose_clients_are_all_left_out_is_stopped(queue, is_ready_first):
    def add_client(server):
        return queue.add(["echo"], needs=server, once=True).id

    server = queue.put(ready="up", slots=0)
    queue.serve(server)
    queue.end(add_client(server))
    queue.obey(server)
    again = queue.put(ready="up", slots=0)
    if is_ready_first:
        queue.serve(again)
    assert add_client(again) == 2
    if not is_ready_first:
        assert queue.stopping() == []  # The next add may yet give it a client.
        queue.serve(again)
    queue.obey(again)
    assert queue.job(again).state == "succeeded"


def test_a_new_command_keeps_only_the_parameters_that_it_holds(queue):
    queue.put(hold=True, param={"lr": [1], "seed": [2]}, name="run-{lr}")
    (clone,) = queue.clone(1, ["echo", "--lr", "9", "--seed", "{seed}"], hold=True)
    assert (clone.params, clone.argv[-1]) == ({"seed": "2"}, "2")
    assert queue.clone(1)[0].params == {"lr": "1", "seed": "2"}
    queue.edit(1, ["echo", "--lr", "{lr}"])
    assert queue.job(1).params == {"lr": "1"}
    queue.edit(1, ["echo"])
    assert queue.job(1).params == {}


def test_a_clone_of_a_follower_keeps_true_labels(queue):
    queue.put(hold=True, param={"lr": [1]})
    command = ["echo", "runs/{tsq.parent_id}", "{lr}", "{set}"]
    queue.sweep(command, after_each=1, param={"set": ["val"]})
    assert "has that from job 1" in refusal(queue.clone, 2, param={"lr": [5]})
    (clone,) = queue.clone(2, param={"set": ["test"]})
    assert (clone.params, clone.argv[1], clone.after) == ({"lr": "1", "set": "test"}, "runs/1", [1])


def test_a_clone_of_a_skipped_job_waits_for_its_failed_parent(queue):
    queue.put()
    queue.put(after=1)
    queue.fail(1)
    queue.clone(2)
    assert (queue.job(3).state, queue.reason(3)) == ("skipped", "job 1 failed")
    queue.retry(1, with_dependents=True)
    queue.end(1)
    queue.end(2)
    assert queue.running() == [3]


def test_stagger_keeps_starts_apart_and_lets_other_jobs_pass(queue):
    queue.slots(9)
    queue.sweep_of(2, stagger=30)
    queue.put(stagger=10)
    queue.put()
    assert (queue.running(), queue.reason(2)) == ([1, 4], "--stagger keeps starts 30s apart")
    started = []
    for _ in range(3):
        queue.machine.pass_time(15.1)
        started.append(queue.running())
    assert started == [[1, 3, 4], [1, 3, 4], [1, 2, 3, 4]]
    assert "--stagger does not work with" in refusal(queue.put, stagger=1, backend="slurm")
