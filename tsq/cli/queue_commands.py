"""The commands for the queue as a whole: slots, GPUs, the daemon and the service."""

import os
import sys

from tsq import console
from tsq.cli import table
from tsq.cli.grammar import IN_GROUP, JSON, switch, takes
from tsq.client import daemon
from tsq.client.controls import Controls
from tsq.core.errors import TsqError
from tsq.core.text import count, inert, name_jobs, suggest
from tsq.home import programs
from tsq.home.paths import Home
from tsq.index.access import read_index

_CARDS = takes("GPU...", "Indices or UUIDs.")


def _mention_if_new(queue: Controls, group: str | None) -> None:
    known = [each["group"] for each in queue.groups()] if group else []
    if group and group not in known:
        console.say(f"{group} is a new group{suggest(group, known)}")


def pause(group: str | None = IN_GROUP) -> None:
    """Start nothing new. Running jobs go on."""
    queue = Controls()
    _mention_if_new(queue, group)
    queue.pause(group=group)
    with read_index(queue.home) as index:
        if not group and (
            submitted := [job.id for job in index.running() if job.task.traits.has_own_queue]
        ):
            console.say(f"Slurm already has {name_jobs(submitted)}, and is not paused")


def resume(group: str | None = IN_GROUP) -> None:
    """Start jobs again after a pause."""
    _mention_if_new(Controls(), group)
    Controls().resume(group=group)


def slots(
    number: int | None = takes("[N]", kind=int),
    group: str | None = IN_GROUP,
    as_json: bool = JSON,
) -> None:
    """Print or set how many CPU jobs, or jobs of a group, run at once."""
    current = Controls().slots(number, group=group)
    if number is None or as_json:
        print(current)


def groups(as_json: bool = JSON) -> None:
    """Show each group's slots and jobs."""
    from tsq.cli import sharing

    found = Controls().groups()
    if as_json:
        console.print_json(found)
    else:
        console.print_lines(sharing.group_lines(found))


def top() -> None:
    """Watch the GPUs, the queue, and a job's log and metric."""
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise TsqError("top needs a terminal; use tsq list in scripts")
    from tsq.api.queue import Queue
    from tsq.cli.top.app import Top

    Top(Queue()).run()


def gpus_disable(cards: list[str] = _CARDS) -> None:
    """Start nothing new on these GPUs."""
    Controls().disable_gpu(cards)


def gpus_enable(cards: list[str] = _CARDS) -> None:
    """Use these GPUs again, lifting any quarantine."""
    Controls().enable_gpu(cards)


def daemon_start() -> None:
    """Start the daemon, unless it is running."""
    daemon.start(Home())


def daemon_stop() -> None:
    """Stop the daemon. Queued jobs wait until it is started again."""
    daemon.stop(Home())


def daemon_restart() -> None:
    """Replace the daemon, even a hung one."""
    daemon.stop(Home())
    daemon.start(Home())


def daemon_status(as_json: bool = JSON) -> int:
    """Say whether the daemon is running. Starts nothing."""
    state = daemon.status(Home())
    if as_json:
        console.print_json(state)
        return 0
    if not state["running"]:
        print("not running")
    elif not state["responding"]:
        print(f"pid {state['pid']} does not answer; run tsq daemon restart")
    else:
        trouble = f"; {state['trouble']}" if state["trouble"] else ""
        who = f"pid {state['pid']}, version {state['version']}"
        print(inert(f"running: {who}, in {state['home']}{trouble}"))
    return int(not state["responding"])


def daemon_run() -> None:
    """Run the daemon in the foreground."""
    argv = programs.command("tsq.daemon")
    os.execve(argv[0], argv, programs.daemon_environment(Home()))


def service_install(
    force: bool = switch("--force", "Even without lingering, or over another unit."),
) -> None:
    """Install, enable and start the service, and turn lingering on."""
    from tsq.admin import service

    for warning in service.install(Home(), force):
        console.say(warning)
    print("installed and started tsq.service")


def service_uninstall() -> None:
    """Remove the service. Running jobs go on."""
    from tsq.admin import service

    for warning in service.uninstall(Home()):
        console.say(warning)
    print("removed tsq.service")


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


def doctor(
    repair: bool = switch("--repair", "Rebuild a damaged index."),
    with_cuda: bool = switch("--gpus", "Run CUDA work on each unused GPU."),
    as_json: bool = JSON,
) -> int:
    """Check the set-up, and say how to mend it."""
    from tsq.admin.doctor import examine

    if repair:
        _repair(Home())
    checks = examine(Home(), with_cuda)
    if as_json:
        console.print_json([check._asdict() for check in checks])
    else:
        for check in checks:
            state = table.paint(f"{check.status:<7}", check.status)
            print(f"{state}  {check.topic:<8}  {inert(check.detail)}")
            if check.mend:
                print(f"{'':19}mend: {inert(check.mend)}")
    return int(any(check.status == "problem" for check in checks))
