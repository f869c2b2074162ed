"""Warns of a sweep whose Hydra jobs would share an output directory.

By default that is named after the second in which a job starts, and several may start in one.
"""

import contextlib
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tsq.core.sweep.members import Variant
from tsq.core.task.launchers import simple_commands

_MOST_BYTES = 256 * 1024  # Of a script that is searched.
_JOBS_LOOKED_AT = 100
_ENTRY_POINT = re.compile(rb"(?m)^[ \t]*@hydra\.main\b|^[^#\n]*\bhydra\.main\(")
# A directory differs between jobs if it names the job's id, or interpolates anything but the time.
_DIFFERS_BY_JOB = r"\{tsq\.id\}|TSQ_JOB_ID|\$\{(?!now:)"


class _OutputSetting(NamedTuple):
    """The setting that says where a Hydra program writes."""

    key: str
    override: str  # The word of the command that sets it, or "" if there is none.


def _scripts(words: Sequence[str]) -> Iterator[str]:
    """Yield the files that a command may run: `train.py`, or where `-m train` may be found."""
    for before, word in itertools.pairwise(["", *words]):
        if word.endswith(".py"):
            yield word
        elif before == "-m":
            module = word.replace(".", "/")
            for directory in ("", "src/"):
                yield f"{directory}{module}.py"
                yield f"{directory}{module}/__main__.py"


def _uses_hydra(path: str) -> bool:
    with contextlib.suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return bool(_ENTRY_POINT.search(file.read(_MOST_BYTES)))
    return False


def _is_multirun(words: Sequence[str], script: str) -> bool:
    if script in words:
        arguments = words[words.index(script) :]
        return "-m" in arguments or "--multirun" in arguments
    return "--multirun" in words  # It is run as a module, so the `-m` is Python's.


def _output_setting(job: Variant) -> _OutputSetting | None:
    """Return what decides where a job writes, or None if it runs no Hydra program."""
    for words in simple_commands(job.argv):
        for script in _scripts(words):
            if _uses_hydra(os.path.join(job.cwd, script)):
                key = "hydra.sweep.dir" if _is_multirun(words, script) else "hydra.run.dir"
                overrides = (word for word in words if word.lstrip("+").startswith(f"{key}="))
                return _OutputSetting(key, next(overrides, ""))
    return None


def _any_share_a_directory(jobs: Sequence[Variant]) -> bool:
    places = []
    for job in jobs:
        if setting := _output_setting(job):
            places.append((job.cwd, setting))
    return len(set(places)) < len(places)


def warnings(jobs: Iterator[Variant]) -> list[str]:
    """Return a warning if these are Hydra jobs, and two of them may write to one directory."""
    sample = list(itertools.islice(jobs, _JOBS_LOOKED_AT))
    if len(sample) < 2:
        return []
    setting = _output_setting(sample[0])
    if setting is None or re.search(_DIFFERS_BY_JOB, setting.override):
        return []
    if not _any_share_a_directory(sample):
        return []
    return [
        "Hydra jobs that start together will overwrite each other's outputs; "
        f"add {setting.key}=runs/{{tsq.id}}, unless their config gives each a directory"
    ]
