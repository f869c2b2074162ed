"""Sweeps, dependencies and retries."""

import os
import signal
import subprocess

import pytest

from tests.support import nvml


def logs(tsq, selector):
    return [tsq.log(job.id) for job in tsq.wait(selector)]


def test_a_sweep_fills_in_its_command_name_variables_and_directory(tsq):
    for name in ("a", "b"):
        os.mkdir(name)
    words = [
        "-n",
        "run-{d}",
        "--param",
        "d=a,b",
        "--param",
        "n=1..2",
        "--cwd",
        "{d}",
        "-e",
        "N={n}",
    ]
    words += ["--shell", "echo ${PWD##*/} ${N} {a,b} {n}"]
    assert len(tsq("add", "--dry-run", *words).stdout.splitlines()) == 4
    assert tsq.queue.ids() == []
    assert tsq("add", *words).stdout == "1\n2\n3\n4\n"
    assert logs(tsq, "run-{d}") == [f"{d} {n} a b {n}\n" for d in "ab" for n in (1, 2)]
    assert tsq.queue.select("run-b") == [3, 4]
    assert (tsq.job(4).params, tsq.job(4).sweep) == ({"d": "b", "n": "2"}, "run-{d}")


@pytest.mark.parametrize("template", ["{v}", '"{v}"', "'{v}'", '"$(printf %s {v})"'])
def test_with_shell_a_value_stays_one_word_of_data(tsq, template):
    values = ["a  b", "$(touch pwned)", "`touch pwned`; *", 'it\'s "x" \\', "", "{v}"]
    tsq.queue.sweep(f"printf '<%s>' {template}", shell=True, param={"v": values})
    assert logs(tsq, "sweep-1") == [f"<{value}>" for value in values]
    assert os.listdir() == []


@pytest.mark.parametrize(
    "content",
    [
        b"echo one\necho two # 2\n",
        b"\xef\xbb\xbf# runs\r\n\r\necho one\r\n  # no\r\n\techo \\\r\n two  ",
        b"echo one\recho two\r",
    ],
)
def test_a_from_file_reads_the_same_however_it_was_saved(tsq, content):
    (tsq.directory / "jobs.txt").write_bytes(content)
    tsq("add", "--from", "../jobs.txt")
    tsq("add", "--from", "-", input=content, text=False)
    assert logs(tsq, "1-9") == ["one\n", "two\n"] * 2


def test_a_from_file_that_bash_would_misread_is_refused_with_the_cause(tsq):
    (tsq.directory / "jobs.txt").write_text("echo one\n", encoding="utf-16")
    assert "save it as UTF-8" in tsq.refuses("add", "--from", "../jobs.txt")
    assert "no-break spaces" in tsq.refuses("add", "--from", "-", input="echo\xa0one\n")


def test_max_parallel_holds_back_only_its_own_sweep(tsq):
    tsq("slots", 8)
    tsq("add", "--max-parallel", 2, "--param", "n=1..4", *tsq.gate().argv, "{n}")
    tsq.says(3, "its sweep runs at most 2 at once")
    assert tsq.wait(tsq.add("true")).state == "succeeded"
    assert tsq.queue.ids(state="running") == [1, 2]


def test_a_long_sweep_folds_and_the_rest_is_counted(tsq):
    line = f"[ {{n}} != 2 ] && ([ {{n}} -lt 4 ] || {tsq.gate().line})"
    tsq("add", "-n", "grid", "--param", "n=1..100000", "--shell", line)
    tsq.started(4)
    for _ in range(12):
        tsq.queue.add(["true"])
    rows = [line.split() for line in tsq("list").stdout.splitlines()[1:]]
    assert [row[:2] for row in rows[:3]] == [
        ["4", "running"],
        ["1-100000", "running"],
        ["2", "failed"],
    ]
    assert "99,996 queued, 1 running, 2 succeeded, 1 failed" in " ".join(rows[1])
    assert " ".join(rows[-1]) == "and 3 queued; see tsq list --all"
    assert len(tsq("list", "-q").stdout.split()) == 100_012


def test_a_skip_passes_down_the_chain_and_names_its_cause(tsq):
    gate = tsq.gate()
    tsq.shell(f"{gate.line}; false")
    tsq.add("--after", 1, "true")
    tsq.add("--after", 2, "--hold", "true")
    tsq.add("--after-any", "2,3", "true")
    assert tsq.job(4).reason == "waits for jobs 2-3"
    gate.open()
    assert tsq.wait(4).state == "succeeded"
    late = tsq.add("--after", 3, "true")
    assert {(tsq.wait(job).state, tsq.job(job).reason) for job in (2, 3, late)} == {
        ("skipped", "job 1 failed")
    }


def test_cycles_are_refused(tsq):
    tsq.add("--hold", "true")
    tsq.add("--after", 1, "true")
    tsq.add("--after-any", 2, "true")
    for parent in (1, 3):
        assert "wait for itself" in tsq.refuses("edit", 1, "--after", parent)
    assert tsq.job(1).after == []


