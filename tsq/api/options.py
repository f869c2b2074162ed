"""The options of `tsq add` as Python types, for editors, type checkers and Hydra.

The command checks their values, so an option that is newer than this file works too. A test keeps
these in step with the table in `core/options.py`.
"""

import datetime
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from typing import Literal, Protocol, TypedDict


class HasId(Protocol):
    @property
    def id(self) -> int: ...


Path = str | PathLike[str]
Command = str | Sequence[Path | float]
Texts = str | Sequence[str]
Duration = float | str
Size = int | str
Selector = int | str | HasId
Selection = Selector | Iterable[Selector]


class CallOptions(TypedDict, total=False):
    """Those that a Python function takes too."""

    gpus: int
    name: str
    after: Selection
    timeout: Duration
    retries: int
    snapshot: bool
    notify: bool
    vram: Size
    gpu_type: str
    gpu_ids: str | Sequence[int | str]
    ram: Size
    preemptible: bool
    priority: int
    hold: bool
    at: str | float | datetime.datetime
    stagger: Duration
    slots: int
    group: str
    cwd: Path
    env: Mapping[str, str] | Sequence[str]
    tty: bool
    track: bool
    max_parallel: int
    max_failures: int
    once: bool
    maximize: str
    minimize: str
    stop_early: bool
    after_any: Selection
    ready: str
    needs: Selector
    on_finish: str
    stall: Duration
    gpu_idle: Duration
    fail_on: str
    fail_fast: bool
    stop_signal: int | str
    grace: Duration
    max_log: Size
    backend: Literal["local", "slurm"]
    sbatch: str | Sequence[str]


class Options(CallOptions, total=False):
    """`param`, `params_file` and `from_file` are arguments of `Queue.sweep`."""

    shell: bool
    chunk: int
    samples: int
    search: Literal["random", "tpe"]
    search_seed: int
    after_each: Selection
