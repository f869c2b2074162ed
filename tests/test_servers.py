"""`--ready` and `--needs`."""

import os
import signal
import sys

import pytest

from tests.support import dying_daemon
from tests.support.harness import until

SERVE = [sys.executable, "-m", "http.server", "--bind", "127.0.0.1", "{tsq.port}"]
FETCH = "import os, urllib.request as r; r.build_opener(r.ProxyHandler({})).open("
FETCH += "'http://127.0.0.1:' + os.environ['TSQ_SERVER_PORT']); print({tsq.server_port})"


def server(tsq, *words, line="echo up; exec sleep 600"):
    return tsq.shell(line, "-N", 0, "--ready", "^up", *words)


def test_clients_start_once_it_is_ready_and_it_succeeds_after_the_last(tsq):
    gate = tsq.gate()
    tsq.shell(f"{gate.line}; exec {' '.join(SERVE)}", "-N", 0, "-n", "api", "--ready", "Serving")
    tsq.python(FETCH, "--needs", "api")
    tsq.add("--needs", "api", "false")
    tsq.add("--after", "api", "true")
    tsq.says(1, "not ready yet")
    assert tsq.job(2).reason == "waits for its server, job 1, to be ready"
    gate.open()
    states = [job.state for job in tsq.wait("1-4")]
    assert states == ["succeeded", "succeeded", "failed", "succeeded"]
    assert tsq.log(2) == f"{tsq.job(1).port}\n"
    tsq("wait", "api")

    assert "tsq retry --force 1" in tsq.refuses("add", "--needs", "api", "true")
    assert tsq("retry", "--failed").stdout == "1\n3\n"
    assert [job.attempt for job in tsq.wait([1, 3])] == [2, 2]


def test_a_server_that_nothing_has_needed_runs_on(tsq):
    tsq.says(server(tsq), "ready on port")
    tsq.wait(tsq.add("true"))
    assert tsq.job(1).reason.startswith("ready on port")
    assert tsq("run", "--needs", 1, "echo", "{tsq.server_port}").stdout == f"{tsq.job(1).port}\n"
    assert tsq.wait(1).state == "succeeded"


def test_when_it_dies_its_clients_are_stopped_or_skipped(tsq):
    server(tsq, "--hold")
    tsq("add", "--needs", 1, "--param", "n=600,601", "sleep", "{n}")
    tsq("release", 1)
    tsq.started(2)
    os.kill(tsq.job(1).pid, signal.SIGKILL)
    jobs = tsq.wait("2-3")
    assert [(job.state, job.cause) for job in jobs] == [
        ("failed", "server_lost"),
        ("skipped", None),
    ]
    assert {job.reason for job in jobs} == {"its server, job 1, failed"}


def test_clients_wait_out_a_retry_of_their_server(tsq):
    server(tsq, "--hold", "--retries", 1)
    tsq.shell(
        "test $TSQ_ATTEMPT = 2 || sleep 600; echo $TSQ_SERVER_PORT", "--needs", 1, "--retries", 1
    )
    tsq("release", 1)
    tsq.started(2)
    os.kill(tsq.job(1).pid, signal.SIGKILL)
    assert [job.state for job in tsq.wait("1-2")] == ["succeeded"] * 2
    assert tsq.log(2) == f"{tsq.job(1).port}\n"


def slow_to_stop(tsq, gate):
    line = f"trap '{gate.line}; exit' TERM; (echo up; exec sleep 600) & wait"
    return server(tsq, "--grace", 600, line=line)


def test_a_server_whose_last_client_ends_while_it_is_put_back_stays_down(tsq):
    client, saving = tsq.gate(), tsq.gate()
    tsq.started(tsq.add("--needs", slow_to_stop(tsq, saving), *client.argv))
    tsq("requeue", 1)
    client.open()
    tsq.says(1, "the jobs that needed it have ended")
    saving.open()
    assert ((ended := tsq.wait(1)).state, ended.attempt) == ("succeeded", 1)


def test_a_client_that_is_retried_at_once_brings_back_its_stopping_server(tsq):
    saving = tsq.gate()
    tsq.wait(tsq.shell("test $TSQ_ATTEMPT = 2", "--needs", slow_to_stop(tsq, saving)))
    tsq.says(1, "stopping")
    assert "is ending; after that" in tsq.refuses("add", "--needs", 1, "true")
    assert tsq("retry", 2).stdout == "1\n2\n"
    saving.open()
    ended = tsq.wait("1-2")
    assert [(job.state, job.attempt) for job in ended] == [("succeeded", 2)] * 2


def test_a_held_server_is_skipped_at_its_release_if_all_its_clients_have_ended(tsq):
    abandoned, needed_again, never_needed = (server(tsq, "--hold") for _ in range(3))
    for each in (abandoned, needed_again):
        tsq("kill", tsq.add("--needs", each, "true"))
        assert tsq.job(each).state == "held"
    tsq.add("--needs", needed_again, "true")
    tsq("release", "1-3")
    assert [job.state for job in tsq.wait("1-2")] == ["skipped", "succeeded"]
    tsq.says(never_needed, "ready on port")


