"""Declares what each command takes, and reads the usual command lines quickly.

A command is a function, whose defaults declare its options and arguments. `cli/app.py` makes
typer's commands from the same declarations. Importing typer takes ten times as long as starting
Python, so typer is left with help, completion, errors and rare spellings.
"""

from __future__ import annotations

import sys

from tsq.core.options import OPTIONS, Usage

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection
    from typing import Any

    Command = Callable[..., int | None]

# Each is a function of this name, in the module of `commands/` that its first word names.
COMMANDS = (
    *("add", "run", "clone", "sweep", "retry", "list", "top", "tail", "wait", "exec"),
    *("report", "results", "plot", "metrics", "files", "show", "log", "grep"),
    *("kill", "requeue", "signal", "hold", "release", "urgent", "edit", "rm", "clean"),
    *("gpus", "gpus_disable", "gpus_enable", "users", "slots", "groups", "pause", "resume"),
    *("daemon_start", "daemon_stop", "daemon_restart", "daemon_status", "daemon_run"),
    *("service_install", "service_uninstall", "doctor", "api"),
)
ALIASES = {"ls": "list", "status": "list", "logs": "log", "cancel": "kill"}
# The usages of the arguments that take a job's command.
COMMAND = "CMD..."  # tsq's options end at its first word.
# These two keep the `--`, which says where the jobs end.
NEW_COMMAND = "[-- CMD...]"
COMMAND_AFTER_JOBS = "[JOB...] [-- CMD...]"


class _LeftToTyper(Exception):
    """The words are wrong, or are spelt in a way that only typer reads."""


class Parameter(Usage):
    """An option or an argument of a command."""

    least: int | None = None  # The lowest number that it accepts.
    group: str | None = None  # Its heading in `--help`, if it is an option of a job.
    is_hidden = False

    def __init__(self, usage: str, help: str, kind: type = str, default: object = None) -> None:
        super().__init__(usage)
        self.help, self.kind, self.default = help, kind, default


def takes(usage: str, help: str = "", kind: type = str) -> Any:
    """Declare an option or an argument. Its `usage` is written as in a manual: `--since D`."""
    return Parameter(usage, help, kind)


def takes_count(usage: str, help: str, default: int | None = None) -> Any:
    """Declare an option or an argument whose value is a whole number, from 0 up."""
    parameter = Parameter(usage, help, int, default)
    parameter.least = 0
    return parameter


def switch(flags: str, help: str) -> Any:
    """Declare an option that takes no value."""
    return Parameter(flags, help, bool, False)


JSON = switch("--json", "Print JSON.")
DRY_RUN = switch("--dry-run", "Print the commands; add nothing.")
WHAT_IF = switch("--dry-run", "Say which jobs it would change; change nothing.")
_SELECTORS = "Ids, ranges such as 3-9, names, or quoted patterns such as 'eval*'."
JOBS = takes("JOB...", _SELECTORS)
SOME_JOBS = takes("[JOB...]", _SELECTORS)
IN_GROUP = takes("--group NAME", "Only this group.")
STATES = takes("--state STATE...", "Only jobs in this state.")
DEFAULT_JOB = takes("[JOB]", "By default the newest running job, else the newest.")
SINCE = takes("--since D", "Leave out jobs that ended longer ago.")
WHERE = takes("--where EXPR...", "Only jobs with such a parameter or metric: lr=0.1, 'acc>0.9'.")
METRICS = takes("--metric NAME[=REGEX]...", "Show this; or read it by a pattern.")
MEAN_OVER = takes("--mean-over KEY...", "Fold the jobs that differ only in this.")
GRACE = takes("--grace D", "Time before SIGKILL.")


def keeps_dashes(usages: Collection[str]) -> bool:
    return NEW_COMMAND in usages or COMMAND_AFTER_JOBS in usages


def jobs_and_command(job: str, rest: list[str] | None) -> tuple[list[str], list[str]]:
    """Split the arguments of a command that keeps the `--` into its jobs and its new command."""
    words = [job, *(rest or ())]
    if job == "--":  # It stood before the job, whose name may begin with a dash.
        job, *command = words[1:]
        return [job], command[1:] if command[:1] == ["--"] else command
    if "--" not in words:
        return words, []
    dashes = words.index("--")
    return words[:dashes], words[dashes + 1 :]


def function_of(name: str) -> Command:
    """Import and return the function of one of `COMMANDS`."""
    first_word, _, _ = name.partition("_")
    module_name = f"tsq.cli.commands.{first_word}"
    __import__(module_name)  # Unlike importlib, this needs no import of its own.
    function: Command = getattr(sys.modules[module_name], "list_jobs" if name == "list" else name)
    return function


# The next two read a signature from the function's code, as `inspect` is slow to import.
# `co_varnames` holds the named parameters, then any `**` parameter, and then the local variables.


