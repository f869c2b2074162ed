"""Quick failures: the card's fault, or the user's?"""

import pytest

from tsq.core.job.record import Outcome, Task
from tsq.core.output.diagnosis import judge
from tsq.core.schedule.quick_failures import FIRST_QUARANTINE, Run, quarantines

SWEEP, OTHER = 1, 2


def failures(card, verdict="unexplained", family=SWEEP, first=0):
    return [Run(family, [card], first + 2 * number, 1, verdict) for number in range(3)]


def held(*runs, fault_at=None, now=10):
    return sorted(quarantines(["a", "b", "c"], runs, fault_at, now))


def test_a_card_is_held_only_against_a_control():
    sibling, stranger = (Run(family, ["b"], 0, 10, "running") for family in (SWEEP, OTHER))
    assert held(*failures("a"), sibling) == ["a"]
    assert held(*failures("a"), *failures("c"), sibling) == ["a", "c"]
    assert held(*failures("a", "device error"), stranger) == ["a"]
    assert held(*failures("a"), stranger) == held(*failures("a", "other"), sibling) == []
    assert held(*failures("a"), *failures("b")) == []


def test_a_hold_lifts_when_the_sweep_fails_on_a_good_card_too():
    good = Run(SWEEP, ["b"], 0, 6, "worked")
    assert held(*failures("a"), good) == ["a"]
    assert held(*failures("a"), good, Run(SWEEP, ["b"], 7, 1, "unexplained")) == []


def test_a_trial_is_let_through_and_its_failure_doubles_the_wait():
    runs = failures("a")
    assert held(*runs, fault_at=0) == ["a", "b", "c"]
    assert held(*runs, fault_at=0, now=FIRST_QUARANTINE + 6) == []
    runs.append(Run(SWEEP, ["a"], FIRST_QUARANTINE + 6, 1, "unexplained"))
    assert held(*runs, fault_at=0, now=3 * FIRST_QUARANTINE) == ["a", "b", "c"]


def test_a_fault_is_ruled_out_once_a_job_has_worked_since():
    assert held(Run(OTHER, ["b"], 1, 1, "worked"), *failures("b", first=3), fault_at=0) == []


@pytest.mark.parametrize(
    ("output", "exit_code", "blame"),
    [
        ("RuntimeError: Unexpected error from cudaGetDeviceCount(). Error 999", 1, "device"),
        (
            'Traceback (most recent call last):\n  File "t.py", line 2, in <module>\n'
            "    assert torch.cuda.is_available()\nAssertionError",
            1,
            "device",
        ),
        ("RuntimeError: Unable to initialize backend 'cuda'", 1, None),
        ("KeyError: 'lr'", 1, "job"),
        ("train.py: error: invalid choice", 2, "job"),
        ("", 1, None),
    ],
)
def test_what_the_output_points_to(output, exit_code, blame):
    ending = Outcome("failed", 0, exit_code=exit_code)
    assert judge(Task(["t"], "/", "", gpus=1), ending, None, output.encode()).blame == blame
