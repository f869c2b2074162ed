"""Says what a line of a job file is for: set-up, a chore on files, or neither."""

import posixpath
import re
from collections.abc import Collection

from tsq.core.shell.commands import DECLARERS, Command
from tsq.core.shell.lines import Line

_SETTERS = {"", "set", "unset", "shopt", "ulimit", "umask", "alias", "trap", "let", *DECLARERS}
_SETTERS |= {"read", "mapfile", "readarray", "exit"}
MOVERS = {"cd", "pushd", "popd"}
SOURCERS = {"source", "."}
# bash would go on after one of these has failed, and so run a job in the wrong place.
_MUST_SUCCEED = {*MOVERS, *SOURCERS, "mkdir", "module", "ml", "deactivate"}
_ACTIVATORS = {"conda", "mamba", "micromamba", "spack", "pyenv"}
_ACTIVATIONS = {"activate", "deactivate", "load", "unload", "shell"}
# These may stand in a set-up line, as in `[ -d logs ] || mkdir logs`, and do not make one.
_NEUTRAL = {"[", "[[", "test", "true", ":", "echo", "printf", "for", "which", "type", "hash"}
_CHORES = {"rm", "rmdir", "cp", "mv", "ln", "touch", "chmod", "tar", "unzip", "gunzip", "rsync"}
_CHORES |= {"wget", "patch"}
_TO_A_NEW_FILE = (">", "1>", "&>", ">|")
TO_A_FILE = (*_TO_A_NEW_FILE, ">>", "1>>", "&>>")


def arguments_of(command: Command) -> list[str]:
    texts = [word.text for word in command.words]
    return texts[texts.index(command.program) + 1 :] if command.program else []


def writes_a_file(command: Command, operators: Collection[str] = TO_A_FILE) -> bool:
    return any(how in operators and not to.startswith("/dev/") for how, to in command.redirections)


def must_succeed(command: Command) -> bool:
    if command.program in _ACTIVATORS:
        return bool(_ACTIVATIONS.intersection(arguments_of(command)[:1]))
    return command.program in _MUST_SUCCEED


def _sets_up(command: Command) -> bool:
    program, arguments = command.program, " ".join(arguments_of(command))
    if program == "eval":  # As in `eval "$(conda shell.bash hook)"`.
        return arguments.lstrip('"').startswith("$(")
    if program in (":", "printf"):  # As in `: ${LR:=0.1}`, or `printf -v NAME`.
        return re.search(r"\$\{\w+:?[=?]|^-v ", arguments) is not None
    is_a_setter = bool(command.words) and program in _SETTERS
    return is_a_setter or program.startswith("((") or must_succeed(command)


def is_neutral(command: Command) -> bool:
    looks_for_a_program = command.program == "command" and arguments_of(command)[:1] == ["-v"]
    is_a_test = command.program in _NEUTRAL or looks_for_a_program
    return is_a_test and not _sets_up(command) and not writes_a_file(command)


def function_defined_by(line: Line) -> str | None:
    texts = [token.text for token in line.tokens]
    if texts[-1] != "}":
        return None
    return texts[1] if texts[0] == "function" else texts[0] if texts[1:3] == ["(", ")"] else None


def only_set_up(commands: list[Command], functions: Collection[str]) -> bool:
    """Return whether these commands set something up, and do no work. So do these `functions`."""
    others = [each for each in commands if not is_neutral(each)]
    return bool(others) and all(_sets_up(each) or each.program in functions for each in others)


def is_a_chore(line: Line) -> bool:
    """Return whether a line only changes files, as `rm -rf out` or `cat > config.yaml` does."""

    def changes_files(command: Command) -> bool:
        program = posixpath.basename(command.program)
        if program == "sed" and any(each.startswith("-i") for each in arguments_of(command)):
            return True
        makes_text = program in ("", ":", "echo", "printf", "cat", "sed", "envsubst")
        return program in _CHORES or (makes_text and writes_a_file(command, _TO_A_NEW_FILE))

    others = [each for each in line.commands if not changes_files(each)]
    is_all_light = all(is_neutral(each) or _sets_up(each) for each in others)
    return is_all_light and len(others) < len(line.commands)
