"""The types of what `Queue` takes. A test keeps `Options` in step with the table of options."""

import datetime
import numbers
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict

from tsq.api.records import Job
from tsq.client.selection import selectors
from tsq.core.options import JOB_OPTIONS

Path = str | os.PathLike[str]
Command = str | Sequence[Path | float]
Grid = Mapping[str, Iterable[object]] | Sequence[str]
Duration = float | str
Size = int | str
Selector = int | str | Job
Selection = Selector | Iterable[Selector]


class Options(TypedDict, total=False):
    gpus: int
    vram: Size
    gpu_type: str
    ram: Size
    gpu_ids: str | Sequence[int | str]
    slots: int
    group: str
    preemptible: bool
    name: str
    priority: int
    hold: bool
    at: str | float | datetime.datetime
    shell: bool
    cwd: Path
    env: Mapping[str, str] | Sequence[str]
    snapshot: bool
    after: Selection
    after_any: Selection
    after_each: Selection
    ready: str
    needs: Selector
    max_parallel: int
    max_failures: int
    once: bool
    retries: int
    timeout: Duration
    stall: Duration
    gpu_idle: Duration
    fail_on: str
    fail_fast: bool
    stop_signal: int | str
    grace: Duration
    max_log: Size
    tty: bool
    on_finish: str
    notify: bool
    backend: Literal["local", "slurm"]
    sbatch: str | Sequence[str]


def words(command: Command) -> Any:
    """With numbers as text. Whatever else is no word is left for `prepare` to refuse."""
    if not isinstance(command, list | tuple):
        return command
    is_number = (isinstance(each, numbers.Real) and not isinstance(each, bool) for each in command)
    return [str(each) if flag else each for each, flag in zip(command, is_number, strict=True)]


def plain(options: Mapping[str, object]) -> dict[str, object]:
    """With jobs turned into ids, and any mapping into a dict."""
    plain: dict[str, object] = {}
    for key, value in options.items():
        if key in JOB_OPTIONS and isinstance(value, Selector | Iterable):
            value = selectors(value)
        plain[key] = dict(value) if isinstance(value, Mapping) else value
    return plain