def _named_parameters(function: Command) -> tuple[str, ...]:
    code = function.__code__
    return code.co_varnames[: code.co_argcount]


def _takes_job_options(function: Command) -> bool:
    """Return whether a command's signature ends with `**given`."""
    code = function.__code__
    others = code.co_varnames[code.co_argcount :]
    return bool(others) and others[0] == "given"


def parameters_of(function: Command) -> dict[str, Parameter]:
    """Return a command's options and arguments, by name.

    `**given` in its signature stands for every option of a job. Those that do not apply to the
    command are hidden and not left out, so that the refusal can say why.
    """
    declarations = function.__defaults__ or ()
    parameters = dict(zip(_named_parameters(function), declarations, strict=True))
    if _takes_job_options(function):
        use: Any = function.__name__
        for name, option in OPTIONS.items():
            parameter = Parameter(option.usage, option.help, str if option.metavar else bool)
            parameter.group = option.group
            parameter.is_hidden = not option.applies_to(use)
            parameters[name] = parameter
    return parameters


def call(function: Command, values: dict[str, Any]) -> int:
    """Run a command and return its exit status. Of a job's options it gets only those given."""
    named = _named_parameters(function)
    arguments = {}
    for name, value in values.items():
        is_given = value is not None and value != []
        if is_given:
            arguments[name] = value
        elif name in named:
            arguments[name] = None
    return function(**arguments) or 0


def _store(values: dict[str, Any], name: str, parameter: Parameter, word: str) -> None:
    """Convert a word and make it the parameter's value, or one more value if it repeats."""
    if parameter.kind is int and not (word.isascii() and word.isdigit()):
        raise _LeftToTyper
    try:
        value = parameter.kind(word)
    except ValueError:
        raise _LeftToTyper from None
    if parameter.repeats:
        earlier = values[name] or ()
        values[name] = [*earlier, value]
    else:
        values[name] = value


def _split_option(word: str) -> tuple[str, str | None]:
    """Split `--gpus=2` or `-G2` into the flag and its value, which is None if none is attached."""
    if word.startswith("--"):
        flag, equals, value = word.partition("=")
        return flag, value if equals else None
    return word[:2], word[2:] or None


def _read_options(
    parameters: dict[str, Parameter], words: list[str], values: dict[str, Any]
) -> list[str]:
    """Put the options among these words into `values`, and return the words that are arguments."""
    name_by_flag = {flag: name for name, each in parameters.items() for flag in each.flags}
    usages = [each.usage for each in parameters.values()]
    arguments: list[str] = []
    unread = iter(words)
    for word in unread:
        if word == "--":
            after = list(unread)
            if after and keeps_dashes(usages):
                arguments.append("--")
            return arguments + after
        if not word.startswith("-") or word == "-":
            arguments.append(word)
            if COMMAND in usages:
                return arguments + list(unread)
            continue
        flag, value = _split_option(word)
        if flag not in name_by_flag:
            raise _LeftToTyper
        name = name_by_flag[flag]
        parameter = parameters[name]
        if parameter.kind is bool:
            if value is not None:  # Perhaps several switches in one word, as in -il.
                raise _LeftToTyper
            values[name] = flag != parameter.negation
            continue
        if value is None:
            value = next(unread, None)
        if value is None or value == "--":
            raise _LeftToTyper
        _store(values, name, parameter, value)
    return arguments


def _read_arguments(
    parameters: dict[str, Parameter], words: list[str], values: dict[str, Any]
) -> None:
    """Deal these words out to the command's arguments, in order, and put them into `values`."""
    for name, parameter in parameters.items():
        if parameter.flags:
            continue
        if not words:
            if parameter.is_required:
                raise _LeftToTyper
        elif parameter.repeats:
            values[name] = words
            words = []
        else:
            _store(values, name, parameter, words[0])
            words = words[1:]
    if words:
        raise _LeftToTyper


def read(parameters: dict[str, Parameter], words: list[str]) -> dict[str, Any] | None:
    """Return each parameter's value, or None if typer must read the words or say what is wrong."""
    values = {name: each.default for name, each in parameters.items()}
    try:
        arguments = _read_options(parameters, words, values)
        _read_arguments(parameters, arguments, values)
    except _LeftToTyper:
        return None
    return values


def find(words: list[str]) -> tuple[Command, dict[str, Any]] | None:
    """Return the command that these words call and its values, or None to leave that to typer."""
    first, *rest = words or ["list"]
    name = ALIASES.get(first, first)
    if "_" in name:  # Users type `daemon start`, and `daemon_start` is no command.
        return None
    if rest and f"{name}_{rest[0]}" in COMMANDS:
        name += f"_{rest.pop(0)}"
    if name not in COMMANDS:
        return None
    if name == "gpus" and "--" in rest:  # To typer it is a group, with its own rules for `--`.
        return None
    function = function_of(name)
    values = read(parameters_of(function), rest)
    return None if values is None else (function, values)
