"""`--ready` and `--needs`."""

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
