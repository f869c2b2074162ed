"""Says which jobs are alike, so that one's memory or length is a guess at another's."""

import itertools
import re
import zlib
from collections.abc import Sequence

from tsq.core.job.calls import function_of
from tsq.core.job.record import Task, brief_line
from tsq.core.text import to_bytes

_SCRIPT_SUFFIXES = (".py", ".sh", ".R", ".jl", ".ipynb")
_RUN_OTHERS = {
    "uv",
    "uvx",
    "conda",
    "mamba",
    "pixi",
    "poetry",
    "pdm",
    "env",
    "nice",
    "time",
    "make",
}
_BETWEEN_COMMANDS = re.compile(r"&&|[;|]")
_SEED = re.compile(r"(?<=seed)[= ]\d+", re.IGNORECASE)


def hash_of(text: str) -> int:
    return zlib.crc32(to_bytes(text))


def _named_in(words: Sequence[str]) -> list[str]:
    """Return the scripts and modules that one command names, or else its program."""
    pairs = itertools.pairwise(["", *words])
    scripts = [word for before, word in pairs if before == "-m" or word.endswith(_SCRIPT_SUFFIXES)]
    plain = [word for word in words if "=" not in word and not word.startswith("-")]
    if scripts or not plain:
        return scripts
    if plain[0].rpartition("/")[2] not in _RUN_OTHERS:
        return plain[:1]
    return list(itertools.takewhile(str.isidentifier, plain[1:])) or plain[:2]


def program_of(task: Task) -> str:
    """Return the function, or the scripts, modules and programs, that the task runs."""
    if function := function_of(task.argv):
        return function
    line = brief_line(task.argv).removeprefix("… ")
    return " ".join(
        name for each in _BETWEEN_COMMANDS.split(line) for name in _named_in(each.split())
    )


def is_swept(task: Task) -> bool:
    """Return whether a sweep made the task. Parameters that merely label it do not count."""
    return task.is_from_a_file or bool(task.params and task.template)


def family_of(task: Task, batch: int) -> str:
    """Return a key for the jobs that `--vram auto` gives one size.

    A command that was added by itself is like no other, since any number in it may be its batch
    size. Only its seed is known to change nothing.
    """
    if task.is_from_a_file:
        return f"sweep {batch} of {hash_of(program_of(task))}"
    if is_swept(task):
        return f"sweep {batch}"
    if function := function_of(task.argv):
        return f"call {hash_of(task.cwd + function)}"
    variables = sorted(f"{name}={value}" for name, value in task.env.items())
    command = " ".join([task.cwd, *variables, task.command])
    return f"command {hash_of(_SEED.sub('', command))}"
