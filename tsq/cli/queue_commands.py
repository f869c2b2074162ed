"""The commands for the queue as a whole: slots, GPUs, the daemon and the service."""

import os
import sys
from typing import Annotated

import typer

from tsq import console
from tsq.cli import sharing, showing, table
from tsq.cli.parameters import Commands, InGroup, Json, switch
from tsq.client import daemon, gpus
from tsq.client.queue import Queue
from tsq.core.errors import TsqError
from tsq.core.text import count, inert, name_jobs, suggest
from tsq.home import programs
from tsq.home.paths import Home
from tsq.index.access import read_index

commands = Commands()
gpu_commands = Commands()
daemon_commands = Commands(help="Control the daemon. None of these touches a job.")
service_commands = Commands(help="Run the daemon as a systemd user service.")

Cards = Annotated[list[str], typer.Argument(metavar="GPU...", help="Indices or UUIDs.")]


def _mention_if_new(queue: Queue, group: str | None) -> None:
    known = [each["group"] for each in queue.groups()] if group else []
    if group and group not in known:
        console.say(f"{group} is a new group{suggest(group, known)}")


@commands.command()
def pause(group: InGroup = None) -> None:
    """Start nothing new. Running jobs go on."""
    queue = Queue()
    _mention_if_new(queue, group)
    queue.pause(group=group)
    with read_index(queue.home) as index:
        if not group and (
            submitted := [job.id for job in index.running() if not job.task.is_local]
        ):
            console.say(f"Slurm already has {name_jobs(submitted)}, and is not paused")


@commands.command()
def resume(group: InGroup = None) -> None:
    """Start jobs again after a pause."""
    _mention_if_new(Queue(), group)
    Queue().resume(group=group)


@commands.command()
def slots(
    number: Annotated[int | None, typer.Argument(metavar="[N]", show_default=False)] = None,
    group: InGroup = None,
    as_json: Json = False,
) -> None:
    """Print or set how many CPU jobs, or jobs of a group, run at once."""
    current = Queue().slots(number, group=group)
    if number is None or as_json:
        print(current)


@commands.command()
def groups(as_json: Json = False) -> None:
    """Show each group's slots and jobs."""
    found = Queue().groups()
    if as_json:
        console.print_json(found)
    else:
        console.print_lines(sharing.group_lines(found))


@commands.command()
def users(as_json: Json = False) -> None:
    """Show who holds the GPUs, who waits, and whose turn is next."""
    report = gpus.report(Home())
    if as_json:
        console.print_json([user.to_json() for user in report.users])
    else:
        console.print_lines(sharing.user_lines(report))


@commands.command()
def top() -> None:
    """Watch the GPUs, the queue, and a job's log and metric."""
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise TsqError("top needs a terminal; use tsq list in scripts")
    from tsq.cli.top.app import Top

    Top(Queue()).run()


@gpu_commands.callback(invoke_without_command=True)
def show_gpus(context: typer.Context, as_json: Json = False) -> None:
    """Show each GPU's state, and who uses it."""
    if context.invoked_subcommand:
        return
    report = gpus.report(Home())
    if as_json:
        console.print_json([gpu.to_json() for gpu in report.gpus])
    elif report.gpus:
        console.print_lines(showing.gpu_lines(report.gpus))
        console.print_lines(filter(None, [sharing.who_waits(report.users)]))
    if not report.gpus:
        console.say(report.trouble or "the driver lists no GPU")


@gpu_commands.command()
def disable(cards: Cards) -> None:
    """Start nothing new on these GPUs."""
    Queue().disable_gpu(cards)


@gpu_commands.command()
def enable(cards: Cards) -> None:
    """Use these GPUs again, lifting any quarantine."""
    Queue().enable_gpu(cards)


@daemon_commands.command()
def start() -> None:
    """Start the daemon, unless it is running."""
    daemon.start(Home())


@daemon_commands.command()
def stop() -> None:
    """Stop the daemon. Queued jobs wait until it is started again."""
    daemon.stop(Home())


@daemon_commands.command()
def restart() -> None:
    """Replace the daemon, even a hung one."""
    daemon.stop(Home())
    daemon.start(Home())


@daemon_commands.command()
def status(as_json: Json = False) -> int:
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


@daemon_commands.command("run")
def run_daemon() -> None:
    """Run the daemon in the foreground."""
    argv = programs.command("tsq.daemon")
    os.execve(argv[0], argv, programs.daemon_environment(Home()))


@service_commands.command()
def install(
    force: Annotated[
        bool, switch("--force", help="Even without lingering, or over another unit.")
    ] = False,
) -> None:
    """Install, enable and start the service, and turn lingering on."""
    from tsq.admin import service

    for warning in service.install(Home(), force):
        console.say(warning)
    print("installed and started tsq.service")


@service_commands.command()
def uninstall() -> None:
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


@commands.command()
def doctor(
    repair: Annotated[bool, switch("--repair", help="Rebuild a damaged index.")] = False,
    with_cuda: Annotated[bool, switch("--gpus", help="Run CUDA work on each unused GPU.")] = False,
    as_json: Json = False,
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
