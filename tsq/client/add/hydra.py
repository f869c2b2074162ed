"""Warns of a sweep whose Hydra jobs would share an output directory.

By default that is named after the second in which a job starts, and several may start in one.
"""

import contextlib
import itertools
import os
import re
from collections.abc import Iterator, Sequence

from tsq.core.sweep.members import Variant
from tsq.core.task.launchers import simple_commands

_MOST_BYTES = 1 << 18
_JOBS_LOOKED_AT = 100
_ENTRY_POINT = re.compile(rb"(?m)^[ \t]*@hydra\.main\b|^[^#\n]*\bhydra\.main\(")


def _scripts(words: Sequence[str]) -> Iterator[str]:
    for before, word in itertools.pairwise(["", *words]):
        if word.endswith(".py"):
            yield word
        elif before == "-m":
            module = word.replace(".", "/")
            yield from (
                f"{top}{module}{end}" for top in ("", "src/") for end in (".py", "/__main__.py")
            )


def _uses_hydra(path: str) -> bool:
    with contextlib.suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return bool(_ENTRY_POINT.search(file.read(_MOST_BYTES)))
    return False


def _directory(job: Variant) -> tuple[str, str] | None:
    """For a Hydra program: the setting that says where it writes, and the word that sets it."""
    for words in simple_commands(job.argv):
        for script in _scripts(words):
            if _uses_hydra(os.path.join(job.cwd, script)):
                own = words[words.index(script) :] if script in words else set(words) - {"-m"}
                key = "hydra.sweep.dir" if {"-m", "--multirun"} & {*own} else "hydra.run.dir"
                return key, next(
                    (each for each in words if each.lstrip("+").startswith(f"{key}=")), ""
                )
    return None


def warnings(jobs: Iterator[Variant]) -> list[str]:
    first, *others = itertools.islice(jobs, _JOBS_LOOKED_AT)
    if not others or not (found := _directory(first)):
        return []
    key, given = found
    is_its_own = re.search(r"\{tsq\.id\}|TSQ_JOB_ID|\$\{(?!now:)", given)
    places = {
        (each.cwd, _directory(each) or number) for number, each in enumerate((first, *others))
    }
    if is_its_own or len(places) > len(others):
        return []
    return [
        "Hydra jobs that start together will overwrite each other's outputs; "
        f"add {key}=runs/{{tsq.id}}, unless their config gives each a directory"
    ]
