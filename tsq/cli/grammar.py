"""What a command takes, declared once as its function's defaults, and the quick way to read it.

`cli/app.py` makes typer's commands from the same declarations. Importing typer takes ten times as
long as starting Python, so it is left with help, completion, errors and rare spellings.
"""

from __future__ import annotations

from tsq.core.options import OPTIONS, Usage

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Command = Callable[..., int | None]

# Each is a function of this name, in the module of `commands/` that its first word names.
COMMANDS = (
    *("add", "run", "clone", "retry", "list", "top", "tail", "wait"),
    *("report", "results", "show", "log", "grep"),
    *("kill", "requeue", "signal", "hold", "release", "urgent", "edit", "rm", "clean"),
    *("gpus", "gpus_disable", "gpus_enable", "users", "slots", "groups", "pause", "resume"),
    *("daemon_start", "daemon_stop", "daemon_restart", "daemon_status", "daemon_run"),
    *("service_install", "service_uninstall", "doctor", "api"),
)
ALIASES = {"ls": "list", "status": "list", "logs": "log", "cancel": "kill"}
# The names of the arguments that are a job's command. Options end at the first word of the one.
# The other gets the `--` too, for `edit` to know what came before it.
COMMAND, NEW_COMMAND, COMMAND_AFTER_JOBS = "CMD...", "[-- CMD...]", "[JOB...] [-- CMD...]"


class Parameter(Usage):
    """An option or an argument of a command."""

    least: int | None = None
    group: str | None = None  # Its heading in `--help`, if it is an option of a job.
    is_hidden = False

    def __init__(self, usage: str, help: str, kind: type = str, default: object = None) -> None:
        super().__init__(usage)
        self.help, self.kind, self.default = help, kind, default


def takes(usage: str, help: str = "", kind: type = str) -> Any:
    """An option or an argument, written as in a manual."""
    return Parameter(usage, help, kind)


def takes_count(usage: str, help: str, default: int | None = None) -> Any:
    parameter = Parameter(usage, help, int, default)
    parameter.least = 0
    return parameter


def switch(flags: str, help: str) -> Any:
    return Parameter(flags, help, bool, False)


JSON = switch("--json", "Print JSON.")
DRY_RUN = switch("--dry-run", "Print the commands; add nothing.")
_SELECTORS = "Ids, ranges such as 3-9, names, or quoted patterns such as 'eval*'."
JOBS, SOME_JOBS = takes("JOB...", _SELECTORS), takes("[JOB...]", _SELECTORS)
IN_GROUP = takes("--group NAME", "Only this group.")
STATES = takes("--state STATE...", "Only jobs in this state.")
DEFAULT_JOB = takes("[JOB]", "By default the newest running job, else the newest.")
SINCE = takes("--since D", "Leave out jobs that ended longer ago.")
GRACE = takes("--grace D", "Time before SIGKILL.")


def function_of(name: str) -> Command:
    module = __import__(f"tsq.cli.commands.{name.partition('_')[0]}", fromlist=["_"])
    function: Command = getattr(module, "list_jobs" if name == "list" else name)
    return function


def parameters_of(function: Command) -> dict[str, Parameter]:
    """`**given` stands for the table of options.

    Those that do not apply to it are hidden and not left out, so that the refusal can say why.
    """
    code = function.__code__
    own = dict(zip(code.co_varnames, function.__defaults__ or (), strict=False))
    if code.co_varnames[code.co_argcount : code.co_argcount + 1] != ("given",):
        return own
    use: Any = function.__name__
    for name, option in OPTIONS.items():
        own[name] = parameter = Parameter(
            option.usage, option.help, str if option.metavar else bool
        )
        parameter.group, parameter.is_hidden = option.group, not option.applies_to(use)
    return own


def call(function: Command, values: dict[str, Any]) -> int:
    """With those of the table's options that were given, and all of its own."""
    own = function.__code__.co_varnames[: function.__code__.co_argcount]
    found = {name: None if value == [] else value for name, value in values.items()}
    return function(**{k: v for k, v in found.items() if k in own or v is not None}) or 0


def _store(values: dict[str, Any], name: str, parameter: Parameter, word: str) -> None:
    if parameter.kind is int and not (word.isascii() and word.isdigit()):
        raise ValueError
    value = parameter.kind(word)
    values[name] = [*(values[name] or ()), value] if parameter.repeats else value


def _read_options(
    parameters: dict[str, Parameter], words: list[str], values: dict[str, Any]
) -> list[str]:
    """Returns the words that are arguments."""
    names = {flag: name for name, each in parameters.items() for flag in each.flags}
    usages = [each.usage for each in parameters.values()]
    arguments, rest = list[str](), iter(words)
    for word in rest:
        if word == "--":
            after = list(rest)
            return arguments + [word] * bool(after and COMMAND_AFTER_JOBS in usages) + after
        if not word.startswith("-") or word == "-":
            arguments.append(word)
            arguments += rest if COMMAND in usages else ()
            continue
        flag, attached, value = (
            word.partition("=") if word[1] == "-" else (word[:2], word[2:], word[2:])
        )
        parameter = parameters[name := names[flag]]
        if parameter.kind is bool and not attached:
            values[name] = flag != parameter.negation
        elif parameter.kind is bool or (value := value if attached else next(rest, "--")) == "--":
            raise ValueError
        else:
            _store(values, name, parameter, value)
    return arguments


def read(parameters: dict[str, Parameter], words: list[str]) -> dict[str, Any] | None:
    """Each parameter's value; or None, for typer to read these words or to say what is wrong."""
    values = {name: each.default for name, each in parameters.items()}
    try:
        left = _read_options(parameters, words, values)
        for name, each in parameters.items():
            if each.flags or not (left or each.is_required):
                continue
            if each.repeats:
                values[name], left = [left[0], *left[1:]], []
            else:
                _store(values, name, each, left.pop(0))
    except (LookupError, ValueError):
        return None
    return None if left else values


def find(words: list[str]) -> tuple[Command, dict[str, Any]] | None:
    """The function that these words call, and its values, unless that is for typer to say."""
    first, rest = ALIASES.get(words[0], words[0]) if words else "list", words[1:]
    if "_" in first:
        return None
    if rest and f"{first}_{rest[0]}" in COMMANDS:
        first += f"_{rest.pop(0)}"
    if first not in COMMANDS or (first == "gpus" and "--" in rest):
        return None
    values = read(parameters_of(function := function_of(first)), rest)
    return None if values is None else (function, values)
