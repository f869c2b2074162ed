"""`tsq doctor`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tsq import console
from tsq.cli import table
from tsq.cli.grammar import (
    JSON,
    switch,
)
from tsq.core.text import count, inert, name_jobs
from tsq.home.paths import Home

if TYPE_CHECKING:
    from tsq.admin.checks import Check


def doctor(
    repair: bool = switch("--repair", "Rebuild a damaged index."),
    with_cuda: bool = switch("--gpus", "Run CUDA work on each unused GPU."),
    as_json: bool = JSON,
) -> int:
    """Check the set-up, and say how to mend it."""
    from tsq.admin.doctor import examine  # It loads psutil, which `--help` can do without.

    if repair:
        _repair(Home())
    checks = examine(Home(), with_cuda)
    print_checks(checks, as_json)
    return 1 if any(check.status == "problem" for check in checks) else 0


def print_checks(checks: "Sequence[Check]", as_json: bool) -> None:
    if as_json:
        console.print_json([check._asdict() for check in checks])
    else:
        for check in checks:
            state = table.paint(f"{check.status:<7}", check.status)
            print(f"{state}  {check.topic:<8}  {inert(check.detail)}")
            if check.mend:
                print(f"{'':19}mend: {inert(check.mend)}")


def _repair(home: Home) -> None:
    from tsq.admin.repair import repair

    if (done := repair(home)) is None:
        console.say("the index is sound, so it was left as it is")
        return
    console.say(f"rebuilt {count(len(done.rebuilt), 'job')} from their directories")
    if done.damaged_file:
        console.say(f"kept the damaged index as {done.damaged_file}")
    if done.missing:
        console.say(f"could not recover {name_jobs(done.missing)}: never started, or removed")
    console.say("could not recover dependencies, history, slots, a pause, or disabled GPUs")
