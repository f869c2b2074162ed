"""When what a shell has left in the background counts as at work."""

import signal

import pytest

from tsq.core.job.background import Use, WorkWatch, is_a_failure
from tsq.core.job.stopping import Member

PYTHON = Member(2, 1, "python", ["python", "train.py"])
SHELL = Member(2, 1, "bash", ["bash", "run.sh"])
FOR_EVER = 2000


def ends_at(scene):
    """Looks once a second. `scene(second)` gives the processes, and what the first has used."""
    watch = WorkWatch(0)
    for second in range(FOR_EVER):
        members, use = scene(second)
        watch.look(members, {members[0].pid: use}, second)
        if not watch.awaited or watch.is_quiet(second):
            return second
    return FOR_EVER


@pytest.mark.parametrize(
    ("use_at", "end"),
    [
        (lambda second: Use(cpu_seconds=second / 10), FOR_EVER),
        (lambda second: Use(bytes_written=second // 8), FOR_EVER),
        (lambda second: Use(bytes_read=second << 20), FOR_EVER),
        (lambda second: Use(waits_for_a_disk=True), FOR_EVER),
        (lambda second: Use(cpu_seconds=5000, bytes_written=5000), 10),
        (lambda second: Use(cpu_seconds=second / 50, bytes_read=second << 10), 10),
        (lambda second: Use(cpu_seconds=min(second, 3)), 13),
        (lambda second: Use(cpu_seconds=min(second, 100)), 200),
        (lambda second: Use(cpu_seconds=min(second, 1000)), 1600),
    ],
)
def test_it_ends_after_a_quiet_that_grows_with_its_work(use_at, end):
    assert ends_at(lambda second: ([PYTHON], use_at(second))) == end


@pytest.mark.parametrize(
    "argv", [["python3", "/bin/tensorboard"], ["nvidia-smi", "-l", "1"], ["tail", "-f", "log"]]
)
def test_nothing_waits_for_a_known_helper_or_its_children(argv):
    members = [Member(2, 1, argv[0], argv), Member(3, 2, "server")]
    assert ends_at(lambda second: (members, Use(second, second, second))) == 0


def test_a_loop_that_runs_a_monitor_is_a_helper_but_one_that_goes_on_to_train_is_not():
    def scene(second, then):
        child = Member(10 + second, 2, "nvidia-smi" if second == 3 else then)
        return [SHELL, child], Use(bytes_written=second)

    assert ends_at(lambda second: scene(second, "sleep")) == 3
    watch = WorkWatch(0)
    for second in (3, 4, 5):
        watch.look(scene(second, "python")[0], {}, second)
    assert [each.name for each in watch.awaited] == ["bash", "python"]


def test_a_shell_may_sleep_once_before_its_work_but_not_poll_for_ever():
    assert ends_at(lambda second: ([SHELL, Member(3 + second // 60, 2, "sleep")], Use())) == 69


def test_work_that_is_done_elsewhere_is_waited_for():
    assert ends_at(lambda _: ([Member(2, 1, "srun")], Use())) == FOR_EVER


def test_a_helper_that_the_script_has_just_killed_has_not_failed():
    assert not any(is_a_failure(code, 0.1) for code in (0, -signal.SIGTERM, 143, -signal.SIGKILL))
    assert all(is_a_failure(code, 0.1) for code in (1, -signal.SIGSEGV))
    assert all(is_a_failure(code, 60) for code in (-signal.SIGTERM, 143, -signal.SIGKILL))
