"""Says which jobs are alike, so that one's memory or length is a guess at another's."""

import itertools
import re
import zlib
from collections.abc import Sequence

from tsq.core.job.calls import function_of
from tsq.core.job.record import Task, brief_line, is_shell_line
from tsq.core.text import to_bytes

_SCRIPT_SUFFIXES = (".py", ".sh", ".R", ".jl", ".ipynb")
_RUN_OTHERS = {"uv", "uvx", "conda", "pixi", "poetry", "pdm", "run", "env", "nice", "time", "make"}
_LAUNCHING_MODULES = ("torch.distributed", "accelerate", "deepspeed")
_QUOTED_TEXT = re.compile("'[^']*'|\"[^\"]*\"")
_BETWEEN_COMMANDS = re.compile(r"&&|[;|]")
_SEED = re.compile(r"(?<=seed)[= ]\d+", re.IGNORECASE)


def hash_of(text: str) -> int:
    return zlib.crc32(to_bytes(text))


def _named_in(words: Sequence[str]) -> str:
    """Return the script or the module that one command runs, or else its program."""
    for before, word in itertools.pairwise(["", *words]):
        is_a_module = before == "-m" and not word.startswith(_LAUNCHING_MODULES)
        if is_a_module or word.endswith(_SCRIPT_SUFFIXES):
            return word
    plain = (word for word in words if "=" not in word and not word.startswith("-"))
    return next((word for word in plain if word.rpartition("/")[2] not in _RUN_OTHERS), "")


def program_of(task: Task) -> str:
    """Return the function that the task calls, or what each of its commands runs."""
    if function := function_of(task.argv):
        return function
    if not is_shell_line(task.argv):
        return _named_in(task.argv)
    line = _QUOTED_TEXT.sub(_as_one_word, brief_line(task.argv).removeprefix("… "))
    return " ".join(_named_in(command.split()) for command in _BETWEEN_COMMANDS.split(line))


def _as_one_word(quoted: re.Match[str]) -> str:
    return re.sub(r"\s|[;|&]", "_", quoted[0][1:-1])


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
