"""What a client may ask of the daemon, and what it answers.

These are TypedDicts so that `tsq add` can be checked against them without importing them. A verb
and its arguments never change, since clients and daemons of different releases meet; a new need
gets a new verb. `home.wire` has the framing.
"""

import types
from typing import (
    Any,
    Literal,
    NotRequired,
    TypedDict,
    Union,
    get_args,
    get_origin,
    is_typeddict,
)

from tsq.core.gpu.cards import CardState
from tsq.core.job.record import Snapshot
from tsq.core.job.states import State

Spans = list[list[int]]  # Ids, as `core.text.to_spans` gives them.
Steering = Literal["hold", "release", "urgent"]


class Nothing(TypedDict):
    pass


class Selection(TypedDict, total=False):
    """The jobs that meet all of these."""

    words: list[str]  # As typed. Each must match something.
    ids: list[int]  # Those that are gone are left out.
    states: list[State]
    ended_before: float


class Submitter(TypedDict):
    env: dict[str, str]
    umask: int
    rlimits: dict[str, list[int]]


class FrontEnd(TypedDict, total=False):
    """The fields of a task that are no option of `add`."""

    verbatim: bool  # Check nothing.
    waiter: str
    env: dict[str, str | None]
    split_stderr: bool
    tags: dict[str, Any]
    holder: int  # Only with `AddListed`.


class Add(TypedDict):
    commands: list[list[str]]
    options: dict[str, Any]
    context: Submitter
    settings: list[str]  # The text and the path of the submitter's file.
    snapshot: NotRequired[Snapshot | None]
    missing: NotRequired[str | None]  # What the client could not find.
    may_be_built: NotRequired[bool]
    front_end: NotRequired[FrontEnd | None]
    dry_run: NotRequired[bool]


class AddJobs(Add):
    """An add that the first release would refuse, or carry out wrongly."""

    like: NotRequired[int]  # A clone of this job, with its options, parameters and environment.


class Member(TypedDict, total=False):
    params: dict[str, str]  # The command need not use them.
    words: list[str]  # To follow the command.
    name: str | None  # In place of the sweep's.


class AddListed(AddJobs):
    """One job for each member, where `--param` could give only every combination."""

    members: list[Member]


class Added(TypedDict):
    first: int
    count: int
    notes: list[str]
    ids: NotRequired[list[int]]  # With --once: one for each job asked for, whether new or not.


class Edit(TypedDict):
    ids: list[int]
    options: dict[str, Any]
    argv: NotRequired[list[str] | None]
    snapshot: NotRequired[Snapshot | None]


class Edited(TypedDict):
    snapshots: list[str]  # Those that no job uses any longer.


class Kill(TypedDict):
    selection: Selection
    grace: float | None


class Requeue(Kill):
    hold: bool


class Retry(TypedDict):
    selection: Selection
    force: bool
    with_dependents: bool


class Retried(TypedDict):
    ids: Spans


class Steer(TypedDict):
    selection: Selection
    how: Steering


class Remove(TypedDict):
    selection: Selection
    after_hooks: bool


class Removed(TypedDict):
    ids: Spans
    directories: Spans  # To delete: those, and any that an interrupted client left.
    snapshots: list[str]


class Ids(TypedDict):
    ids: list[int]


class Configure(TypedDict, total=False):
    slots: int | None
    paused: bool | None
    count_from_zero: bool
    retire: bool


class ConfigureGroup(TypedDict):
    group: str
    slots: NotRequired[int]
    paused: NotRequired[bool]


class AwaitTurn(TypedDict):
    job: int


class Turn(TypedDict, total=False):
    attempt: int  # Its descriptors come with it. Absent if the job will not be this client's.


class Gpus(TypedDict, total=False):
    routine: bool  # Such a look, as `top` takes every second, respects the probe's back-off.


class GpuFields(TypedDict):
    index: int | None
    uuid: str | None
    name: str | None
    state: CardState
    reason: str | None
    mend: NotRequired[str | None]
    memory_total: int | None
    memory_used: int | None
    utilization: int | None
    jobs: list[int]
    since: str | None


class GpuReport(TypedDict):
    gpus: list[GpuFields]
    trouble: str | None
    no_driver: bool
    lease_directory: NotRequired[str]


class SwitchGpus(TypedDict):
    gpus: list[str]
    enabled: bool


class Version(TypedDict):
    version: str


# The first release's clients select and check for themselves, and send ids a thousand at a time.


class KillIds(Ids):
    grace: NotRequired[float | None]


class RetryIds(Ids):
    chosen: list[int]  # Those that the user named; the rest depend on them.
    force: bool


class SteeredIds(TypedDict):
    waiting: int


class RemovedIds(TypedDict):
    removed: list[int]
    snapshots: list[str]


def conforms(value: Any, hint: Any) -> bool:
    """Whether a value from JSON has this type."""
    origin, parts = get_origin(hint), get_args(hint)
    if hint is int:
        return type(value) is int and abs(value) < 1 << 63
    if hint is float:
        return type(value) in (int, float)
    if origin in (types.UnionType, Union, NotRequired):
        return any(conforms(value, each) for each in parts)
    if origin is Literal:
        return value in parts
    if hint == list[int]:  # A hundred thousand ids should not take a call each.
        is_whole = type(value) is list and {*map(type, value)} <= {int}
        return is_whole and max(map(abs, value), default=0) < 1 << 63
    if origin is list:
        return type(value) is list and all(conforms(each, parts[0]) for each in value)
    if origin is dict:
        return type(value) is dict and all(conforms(each, parts[1]) for each in value.values())
    if is_typeddict(hint):
        fields = hint.__annotations__
        return (
            type(value) is dict
            and hint.__required_keys__ <= value.keys() <= fields.keys()
            and all(conforms(each, fields[key]) for key, each in value.items())
        )
    return hint is Any or isinstance(value, hint)
