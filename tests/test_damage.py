"""One job's hook, log or record costs that job at most, and never the daemon."""

import os
import sys

import pytest

from tests.conftest import install
from tests.support.harness import until


def history(tsq, job):
    return "\n".join(each["event"] for each in tsq.queue.show(job)["history"])


def carries_on(tsq):
    assert tsq.wait(tsq.add("-N", 0, "true")).state == "succeeded"
    status = tsq.json("daemon", "status")
    assert (status["responding"], status["trouble"]) == (True, None)
    tsq("list", "--all")


@pytest.mark.parametrize(
    "content",
    ["[1]", "{", '{"state": "bogus", "ended_at": 1}', '{"state": "failed", "ended_at": "soon"}'],
)
def test_a_damaged_result_loses_only_its_job(tsq, no_autostart, content):
    gate = tsq.gate()
    tsq.started(tsq.add(*gate.argv))
    tsq.kill_daemon()
    gate.open()
    tsq.wait(1)
    for name in ("result.json", "live.json", "started", "spec.json"):
        (tsq.home / "jobs/1/1" / name).write_text(content)
    tsq("daemon", "start")
    carries_on(tsq)
    assert tsq.sql("SELECT state FROM jobs WHERE id = 1") == [("lost",)]
    assert "result.json is damaged" in tsq.job(1).reason


@pytest.mark.parametrize(
    "content",
    [
        "'{'",
        "'[]'",
        "json_set(task, '$.argv', 7)",
        "replace(task, 'true', 'tr' || CAST(x'ff' AS TEXT))",
    ],
)
def test_a_damaged_row_fails_only_its_job(tsq, content):
    tsq.add("--hold", "true")
    tsq.sql(f"UPDATE jobs SET task = {content}")
    assert "is damaged" in tsq.job(1).reason
    for change in (["--timeout", "1h"], ["--", "echo", "new"]):
        assert "job 1: its record in the index is damaged" in tsq.refuses("edit", 1, *change)
    tsq("release", 1)
    assert (tsq.wait(1).cause, tsq.job(1).reason) == (
        "launch",
        "its record in the index is damaged",
    )
    carries_on(tsq)


def test_a_running_job_outlasts_damage_to_its_row(tsq):
    gate = tsq.gate()
    tsq.started(tsq.shell(f"{gate.line}; exit 3"))
    tsq.sql("UPDATE jobs SET launch = '{', gpu_use = '7', stop = CAST(x'ff' AS TEXT)")
    carries_on(tsq)
    gate.open()
    assert tsq.wait(1).exit_code == 3


def test_a_repair_drops_no_waiting_job_for_the_sake_of_one_damaged_row(tsq):
    tsq.wait(tsq.add("true"))
    tsq.add("--hold", "true")
    tsq.sql("UPDATE jobs SET outcome = outcome || CAST(x'ff' AS TEXT) WHERE id = 1")
    assert "--repair" not in tsq("doctor", status=None).stdout
    tsq("daemon", "stop")
    tsq("doctor", "--repair", status=None)
    assert tsq.job(2).state == "held"


def test_a_name_that_is_no_longer_text_asks_for_a_repair(tsq):
    tsq.wait(tsq.add("-n", "mine", "true"))
    tsq("daemon", "stop")
    tsq.sql("UPDATE jobs SET name = CAST(x'ff' AS TEXT)")
    assert "not UTF-8); run tsq doctor --repair" in tsq.refuses("list")
    tsq("doctor", "--repair", status=None)
    assert tsq.job(1).name == "mine"


def test_a_damaged_hook_is_dropped_with_a_word(tsq):
    tsq.expects_tracebacks = True
    tsq.wait(tsq.add("true"))
    for payload in ("{", "[]", '{"line": 7}', "7", "null"):
        tsq.sql("INSERT INTO hooks (job, payload) VALUES (1, ?)", payload)
    tsq.add("--on-finish", "touch ran", "true")
    until(lambda: os.path.exists("ran"))
    assert "a hook cannot be read" in history(tsq, 1)
    carries_on(tsq)


@pytest.mark.parametrize("obstacle", ["jobs/1/1/output.log", "jobs/1/1/spec.json"])
def test_a_job_that_cannot_be_launched_lets_others_pass(tsq, obstacle):
    tsq.expects_tracebacks = True
    tsq.add("--hold", "true")
    (tsq.home / obstacle).mkdir(parents=True)
    tsq("release", 1)
    tsq.says(1, "cannot be launched")
    carries_on(tsq)
    (tsq.home / obstacle).rmdir()
    assert (tsq.wait(1).state, tsq.job(1).attempt) == ("succeeded", 1)


@pytest.mark.xdist_group("installed")
def test_python_may_print_as_it_starts(tsq, make_gpus, wheel):
    make_gpus(1)
    tsq.expects_tracebacks = True
    programs = install(sys.executable, tsq.directory / "venv", wheel)
    (site,) = programs.parent.glob("lib/*/site-packages")
    noise = "import sys; sys.flags.ignore_environment and print('hello', flush=True)\nimport gone\n"
    (site / "noisy.pth").write_text(noise)
    tsq.program = programs / "tsq"
    assert tsq.wait(tsq.add("-G", 1, "--on-finish", "echo why; exit 3", "true")).gpus == [0]
    until(lambda: "--on-finish failed: exited with code 3: why" in history(tsq, 1))