def test_a_server_retried_without_its_clients_runs_on_after_a_hold(tsq):
    tsq.add("--needs", server(tsq), "true")
    tsq.wait(1)
    tsq("retry", "--force", 1)
    tsq.says(1, "ready on port")
    tsq("requeue", "--hold", 1)
    tsq.becomes(1, "held")
    tsq("release", 1)
    assert tsq.says(1, "ready on port").attempt == 3


def test_a_retry_brings_back_the_server_of_a_server(tsq):
    tsq.shell("test $TSQ_ATTEMPT = 2", "--needs", server(tsq, "--needs", server(tsq)))
    tsq.wait(1)
    assert tsq("retry", 3).stdout == "1\n2\n3\n"
    assert {(job.state, job.attempt) for job in tsq.wait("1-3")} == {("succeeded", 2)}


def test_a_server_whose_clients_are_gone_is_not_started(tsq):
    server(tsq, "--at", "+1h")
    tsq("kill", tsq.add("--needs", 1, "true"))
    assert tsq.job(1).state == "skipped"


def test_what_could_never_run_is_refused(tsq, make_gpus):
    make_gpus(2)
    tsq.add("--hold", "-G", 0, "--ready", "up", "true")
    assert "run tsq slots 2" in tsq.refuses("add", "--needs", 1, "true")
    server(tsq, "--hold", "-G", 2)
    assert "no room on the GPUs" in tsq.refuses("add", "--needs", 2, "--vram", "1G", "true")
    tsq("edit", 2, "-G", 1)
    tsq.add("--needs", 2, "-G", 1, "true")
    for job in (2, 3):
        assert "never run at once" in tsq.refuses("edit", job, "-G", 2)
    tsq.add("--after", 2, "-G", 0, "true")
    for job in (2, 4):
        assert "also need it to run" in tsq.refuses("add", "--needs", 2, "--after", job, "true")
    assert "no server" in tsq.refuses("add", "--needs", 3, "true")
    assert "one server" in tsq.refuses("add", "--needs", "1-2", "true", status=2)
    assert "slurm" in tsq.refuses("add", "--needs", 2, "--backend", "slurm", "true", status=2)


def test_two_servers_do_not_take_the_cards_that_their_clients_need(tsq, make_gpus):
    make_gpus(2)
    tsq("pause")
    for _ in range(2):
        tsq.add("--needs", server(tsq, "-G", 1), "-G", 1, "true")
    tsq("resume")
    assert {job.state for job in tsq.wait("1-4")} == {"succeeded"}


def test_a_server_waits_for_what_its_clients_wait_for(tsq, make_gpus):
    make_gpus(2)
    server(tsq, "-G", 2, "--hold")
    tsq.add("-G", 1, "--hold", "true")
    tsq.add("-G", 0, "--needs", 1, "--after", 2, "true")
    tsq("release", 1)
    tsq.says(1, "no room for job 2")
    tsq("release", 2)
    assert tsq.wait(1).state == "succeeded"
    tsq.started(server(tsq, "-G", 2))
    tsq.add("-G", 1, "true")
    assert "--hold" in tsq.refuses("add", "-G", 0, "--needs", 4, "--after", 5, "true")


def test_once_repeats_an_evaluation_only_for_another_model(tsq):
    found = []
    for model in "aab":
        number = server(tsq, "--once", "-e", f"MODEL={model}")
        found += number, tsq.add("--once", "--needs", number, "true")
        tsq.wait(number)
    assert found == [1, 2, 1, 2, 3, 4]


STEPS = {
    "noting that it is ready": ["serves_on", "COMMIT"],
    "starting a client": ["server_port", "send_fds"],
    "dismissing it": ["is_done", "COMMIT"],
    "telling it to stop": ["is_done", "COMMIT", "BEGIN"],
    "holding a sweep": ["REPLACE INTO failures", "COMMIT"],
}


@pytest.mark.parametrize("step", STEPS)
def test_a_pipeline_survives_the_daemons_death(tsq, monkeypatch, step):
    monkeypatch.setenv("TSQ_AUTOSTART", "0")
    daemon = dying_daemon.start(tsq, *STEPS[step])
    tsq.queue.pause()
    server(tsq)
    line = "echo {n} >> runs; exit {n}"
    tsq.queue.sweep(line, shell=True, param={"n": [0, 2]}, needs=1, name="a")
    tsq.queue.sweep(["false", "{k}"], param={"k": [1, 2]}, after_each=1, max_failures=1)
    tsq.queue.resume()
    assert daemon.wait(40) == -signal.SIGKILL
    tsq("daemon", "start")
    expected = ["succeeded", "succeeded", "failed", "failed", "held"]
    until(lambda: sorted(job.state for job in tsq.queue.list()) == sorted(expected))
    assert (tsq.directory / "work/runs").read_text() == "0\n2\n"
