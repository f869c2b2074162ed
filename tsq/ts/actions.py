"""Performs task-spooler's actions: every flag that does something other than add a job."""

import os
import signal
import time
from collections.abc import Callable, Iterable

from tsq.client.requests import ask
from tsq.console import copy_out, print_lines
from tsq.core.errors import TsqError
from tsq.core.text import inert
from tsq.protocol import verbs
from tsq.ts import formats
from tsq.ts.arguments import Call, number
from tsq.ts.messages import Refusal, warn
from tsq.ts.rows import Row, Rows
from tsq.ts.spool import Spool
from tsq.ts.submit import conclude, log_directory, visible_devices

Action = Callable[["Session"], Iterable[object] | int | None]
ACTIONS: dict[str, Action] = {}
_WAITING = ("queued", "allocating")
_NO_ID = -1  # As an argument, it stands for the default job.
_TAIL_LINES = 10
_FORK_FREE_PERCENT = 90  # The fork's default. tsq has no such setting.


def _action(flag: str) -> Callable[[Action], Action]:
    """Register a function as a flag's action. It returns the lines to print, or an exit status."""

    def register(function: Action) -> Action:
        ACTIONS[flag] = function
        return function

    return register


class Session:
    """One action's view of the queue, and the job that the command line names."""

    def __init__(self, call: Call, spool: Spool) -> None:
        self.call = call
        self.spool = spool
        self.queue = spool.queue
        self.rows = Rows(spool, call.fork)
        named = _NO_ID if call.value is None else number(call.value)
        self.wanted = None if named == _NO_ID else named

    def find(self, default: Callable[[Rows], Row | None]) -> Row | None:
        """Return the job that was named. If none was, `default` picks one."""
        return default(self.rows) if self.wanted is None else self.rows.find(self.wanted)

    def refusal(self, verb: str) -> Refusal:
        which = "last job" if self.wanted is None else f"job {self.wanted}"
        return Refusal(f"The {which} cannot be {verb}.")

    def last(self, verb: str, *states: str) -> Row:
        """Return the named job or the last, which must be in one of `states` if any are given."""
        row = self.find(Rows.tail)
        if row is None or (states and row.state not in states):
            raise self.refusal(verb)
        return row

    def started(self, *, with_log: bool = False) -> Row:
        """Return the named job or the one that runs, and refuse if it has not started."""
        row = self.find(Rows.head)
        if row is None and self.wanted is None:
            raise Refusal("No jobs.")
        if row and row.state == "skipped":
            raise Refusal(f"Job {row.job.id} was skipped due to a dependency.")
        if row is None or not row.has_started:
            raise Refusal(f"Job {row.job.id if row else self.wanted} not finished or not running.")
        if with_log and not row.output:
            raise Refusal(f"Job {row.job.id} was given -n, so it has no log.")
        return row

    def unknown(self) -> list[str]:
        """Report that there is no such job. The fork does so on stdout, and exits with 0."""
        if not self.call.fork:
            raise self.refusal("found")
        return [str(self.refusal("found"))]


@_action("-l")
def _list(session: Session) -> Iterable[str]:
    return formats.table(session.rows, session.call.fork, session.queue.slots())


@_action("-M")
def _serialize(session: Session) -> Iterable[object] | int | None:
    match session.call.value or "default":
        case "default":
            return _list(session)
        case "json":
            return [formats.as_json(session.rows)]
        case "tab":
            return formats.tabs(session.rows)
    raise TsqError("Wrong usage: -M takes default, json or tab.")


def _follow(session: Session, lines: int | None) -> int:
    job = session.started(with_log=True).job
    copy_out(session.queue.tail(job, lines=lines, follow=True))
    return conclude(session.spool, job)


@_action("-t")
def _tail(session: Session) -> int:
    return _follow(session, _TAIL_LINES)


@_action("-c")
def _cat(session: Session) -> int:
    return _follow(session, None)


@_action("-o")
def _output(session: Session) -> None:
    copy_out([os.fsencode(session.started(with_log=True).output or "") + b"\n"])


def _pid(session: Session, row: Row) -> int | None:
    """Return a job's pid, waiting if need be: it counts as running just before it has one."""
    job = row.job
    while job.pid is None and job.state == "running":
        time.sleep(0.01)
        job = session.queue.job(job)
    return job.pid


@_action("-p")
def _print_pid(session: Session) -> list[object]:
    row = session.started()
    if (pid := _pid(session, row)) is None:
        raise Refusal(f"Job {row.job.id} could not be started, so it has no pid.")
    return [pid]


@_action("-i")
def _info(session: Session) -> Iterable[str]:
    row = session.find(Rows.head)
    return formats.info(row) if row else session.unknown()


@_action("-s")
def _state(session: Session) -> list[str]:
    return [session.last("stated").state]


@_action("-w")
def _wait(session: Session) -> int:
    row = session.last("waited")
    return conclude(session.spool, row.job, explain=False)


