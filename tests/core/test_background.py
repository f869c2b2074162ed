"""When what a shell has left in the background counts as at work."""

import signal

import pytest

from tsq.core.job.background import Seen, WorkWatch, is_a_failure
from tsq.core.job.stopping import Member
from tsq.core.shell.scripts import sleeps_of_endless_loops, stops_its_background

PYTHON = Member(2, 1, "python", ["python", "train.py"])
SHELL = Member(2, 1, "bash", ["bash", "run.sh"])
FOR_EVER = 2000


def ends_at(scene, serves=False):
    """Looks once a second at the processes that `scene(second)` gives."""
    watch = WorkWatch(0, lambda pid: serves)
    for second in range(FOR_EVER):
        watch.look(scene(second), second)
        if not watch.awaited or watch.is_quiet(second):
            return second
    return FOR_EVER


def child(pid, name, **use):
    return Seen(Member(pid, 2, name), **use)


@pytest.mark.parametrize(
    ("use_at", "end"),
    [
        (lambda second: {"cpu_seconds": second / 10}, FOR_EVER),
        (lambda second: {"bytes_written": second // 8}, FOR_EVER),
        (lambda second: {"bytes_read": second << 20}, FOR_EVER),
        (lambda second: {"waits_for_a_disk": True}, FOR_EVER),
        (lambda second: {"cpu_seconds": 5000, "bytes_written": 5000}, 10),
        (lambda second: {"cpu_seconds": second / 50, "bytes_read": second << 10}, 10),
        (lambda second: {"cpu_seconds": min(second, 3)}, 13),
        (lambda second: {"cpu_seconds": min(second, 100)}, 200),
        (lambda second: {"cpu_seconds": min(second, 1000)}, 1600),
    ],
)
def test_it_ends_after_a_quiet_that_grows_with_its_work(use_at, end):
    assert ends_at(lambda second: [Seen(PYTHON, **use_at(second))]) == end


def test_the_log_of_an_idle_server_is_no_work():
    assert ends_at(lambda second: [Seen(PYTHON, bytes_written=second)], serves=True) == 10
    assert ends_at(lambda second: [Seen(PYTHON, cpu_seconds=second)], serves=True) == FOR_EVER


@pytest.mark.parametrize(
    "argv", [["python3", "/bin/tensorboard"], ["nvidia-smi", "-l", "1"], ["tail", "-f", "log"]]
)
def test_nothing_waits_for_a_known_helper_its_children_or_what_it_feeds(argv):
    def scene(second):
        helper = Seen(Member(2, 1, argv[0], argv), second, stdout="pipe:[7]")
        fed = Seen(Member(4, 1, "tee"), bytes_written=second, stdin="pipe:[7]")
        return [fed, helper, child(3, "server", cpu_seconds=second)]

    assert ends_at(scene) == 0


def test_a_loop_that_runs_a_monitor_is_ended_but_a_script_that_goes_on_to_train_is_not():
    def scene(second, then):
        name = "nvidia-smi" if second < 3 else then
        return [Seen(SHELL, bytes_written=second), child(10 + second, name, cpu_seconds=1)]

    assert ends_at(lambda second: scene(second, "sleep")) == 13
    assert ends_at(lambda second: scene(second, "python")) == FOR_EVER


@pytest.mark.parametrize(("repeated", "end"), [("cp", 14), ("python", FOR_EVER)])
def test_an_endless_loop_is_at_work_only_if_it_repeats_more_than_a_chore(repeated, end):
    def scene(second):
        shell = Seen(SHELL, bytes_written=second, endless_sleeps=["*"])
        if second % 6 == 5:
            return [shell, child(1000 + second, repeated, cpu_seconds=1)]
        return [shell, child(10 + second // 6, "sleep")]

    assert ends_at(scene) == end


def test_a_shell_that_waits_for_its_moment_is_waited_for():
    assert ends_at(lambda second: [Seen(SHELL), child(3 + second, "sleep")]) == FOR_EVER


def test_work_that_is_done_elsewhere_is_waited_for():
    assert ends_at(lambda _: [Seen(Member(2, 1, "srun"))]) == FOR_EVER


def test_a_helper_that_the_script_has_just_killed_has_not_failed():
    killed = (-signal.SIGTERM, 143, -signal.SIGKILL)
    assert not any(is_a_failure(code, 0.1, False) for code in (0, *killed))
    assert all(is_a_failure(code, 0.1, False) for code in (1, -signal.SIGSEGV))
    assert all(is_a_failure(code, 60, True) for code in (1, *killed))
    assert not is_a_failure(1, 0.1, True)


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("serve & p=$!; train; kill $p", True),
        ("trap 'kill 0' EXIT; serve & train", True),
        ("pkill -f train; train & sleep 2", False),
    ],
)
def test_whether_a_script_stops_its_own_background(script, expected):
    assert stops_its_background(script) == expected


@pytest.mark.parametrize(
    ("script", "sleeps"),
    [
        ("while true; do date; sleep 5; done &\nuntil [ -f go ]; do sleep 2; done", {"5"}),
        ("while [ 1 -eq 1 ]\ndo\n  df\n  sleep $T\ndone", {"*"}),
        ("while sleep 9; do date; done", {"9"}),
        ("while true; do [ -f go ] && break; sleep 2; done", set()),
        ("# while true; do\nfor n in 1 2; do sleep 1; done", set()),
    ],
)
def test_an_endless_loop_is_known_by_how_long_it_sleeps(script, sleeps):
    assert sleeps_of_endless_loops(script) == sleeps
