"""Warns of commands that would not keep to the cards that their job is given."""

import posixpath
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence

from tsq.core.job.stopping import SHELLS
from tsq.core.text import count

_WORTH_A_LOOK = re.compile(
    r"deepspeed|docker|podman|torchrun|torch\.distributed|accelerate|CUDA_VISIBLE_DEVICES="
)
_LONGEST_LINE = 4096
_IGNORES = "ignores the cards that the job is given"


def _options(words: Sequence[str], stop_at_script: bool) -> Iterator[tuple[str, str]]:
    """A script's own options are not its launcher's."""
    for place, word in enumerate(words):
        is_script = word.endswith((".py", ".sh")) and not word.startswith("-")
        if stop_at_script and (is_script or word in ("-m", "--module")):
            return
        if word.startswith("-"):
            flag, equals, value = word.partition("=")
            yield flag.replace("_", "-"), value if equals else "".join(words[place + 1 : place + 2])


def _too_many(launcher: str, flag: str, value: str, gpus: int) -> str | None:
    # Without a GPU, the ranks are meant for the CPU.
    if gpus and re.fullmatch("[0-9]{1,6}", value) and int(value) > gpus:
        return (
            f"{launcher} starts {value} processes and the job gets {count(gpus, 'GPU')}; "
            f"use -G {value}, or {flag} {gpus}"
        )
    return None


def _torchrun(flag: str, value: str, gpus: int) -> str | None:
    # argparse takes any unique prefix.
    is_count = flag.startswith("--np") and "--nproc-per-node".startswith(flag)
    return _too_many("torchrun", "--nproc-per-node", value, gpus) if is_count else None


def _accelerate(flag: str, value: str, gpus: int) -> str | None:
    if flag == "--gpu-ids" and value != "all":
        return f"accelerate --gpu_ids {_IGNORES}; leave it out, and use -G"
    is_count = flag == "--num-processes"
    return _too_many("accelerate", "--num_processes", value, gpus) if is_count else None


def _deepspeed(flag: str, value: str, gpus: int) -> str | None:
    choosers = ("--num-gpus", "--num-accelerators", "--include", "--exclude", "-i", "-e")
    if flag in choosers or (flag == "--num-nodes" and value not in ("1", "-1")):
        typed = flag[:2] + flag[2:].replace("-", "_")
        return f"deepspeed {typed} {_IGNORES}; leave it out, and use -G"
    return None


def _container(flag: str, value: str, gpus: int) -> str | None:
    if "$" in value:
        return None
    if flag == "--gpus":
        mend = """with --shell, use --gpus "\\"device=$CUDA_VISIBLE_DEVICES\\"\""""
        return f"a container's --gpus {value[:40]} {_IGNORES}; {mend}"
    if flag == "--device" and value.startswith("nvidia.com/gpu="):
        mend = "with --shell and -G 1, use --device nvidia.com/gpu=$CUDA_VISIBLE_DEVICES"
        return f"a container's --device {value[:40]} {_IGNORES}; {mend}"
    return None


_RULES: dict[str, Callable[[str, str, int], str | None]] = {
    **dict.fromkeys(("torchrun", "torch.distributed.run", "torch.distributed.launch"), _torchrun),
    **dict.fromkeys(("accelerate", "accelerate.commands.launch"), _accelerate),
    **dict.fromkeys(("docker", "podman"), _container),
    "deepspeed": _deepspeed,
}


def simple_commands(argv: Sequence[str]) -> Iterator[Sequence[str]]:
    """The command, or those of the line that it gives a shell."""
    if posixpath.basename(argv[0]) not in SHELLS or not re.fullmatch(r"-\w*c", argv[-2:][0]):
        yield argv
        return
    lexer = shlex.shlex(argv[-1][:_LONGEST_LINE].replace("\\\n", ""), None, True, "();|&\n")
    lexer.whitespace, lexer.whitespace_split = " \t", True
    words: list[str] = []
    try:
        for word in lexer:
            if word.strip("();|&\n"):
                words.append(word)
            elif words:
                yield words
                words = []
    except ValueError:
        pass  # bash will say what is wrong with its quotes.
    yield words


def _warnings(words: Sequence[str], gpus: int) -> Iterator[str | None]:
    for place, word in enumerate(words):
        if re.fullmatch(r"CUDA_VISIBLE_DEVICES=[0-9][0-9,]*", word):
            yield f"{word[:60]} {_IGNORES}; leave it out, and use -G or --gpu-ids"
        if rule := _RULES.get(posixpath.basename(word)):
            options = _options(words[place + 1 :], stop_at_script=rule is not _container)
            yield from (rule(flag, value, gpus) for flag, value in options)
            return
        if word.endswith(".py"):
            return


def warnings(commands: Iterable[Sequence[str]], gpus: int) -> list[str]:
    """The first that any of these commands earns."""
    for argv in commands:
        if any(map(_WORTH_A_LOOK.search, argv)):
            for words in simple_commands(argv):
                if warning := next(filter(None, _warnings(words, gpus)), None):
                    return [warning]
    return []