def _terminate(session: Session, row: Row) -> None:
    """Send one SIGTERM and no more, as ts does."""
    pid = _pid(session, row)
    if not pid or session.queue.job(row.job).state != "running":
        return  # A finished job's pid may be someone else's by now.
    try:
        if os.getpgid(pid) == pid:
            os.killpg(pid, signal.SIGTERM)
        else:
            os.kill(pid, signal.SIGTERM)
    except ProcessLookupError:
        pass


@_action("-k")
def _kill(session: Session) -> None:
    _terminate(session, session.started())


@_action("-T")
def _kill_all(session: Session) -> None:
    for row in session.rows:
        if row.state == "running":
            _terminate(session, row)


@_action("-r")
def _remove(session: Session) -> None:
    row = session.last("removed", *_WAITING, "finished", "skipped")
    session.queue.kill(row.job)
    with session.spool.changing() as state:
        state["removed"].append(row.job.id)


@_action("-C")
def _clear(session: Session) -> None:
    with session.spool.changing() as state:
        state["cleared_at"] = time.time()


@_action("-u")
def _urgent(session: Session) -> None:
    session.queue.urgent(session.last("urged", *_WAITING).job)


@_action("-U")
def _swap(session: Session) -> None:
    first, dash, second = (session.call.value or "").partition("-")
    ids = [number(first), number(second)]
    if not dash or ids[0] == ids[1]:
        raise TsqError("Wrong <id-id> for -U.")
    waiting = {row.job.id for row in session.rows if row.state in _WAITING}
    if not waiting.issuperset(ids):
        raise Refusal(f"The jobs {ids[0]} and {ids[1]} cannot be swapped.")
    ask(session.queue.home, verbs.SWAP({"ids": ids}))


@_action("-S")
def _slots(session: Session) -> list[int]:
    if session.call.value is None:
        return [session.queue.slots()]
    if number(session.call.value) < 1:
        raise TsqError("You should set at minimum 1 slot.")
    session.queue.slots(number(session.call.value))
    return []


@_action("-K")
def _retire(session: Session) -> None:
    session.spool.retire()


@_action("--home")
def _home(session: Session) -> None:
    copy_out([os.fsencode(session.queue.home.path) + b"\n"])


@_action("-R")
def _count_running(session: Session) -> list[int]:
    return [sum(row.state == "running" for row in session.rows)]


@_action("-q")
def _last_id(session: Session) -> list[int]:
    return session.queue.ids(limit=1) or [_NO_ID]


@_action("-a")
def _label(session: Session) -> list[str]:
    if (row := session.find(Rows.tail)) is None:
        return session.unknown()
    return [] if row.label is None else [inert(row.label)]


@_action("-F")
def _full_command(session: Session) -> list[str]:
    row = session.find(Rows.tail)
    return [inert(row.command)] if row else session.unknown()


@_action("-g")
def _gpu_jobs(session: Session) -> list[str]:
    jobs = [row.job for row in session.rows if row.state == "running" and row.job.gpus]
    return ["ID   GPU-IDs", *(f"{job.id:<4} {' '.join(map(str, job.gpus))}" for job in jobs)]


@_action("--getenv")
def _getenv(session: Session) -> list[str]:
    return [inert(session.spool.state["env"].get(session.call.value, ""))]


@_action("--setenv")
@_action("--unsetenv")
def _setenv(session: Session) -> None:
    name, equals, value = (session.call.value or "").partition("=")
    if bool(equals) != (session.call.action == "--setenv"):
        raise TsqError("Wrong usage: --setenv takes NAME=VALUE, and --unsetenv takes NAME.")
    with session.spool.changing() as state:
        state["env"].pop(name, None)
        if equals:
            state["env"][name] = value
        cards = visible_devices(session.spool)  # If this refuses, the change is not saved.
    waiting = [
        row.job for row in session.rows if row.state == "allocating" and not row.tags.get("pinned")
    ]
    if name == "TS_VISIBLE_DEVICES" and waiting:
        every = [gpu.number for gpu in session.queue.gpus() if gpu.number]
        session.queue.edit(waiting, gpu_ids=cards or every)


@_action("--get_logdir")
def _get_logdir(session: Session) -> list[str]:
    return [inert(log_directory(session.spool))]


@_action("--set_logdir")
def _set_logdir(session: Session) -> None:
    with session.spool.changing() as state:
        state["logdir"] = os.path.abspath(session.call.value or ".")


@_action("--get_gpu_free_perc")
def _get_free_percent(session: Session) -> list[int]:
    return [_FORK_FREE_PERCENT]


@_action("--set_gpu_free_perc")
def _set_free_percent(session: Session) -> None:
    warn("--set_gpu_free_perc has no effect; see busy_memory and busy_unexplained in man 5 tsq")


def perform(call: Call, spool: Spool) -> int:
    """Run the action that a command line asks for, and return the exit status."""
    result = ACTIONS[call.action](Session(call, spool))
    if isinstance(result, int):
        return result
    print_lines(result or ())
    return 0
