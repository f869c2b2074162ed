"""Warns of commands that would not keep to the cards that their job is given.

For example, `tsq add -G 2 torchrun --nproc-per-node 8 train.py` starts eight ranks on two cards.
"""

import posixpath
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence

from tsq.core.job.stopping import SHELLS
from tsq.core.text import count

# A command without any of these is not parsed at all, which keeps a large sweep quick to add.
_WORTH_A_LOOK = re.compile(
    r"deepspeed|docker|podman|torchrun|torch\.distributed|accelerate|CUDA_VISIBLE_DEVICES="
)
_LONGEST_LINE = 4096  # No more of a shell line is read.
_SHELL_OPERATORS = "();|&\n"
# A warning quotes no more than this of what was typed.
_LONGEST_VALUE = 40
_LONGEST_ASSIGNMENT = 60
_IGNORES = "ignores the cards that the job is given"
# The flags with which deepspeed picks cards itself, each with deepspeed's own spelling of it.
_DEEPSPEED_FLAGS = {
    "--num-gpus": "--num_gpus",
    "--num-accelerators": "--num_accelerators",
    "--num-nodes": "--num_nodes",
    "--include": "--include",
    "--exclude": "--exclude",
    "-i": "-i",
    "-e": "-e",
}


def _options(words: Sequence[str], stop_at_script: bool) -> Iterator[tuple[str, str]]:
    """Yield each flag in a launcher's arguments with its value, or with the word that follows.

    `--num_gpus=2` and `--num-gpus 2` both give ("--num-gpus", "2"). With `stop_at_script`, the
    words after a script or module are left out, since its options are not its launcher's.
    """
    for place, word in enumerate(words):
        is_script = word.endswith((".py", ".sh")) and not word.startswith("-")
        if stop_at_script and (is_script or word in ("-m", "--module")):
            return
        if word.startswith("-"):
            flag, equals, value = word.partition("=")
            if not equals and place + 1 < len(words):
                value = words[place + 1]
            yield flag.replace("_", "-"), value


def _too_many(launcher: str, flag: str, value: str, gpus: int) -> str | None:
    """Return a warning if `value` is a number of processes, and more than the job has cards."""
    # Without a GPU, the ranks are meant for the CPU.
    if gpus and re.fullmatch("[0-9]{1,6}", value) and int(value) > gpus:
        return (
            f"{launcher} starts {value} processes and the job gets {count(gpus, 'GPU')}; "
            f"use -G {value}, or {flag} {gpus}"
        )
    return None


def _torchrun(flag: str, value: str, gpus: int) -> str | None:
    # argparse takes any unique prefix.
    if flag.startswith("--np") and "--nproc-per-node".startswith(flag):
        return _too_many("torchrun", "--nproc-per-node", value, gpus)
    return None


def _accelerate(flag: str, value: str, gpus: int) -> str | None:
    if flag == "--gpu-ids" and value != "all":
        return f"accelerate --gpu_ids {_IGNORES}; leave it out, and use -G"
    if flag == "--num-processes":
        return _too_many("accelerate", "--num_processes", value, gpus)
    return None


def _deepspeed(flag: str, value: str, gpus: int) -> str | None:
    if flag == "--num-nodes" and value in ("1", "-1"):
        return None
    if flag in _DEEPSPEED_FLAGS:
        return f"deepspeed {_DEEPSPEED_FLAGS[flag]} {_IGNORES}; leave it out, and use -G"
    return None


def _container(flag: str, value: str, gpus: int) -> str | None:
    if "$" in value:  # It may well pass on the job's own cards.
        return None
    shown = value[:_LONGEST_VALUE]
    if flag == "--gpus":
        advice = """with --shell, use --gpus "\\"device=$CUDA_VISIBLE_DEVICES\\"\""""
        return f"a container's --gpus {shown} {_IGNORES}; {advice}"
    if flag == "--device" and value.startswith("nvidia.com/gpu="):
        advice = "with --shell and -G 1, use --device nvidia.com/gpu=$CUDA_VISIBLE_DEVICES"
        return f"a container's --device {shown} {_IGNORES}; {advice}"
    return None


# By launcher. A rule takes one flag, its value and the job's number of cards, and may warn.
_RULES: dict[str, Callable[[str, str, int], str | None]] = {
    "torchrun": _torchrun,
    "torch.distributed.run": _torchrun,
    "torch.distributed.launch": _torchrun,
    "accelerate": _accelerate,
    "accelerate.commands.launch": _accelerate,
    "deepspeed": _deepspeed,
    "docker": _container,
    "podman": _container,
}


def _runs_a_shell_line(argv: Sequence[str]) -> bool:
    """Return whether the command is like `bash -c LINE` or `sh -ec LINE`."""
    if len(argv) < 2 or posixpath.basename(argv[0]) not in SHELLS:
        return False
    return re.fullmatch(r"-\w*c", argv[-2]) is not None


def simple_commands(argv: Sequence[str]) -> Iterator[Sequence[str]]:
    """Yield the words of each command in a shell line, or `argv` itself if it runs no such line.

    `bash -c "cd x && make"` gives ["cd", "x"] and ["make"]. The last may be empty.
    """
    if not _runs_a_shell_line(argv):
        yield argv
        return
    line = argv[-1][:_LONGEST_LINE].replace("\\\n", "")
    lexer = shlex.shlex(line, posix=True, punctuation_chars=_SHELL_OPERATORS)
    lexer.whitespace = " \t"  # A newline is no mere space: it ends a command.
    lexer.whitespace_split = True
    words: list[str] = []
    try:
        for word in lexer:
            is_operator = not word.strip(_SHELL_OPERATORS)
            if not is_operator:
                words.append(word)
            elif words:
                yield words
                words = []
    except ValueError:
        pass  # bash will say what is wrong with its quotes.
    yield words


def _first_warning(words: Sequence[str], gpus: int) -> str | None:
    """Return the first warning for one simple command, whose launcher may follow `env` or such."""
    for place, word in enumerate(words):
        if re.fullmatch(r"CUDA_VISIBLE_DEVICES=[0-9][0-9,]*", word):
            return f"{word[:_LONGEST_ASSIGNMENT]} {_IGNORES}; leave it out, and use -G or --gpu-ids"
        if rule := _RULES.get(posixpath.basename(word)):
            arguments = words[place + 1 :]
            for flag, value in _options(arguments, stop_at_script=rule is not _container):
                if warning := rule(flag, value, gpus):
                    return warning
            return None
        if word.endswith(".py"):  # The rest are the script's own arguments.
            return None
    return None


def warnings(commands: Iterable[Sequence[str]], gpus: int) -> list[str]:
    """Return a list of the first warning that any of these commands earns, or an empty one."""
    for argv in commands:
        if not any(map(_WORTH_A_LOOK.search, argv)):
            continue
        for words in simple_commands(argv):
            if warning := _first_warning(words, gpus):
                return [warning]
    return []
