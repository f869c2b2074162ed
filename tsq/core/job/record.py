"""What tsq knows about a job.

These are named tuples because `dataclasses` would double the time of `tsq tail`. They are stored
as JSON objects, so a field may be added, but its name and default are part of the stored format.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, NotRequired, TypedDict

from tsq.core.backends import TRAITS, BackendName, Traits
from tsq.core.job.calls import function_of
from tsq.core.job.searches import UNDECIDED, Search
from tsq.core.job.states import PUT_BACK, Blame, Cause, FinalState, State
from tsq.core.text import assignments, quote

DEFAULT_GRACE = 30
# With the default grace, a job that is still writing a save has up to so many seconds.
LONGEST_SAVE = 600
SHELL = ("bash", "-o", "pipefail", "-c")
# In the line of a job from a `--from` file, these surround the set-up that comes before its own.
SETUP_BEGINS, SETUP_ENDS = "{ ", "; }; "


def is_shell_line(argv: Sequence[str]) -> bool:
    return tuple(argv[:-1]) == SHELL


def command_line(argv: Sequence[str], quote: Callable[[str], str] = quote) -> str:
    if is_shell_line(argv) and argv[-1].isprintable():
        return argv[-1]
    return " ".join(map(quote, argv))


def brief_line(argv: Sequence[str], quote: Callable[[str], str] = quote) -> str:
    """Like `command_line`, but without a job file's set-up, which would hide the job's own line."""
    if is_shell_line(argv) and argv[-1].startswith(SETUP_BEGINS) and SETUP_ENDS in argv[-1]:
        argv = [*SHELL, "… " + argv[-1].partition(SETUP_ENDS)[2]]
    return command_line(argv, quote)


class Context(NamedTuple):
    """What a job inherits from its submitter."""

    env: Mapping[str, str]
    umask: int
    rlimits: Mapping[str, Sequence[int]]


class Snapshot(TypedDict):
    """A copy of a git work tree."""

    name: str
    root: str  # The original.
    path: str
    commit: str | None
    dirty: bool
    digest: NotRequired[str]  # Of the code and the settings in it.


class Forms(TypedDict, total=False):
    """The parameters whose text alone does not say what they are."""

    chunks: list[str]  # Each is several arguments, quoted as for a shell.
    strings: list[str]  # For W&B, each `KEY=VALUE` here is text that only looks like a number,
    nested: list[str]  # and these are dicts, whose entries are the parameters `NAME.KEY`.


class Template(TypedDict, total=False):
    """The parts of a task that held a `{K}`, as they were typed."""

    argv: Sequence[str]
    cwd: str
    env: dict[str, str]
    name: str
    parent: int  # The job that `--after-each` made it for.
    forms: Forms


class Task(NamedTuple):
    """What was asked for. Most fields are the options of `add`; zero switches a limit off."""

    argv: Sequence[str]
    cwd: str
    context: str
    env: Mapping[str, str | None] = {}  # None removes the variable.
    params: Mapping[str, str] = {}
    gpus: int = 0
    vram: int = 0  # With `vram_auto`, what its last attempt had, and the least for its next.
    vram_auto: bool = False
    ram: int = 0
    gpu_type: str = ""
    gpu_ids: Sequence[str] | None = None
    slots: int | None = None
    group: str = ""
    stagger: float = 0
    preemptible: bool = False
    max_parallel: int = 0
    max_failures: int = 0
    ready: str = ""
    server: int | None = None  # The job that `--needs` named.
    retries: int = 0
    timeout: float = 0
    stall: float = 0
    gpu_idle: float = 0
    fail_on: str = ""
    fail_fast: bool = False
    stop_signal: int = 15
    grace: float = DEFAULT_GRACE
    has_own_grace: bool = False  # It was given, even if it equals the default.
    max_log: int = 0
    tty: bool = False
    track: bool = True
    maximize: str = ""
    minimize: str = ""
    stop_early: bool = False
    search: Search | None = None
    on_finish: str = ""
    notify: bool | None = None  # With None, only trouble is announced.
    backend: BackendName = "local"
    sbatch: Sequence[str] | None = None
    snapshot: Snapshot | None = None
    template: Template | None = None
    is_from_a_file: bool = False  # It is a line of a `--from` file.
    has_placeholders: bool = False  # Else a `{tsq.id}` is text, as it is for task-spooler.
    waiter: str | None = None  # The lock that `tsq run` holds while it waits.
    holder: int = 0  # For a lease: the pid that uses its cards, and is no part of the job.
    split_stderr: bool = False
    tags: Mapping[str, Any] = {}  # For front ends; tsq only stores them.

    @property
    def traits(self) -> Traits:
        return TRAITS[self.backend]

    @property
    def slots_taken(self) -> int:
        if self.slots is not None:
            return self.slots
        return 0 if self.gpus and not self.group else 1

    @property
    def longest_grace(self) -> float:
        """How long it may take to save when it is stopped. A grace that was given is exact."""
        is_default = self.grace == DEFAULT_GRACE and not self.has_own_grace
        return LONGEST_SAVE if is_default else self.grace

    @property
    def command(self) -> str:
        return command_line(self.argv)

    @property
    def brief_command(self) -> str:
        """The command as a table shows it. That of a call is the function with its arguments."""
        if function := function_of(self.argv):
            return f"{function}({assignments(self.params)})"
        return brief_line(self.argv)

    @property
    def is_undecided(self) -> bool:
        """Whether its search has yet to choose its parameters."""
        return "space" in (self.search or ()) and UNDECIDED in self.params.values()

    @property
    def is_muted(self) -> bool:
        """Whether `--no-notify` was given, so that no message says anything of the job."""
        return self.notify is False


# Stands in for a task that the index has garbled.
UNREADABLE = Task((), "/", "")
SUBMITTING = "being submitted to Slurm"
DAMAGED_RECORD = "its record in the index is damaged"
ADD_IT_ANEW = f"{DAMAGED_RECORD}; remove it, and add it anew"


class Launch(NamedTuple):
    """What an attempt was given."""

    at: float
    boot: str
    token: str
    gpus: Sequence[int] = ()
    gpu_uuids: Sequence[str] = ()
    visible_devices: str | None = ""  # None leaves it alone, since HIP reads it too.
    slurm_id: str | None = None
    whole: Sequence[str] = ()  # The cards that it took whole, although it would have shared.
    task: Task | None = None  # What it ran, once an edit has changed what the next will.
    energy: int | None = None  # Its cards' counters as it started, in mJ, if it has them whole.
    serves_on: int | None = None  # A server's port, once it is ready.
    server_port: int | None = None  # That of the server which it needs.
    # For a job with a snapshot that waits for others, whose outputs it must see: their snapshots.
    parents_snapshots: Sequence[str] | None = None
    instance: int | None = None  # The number of its MIG instance, on its one card.

    @property
    def card_numbers(self) -> str:
        """Its cards as people see them, such as "0,1", or "0:1" for a MIG instance."""
        return ",".join(map(str, self.gpus)) + (
            "" if self.instance is None else f":{self.instance}"
        )

    def shared_cards(self, task: Task) -> list[str]:
        """Return the cards of which it has only a part."""
        return [uuid for uuid in self.gpu_uuids if task.vram and uuid not in self.whole]


def cards_held(task: Task, launch: Launch, memory: Mapping[str, int | None]) -> float:
    """Return how many cards an attempt holds, counting a shared one by the part asked for.

    `memory` has each card's size, by its UUID.
    """

    def share(uuid: str) -> float:
        total = memory.get(uuid) if task.vram and uuid not in launch.whole else None
        return min(1, task.vram / total) if total else 1

    return sum(map(share, launch.gpu_uuids)) if task.traits.uses_this_machine else task.gpus


class Stop(NamedTuple):
    """A wish that a running job end."""

    reason: str
    cause: Cause | None = None
    grace: float | None = None
    is_done: bool = False  # A server has served all that needed it.
    hold: bool = False  # Once it is back in the queue.

    @property
    def then(self) -> Literal["cancel", "fail", "succeed", "requeue"]:
        """What follows the stop. Only a job that fails can be retried by itself."""
        if self.cause in PUT_BACK:
            return "requeue"
        if self.cause and self.cause != "stopped_early":
            return "fail"
        return "succeed" if self.is_done else "cancel"

    @property
    def state(self) -> FinalState:
        """The state in which the stopped attempt ends."""
        if self.then == "fail":
            return "failed"
        return "succeeded" if self.is_done else "cancelled"


class Outcome(NamedTuple):
    """How a job or an attempt ended."""

    state: FinalState
    ended_at: float
    cause: Cause | None = None
    reason: str | None = None
    exit_code: int | None = None
    signal: int | None = None
    started_at: float | None = None
    host: str | None = None
    pid: int | None = None
    runner_pid: int | None = None
    usage: Mapping[str, float | None] = {}
    leftovers: Sequence[str] = ()
    blame: Blame | None = None
    interrupted: bool = False  # The runner itself was told to end.
    elapsed: float | None = None  # By a clock that nobody sets.
    cut_short: str | None = None  # What its grace was too short for, in words for its reason.
    is_save_cut_short: bool = False
    crowded_out: bool = False  # It ran out of GPU memory while a neighbour was over its share.

    @property
    def is_as_wanted(self) -> bool:
        """Whether it counts as no failure. A search is meant to stop some of its runs."""
        return self.state == "succeeded" or self.cause == "stopped_early"

    @property
    def seconds(self) -> float | None:
        if self.elapsed is None and self.started_at is not None:
            return max(0, self.ended_at - self.started_at)
        return self.elapsed


class GpuUse(NamedTuple):
    """What the readings of its cards have shown of a running attempt so far."""

    peak_vram: int | None = None
    utilization_sum: float = 0
    samples: int = 0
    energy: float | None = None  # In joules.
    peaked_at: float | None = None  # When `peak_vram` last grew by much.
    idle_since: float | None = None  # Since when all its cards have been idle.

    @property
    def figures(self) -> dict[str, float | None]:
        mean = round(self.utilization_sum / self.samples, 1) if self.samples else None
        return {"peak_vram": self.peak_vram, "mean_gpu_util": mean, "energy": self.energy}


class Pending(NamedTuple):
    """The phase of a job that is queued or held."""

    since: float
    held: bool = False
    not_before: float | None = None
    note: str | None = None


class Running(NamedTuple):
    launch: Launch
    stop: Stop | None = None
    gpu_use: GpuUse | None = None
    note: str | None = None


class Ended(NamedTuple):
    outcome: Outcome
    launch: Launch | None = None  # None if it ended while it waited.


class Record(NamedTuple):
    """A job's row in the index. Only `step` makes one from another."""

    id: int
    batch: int  # The first id of the `add` that made it.
    name: str | None
    sweep: str | None
    priority: int
    position: int  # Orders the jobs of one priority.
    created_at: float
    attempt: int
    retried: int  # Automatic retries since a person last queued it.
    task: Task  # What its next attempt will run.
    phase: Pending | Running | Ended

    @property
    def state(self) -> State:
        if isinstance(self.phase, Pending):
            return "held" if self.phase.held else "queued"
        return "running" if isinstance(self.phase, Running) else self.phase.outcome.state

    @property
    def launch(self) -> Launch | None:
        return None if isinstance(self.phase, Pending) else self.phase.launch

    @property
    def outcome(self) -> Outcome | None:
        return self.phase.outcome if isinstance(self.phase, Ended) else None

    @property
    def stop(self) -> Stop | None:
        return self.phase.stop if isinstance(self.phase, Running) else None

    @property
    def note(self) -> str | None:
        return None if isinstance(self.phase, Ended) else self.phase.note

    @property
    def serves_on(self) -> int | None:
        """A server's port, while jobs that need it may start."""
        phase = self.phase
        return phase.launch.serves_on if isinstance(phase, Running) and not phase.stop else None

    @property
    def public_name(self) -> str | None:
        """The name that other users see. That of a call lacks the arguments that tsq put in it."""
        function = function_of(self.task.argv)
        is_made_up = function and self.name and self.name.startswith(f"{function}(")
        return function if is_made_up else self.name

    @property
    def shown_task(self) -> Task:
        """What it runs or ran; or, while it waits, what it will run."""
        if self.launch and self.launch.task:
            return self.launch.task
        return self.task
