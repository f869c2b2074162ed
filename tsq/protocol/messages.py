"""The arguments and the answers of the verbs in `verbs.py`.

They are TypedDicts, so that `tsq add` can be checked against them without importing them.
"""

from typing import Any, Literal, NotRequired, TypedDict

from tsq.core.gpu.cards import CardState
from tsq.core.job.record import Forms, Snapshot
from tsq.core.job.searches import Search
from tsq.core.job.states import State

Spans = list[list[int]]  # Ids, as `core.text.to_spans` gives them.


class Nothing(TypedDict):
    pass


class Selection(TypedDict, total=False):
    """The jobs that meet all of these conditions."""

    words: list[str]  # Ids, ranges, names and patterns, as typed. Each must match something.
    own_only: bool  # A name leaves out the jobs that `--once` reused under it.
    ids: list[int]  # Those that are gone are left out.
    states: list[State]
    ended_before: float


# Adding


class Submitter(TypedDict):
    """What the jobs inherit from the process that adds them."""

    env: dict[str, str]
    umask: int
    rlimits: dict[str, list[int]]


class SettingsFile(TypedDict):
    """The submitter's settings. The daemon parses them, which spares `tsq add` a TOML parser."""

    path: str
    text: str


class Missing(TypedDict):
    """A program or a directory that the job needs, and that the client could not find."""

    complaint: str
    # An earlier job may well be about to make a directory or a file, but not a name on the PATH.
    what: Literal["directory", "file", "name"]


class Member(TypedDict, total=False):
    """One job of an add that lists its jobs, where `--param` could give only every combination."""

    params: dict[str, str]  # The command need not use them.
    words: list[str]  # They follow the command.
    name: str | None  # In place of the sweep's.


class FrontEnd(TypedDict, total=False):
    """The fields of a task that are no option of `add`. `Task` explains them."""

    waiter: str
    holder: int
    env: dict[str, str | None]
    split_stderr: bool
    tags: dict[str, Any]
    search: Search


class FileLines(TypedDict):
    """How the commands of an add stand in its job file."""

    numbers: list[int]  # Of each one's line.
    waits: list[int]  # From each of these commands on, the jobs wait for those before.
    is_strict: bool  # They are skipped if one of those fails.


class Add(TypedDict):
    # A default of the settings counts only if its option applies to this.
    use: Literal["add", "run", "edit", "clone", "sweep", "call", "lease"]
    commands: list[list[str]]
    options: dict[str, Any]
    submitter: Submitter
    settings: NotRequired[SettingsFile]  # Without it, no defaults apply.
    lines: NotRequired[FileLines]
    members: NotRequired[list[Member]]
    forms: NotRequired[Forms]  # Of the members' parameters.
    as_sweep: NotRequired[bool]  # The members are a sweep, even if there is only one.
    like: NotRequired[int]  # It is a clone of this job, with its options and parameters.
    kin: NotRequired[int]  # Under a name that this job has, the new jobs join it.
    snapshot: NotRequired[Snapshot]
    missing: NotRequired[Missing]
    front_end: NotRequired[FrontEnd]
    verbatim: NotRequired[bool]  # As task-spooler does, check nothing and fill in nothing.
    dry_run: NotRequired[bool]


class Added(TypedDict):
    first: int
    count: int  # Of new jobs.
    ids: NotRequired[list[int]]  # With --once: one for each job asked for, whether new or not.
    notes: list[str]
    snapshot: str | None  # The one that the new jobs use.


# Changing jobs


class Change(TypedDict):
    selection: Selection
    dry_run: NotRequired[bool]  # The change is made, answered, and then undone.


class Changed(TypedDict):
    ids: Spans


class Edit(TypedDict):
    dry_run: NotRequired[bool]
    ids: list[int]
    options: dict[str, Any]
    argv: list[str]  # Empty to keep the command.
    snapshot: Snapshot | None


class Edited(Changed):
    snapshot: str | None  # The one that the jobs were given.
    unused_snapshots: list[str]


class Kill(Change):
    grace: float | None


class Requeue(Kill):
    hold: bool


class Retry(Change):
    force: bool
    with_dependents: bool


class Remove(Change):
    after_hooks: bool  # Wait until the jobs' hooks have run, since they may need the logs.


class Leftovers(TypedDict):
    """Files that no job owns any longer. They may be large, so the client deletes them."""

    directories: Spans
    snapshots: list[str]


class Removed(Leftovers):
    ids: Spans


# Searches


class Chosen(TypedDict):
    job: int
    params: dict[str, str]


class EarlyStop(TypedDict):
    job: int
    attempt: int | None  # The one that was judged. With None, it is stopped only if it still waits.
    reason: str


class Steer(TypedDict):
    choices: list[Chosen]
    stops: list[EarlyStop]


# The queue


class Configure(TypedDict, total=False):
    slots: int
    paused: bool
    count_from_zero: bool  # Give the first job the id 0, as task-spooler does.
    retire: bool  # Exit once there is no work left.


class ConfigureGroup(TypedDict):
    group: str
    slots: NotRequired[int]
    paused: NotRequired[bool]


class Claim(TypedDict):
    """`tsq run` asks to be the runner of its job, and gets the answer when the job may start."""

    job: int


class Claimed(TypedDict, total=False):
    attempt: int  # Its descriptors come with it. It is absent if the job ended without running.


# The cards


class Gpus(TypedDict):
    routine: bool  # Such a look, as `top` takes every second, respects the probe's back-off.


class Outsider(TypedDict):
    """A process that computes on a card, and belongs to no job."""

    user: str | None  # These two are None if it is in another container.
    uid: int | None
    pid: int
    program: str | None
    memory: int | None


class GpuFields(TypedDict):
    index: int | None
    instance: int | None
    uuid: str | None
    name: str | None
    state: CardState
    reason: str | None
    memory_total: int | None
    memory_used: int | None
    utilization: int | None
    jobs: list[int]
    since: str | None
    mend: str | None
    outside: list[Outsider]


class GpuReport(TypedDict):
    gpus: list[GpuFields]
    trouble: str | None
    no_driver: bool
    lease_directory: str


class SwitchGpus(TypedDict):
    gpus: list[str]
    enabled: bool