def test_removing_a_finished_parent_changes_no_fate(tsq):
    tsq.add("true")
    tsq.add("false")
    held = tsq.add("--after", 1, "--after-any", 2, "--hold", "true")
    skipped = tsq.wait(tsq.add("--after", 2, "true"))
    tsq("rm", 1, 2)
    tsq("release", held)
    assert (tsq.wait(held).state, tsq.job(held).after) == ("succeeded", [1, 2])
    assert "as job 2 failed" in tsq.refuses("retry", skipped.id)
    tsq("retry", "--force", skipped.id)
    assert tsq.wait(skipped.id).state == "succeeded"


def test_retries_keep_each_log_and_come_before_dependents(tsq):
    gate = tsq.gate()
    tsq.shell(f"echo try $TSQ_ATTEMPT; {gate.line}; [ $TSQ_ATTEMPT = 2 ]", "--retries", 3)
    follower = tsq.spawn("tail", "-f", 1)
    child = tsq.add("--after", 1, "true")
    assert follower.stdout.readline() == "try 1\n"
    os.kill(tsq.daemon, signal.SIGSTOP)  # Or the job would wait for its retry for only 2 s.
    gate.open()
    tsq.says(1, "retry 1 of 3 at")
    os.kill(tsq.daemon, signal.SIGCONT)
    assert (tsq.wait(child).state, tsq.job(1).attempt) == ("succeeded", 2)
    assert (tsq("log", 1, "--attempt", 1).stdout, tsq("log", 1).stdout) == ("try 1\n", "try 2\n")
    assert [each["state"] for each in tsq.json("show", 1)["attempts"]] == ["failed", "succeeded"]
    assert follower.communicate()[0].endswith("try 2\n")


def test_retry_takes_only_what_failed_and_uses_the_original_environment(tsq):
    line = "echo $WHO; [ {n} = 1 -o -e fixed ]"
    tsq("add", "-n", "s", "--param", "n=1,2", "--shell", line, env={"WHO": "first"})
    tsq.wait(tsq.add("--after", "s", "true"))
    assert "job 1 succeeded" in tsq.refuses("retry", "s")
    open("fixed", "w").close()
    assert tsq("retry", "s", "--failed", "--with-dependents", env={"WHO": "x"}).stdout == "2\n3\n"
    assert (tsq.wait(3).state, tsq.log(2), tsq.job(1).attempt) == ("succeeded", "first\n", 1)


def test_a_shared_job_that_ran_out_of_memory_retries_with_more_room(tsq, make_gpus):
    make_gpus(1)
    tsq.shell("echo CUDA out of memory; exit 1", "--vram", "8G", "--retries", 1)
    assert (tsq.wait(1).cause, tsq.job(1).request["vram"]) == ("cuda_oom", 16 * nvml.GIB)
    tsq("retry", 1)
    assert tsq.job(1).request == {"gpus": 1, "vram": None, "slots": 0, "ram": None}


def test_edit_changes_dependencies_and_checks_a_new_command(tsq):
    tsq.add("--hold", "false")
    tsq("add", "--after", 1, "--param", "d=/tmp,/usr", "--cwd", "{d}", "pwd")
    assert "--shell" in tsq.refuses("edit", 2, "--", "echo b | cat", status=2)
    assert "not on your PATH" in tsq.refuses("edit", 2, "--", "pyhton")
    assert "does not exist" in tsq.refuses("edit", 2, "--cwd", "/absent")
    tsq("edit", 2, "--after-any", 1, "-n", "in-{d}")
    tsq("edit", 3, "--after", "")
    assert (logs(tsq, "3"), tsq.job(2).name) == (["/usr\n"], "in-/tmp")
    tsq("release", 1)
    assert logs(tsq, "2") == ["/tmp\n"]
    tsq.wait(tsq.add("--after", 1, "true"))
    assert "job 4 will stay skipped" in tsq("retry", 1).stderr


def test_a_new_command_needs_two_dashes(tsq):
    tsq.add("--hold", "-n", "prep", "true")
    tsq.add("--hold", "-n", "test", "true")
    tsq("edit", "prep", "test", "-p", 3)
    assert [(job.command, job.priority) for job in tsq.queue.list()] == [("true", 3)] * 2
    assert "put -- before a new command" in tsq.refuses("edit", "prep", "echo", "hello")
    assert "put -- before a new command" in tsq.refuses("clone", "prep", "test", status=2)
    tsq("edit", "prep", "--", "echo", "--", "a")
    assert [job.command for job in tsq.queue.list()] == ["echo -- a", "true"]


@pytest.mark.parametrize(
    "git", ["true", "git add .; git -c user.name=t -c user.email=t@t commit -qm 1"]
)
def test_a_clone_says_if_the_code_has_changed(tsq, git):
    subprocess.run(f"git init -q; echo true > train.sh; {git}", shell=True, check=True)
    tsq.wait(tsq.add("sh", "train.sh"))
    tsq.wait(tsq.add("--snapshot", "sh", "train.sh"))
    assert tsq("clone", 1).stderr == ""
    subprocess.run("echo : > train.sh", shell=True, check=True)
    assert tsq("clone", 1).stderr == "tsq: the code has changed since job 1 ran: train.sh\n"
    assert tsq("clone", 2).stderr == ""
    assert "has changed since job 2 ran" in tsq("clone", 2, "--snapshot").stderr
