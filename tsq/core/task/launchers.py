"""Refuses the commands that would not keep to the cards that their job is given.

One that only starts more ranks than it has cards may be meant so, and gets a warning.
"""

import posixpath
import re
from collections.abc import Callable, Iterator, Sequence

from tsq.core.errors import UsageError
from tsq.core.shell.commands import simple_commands
from tsq.core.text import count

# A command without any of these is not parsed at all, which keeps a large sweep quick to add.
_WORTH_A_LOOK = re.compile(r"deepspeed|docker|podman|torchrun|torch\.distributed|accelerate")
# A refusal quotes no more than this of what was typed.
_LONGEST_VALUE = 40
_IGNORES = "ignores the cards that the job is given"
_ITS_OWN_CARDS = re.compile(r"\{tsq\.gpus\}|\$\{?CUDA_VISIBLE_DEVICES")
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
        raise UsageError(f"accelerate --gpu_ids {_IGNORES}; leave it out, and use -G")
    if flag == "--num-processes":
        return _too_many("accelerate", "--num_processes", value, gpus)
    return None


def _deepspeed(flag: str, value: str, gpus: int) -> str | None:
    if flag == "--num-nodes" and value in ("1", "-1"):
        return None
    if flag in _DEEPSPEED_FLAGS:
        raise UsageError(f"deepspeed {_DEEPSPEED_FLAGS[flag]} {_IGNORES}; leave it out, and use -G")
    return None


def _container(flag: str, value: str, gpus: int) -> str | None:
    if "$" in value:  # It may well pass on the job's own cards.
        return None
    shown = value[:_LONGEST_VALUE]
    if flag == "--gpus":
        advice = """use -G, and --gpus '"device={tsq.gpus}"'"""
        raise UsageError(f"a container's --gpus {shown} {_IGNORES}; {advice}")
    if value.startswith("NVIDIA_VISIBLE_DEVICES=") and not value.endswith(("=none", "=void")):
        raise UsageError(f"a container's {shown} {_IGNORES}; use -G, and ={{tsq.gpus}}")
    if flag == "--device" and value.startswith("nvidia.com/gpu="):
        advice = "use -G 1, and --device nvidia.com/gpu={tsq.gpus}"
        raise UsageError(f"a container's --device {shown} {_IGNORES}; {advice}")
    return None


# By launcher. A rule takes one flag, its value and the job's number of cards.
# It may return a warning, or refuse.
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


def _warnings_for(words: Sequence[str], gpus: int) -> Iterator[str]:
    """Check one simple command, whose launcher may follow `env` or such."""
    for place, word in enumerate(words):
        if rule := _RULES.get(posixpath.basename(word)):
            for flag, value in _options(words[place + 1 :], stop_at_script=rule is not _container):
                if _ITS_OWN_CARDS.search(value):
                    if rule is _container:  # Any later --gpus is that of the program inside.
                        return
                elif warning := rule(flag, value, gpus):
                    yield warning
            return
        if word.endswith(".py"):  # The rest are the script's own arguments.
            return


def check(argv: Sequence[str], gpus: int) -> list[str]:
    """Refuse a command that would leave its cards, or return any warnings."""
    if not any(map(_WORTH_A_LOOK.search, argv)):
        return []
    return [warning for words in simple_commands(argv) for warning in _warnings_for(words, gpus)]
