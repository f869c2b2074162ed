"""The set-up lines of a job file, such as `cd src`, which each later job repeats before its own."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from tsq.core.job.record import SETUP_BEGINS, SETUP_ENDS
from tsq.core.shell.commands import ASSIGNMENT, DECLARERS, Command
from tsq.core.shell.lines import RUN_IT_WHOLE, BadLine, Edit, Line
from tsq.core.text import is_plain_word, quote

_SETTERS = {"", "set", "unset", "shopt", "ulimit", "umask", "alias", "trap", "let", *DECLARERS}
# bash would go on after one of these has failed, and so run a job in the wrong place.
_MUST_SUCCEED = {"cd", "pushd", "popd", "mkdir", "source", ".", "module", "ml", "deactivate"}
_ACTIVATORS = {"conda", "mamba", "micromamba", "spack", "pyenv"}
_ACTIVATIONS = {"activate", "deactivate", "load", "unload", "shell"}
# These may stand in a set-up line, as in `[ -d logs ] || mkdir logs`, and do not make one.
_NEUTRAL = {"[", "[[", "test", "true", ":", "echo", "printf", "for"}
# In a script, `conda activate` works only after the hook that a login shell has run.
_HOOKS = {
    "conda": 'eval "$("${CONDA_EXE:-conda}" shell.bash hook)"',
    "mamba": 'eval "$("${MAMBA_EXE:-mamba}" shell hook --shell bash)"',
    "micromamba": 'eval "$("${MAMBA_EXE:-micromamba}" shell hook --shell bash)"',
}
# Each job would get another value for these, where bash gives all the lines the same.
_CHANGING_COMMAND = re.compile(r"[(`|; ] ?(date|mktemp|uuidgen|shuf|openssl rand)\b|/dev/u?random")
_CHANGING_VARIABLE = re.compile(r"\$\{RANDOM\}|\$RANDOM\b|(?<=[(+*%/ -])RANDOM(?= ?[)+*%/-])|\$\$")

# Returns what bash makes of an expansion such as `$(date +%F)`.
Evaluate = Callable[[str], str]


def _arguments(command: Command) -> list[str]:
    texts = [word.text for word in command.words]
    return texts[texts.index(command.program) + 1 :] if command.program else []


def _must_succeed(command: Command) -> bool:
    arguments = _arguments(command)
    if command.program in _ACTIVATORS:
        return bool(arguments) and arguments[0] in _ACTIVATIONS
    return command.program in _MUST_SUCCEED


def _sets_up(command: Command) -> bool:
    program = command.program
    if program == "eval":  # As in `eval "$(conda shell.bash hook)"`.
        return bool(re.match(r'"?\$\(.*\b(hook|init|shellenv)\b', " ".join(_arguments(command))))
    is_arithmetic = program.startswith("((")
    is_a_setter = bool(command.words) and program in _SETTERS
    return is_a_setter or is_arithmetic or program == "exit" or _must_succeed(command)


def _defines_a_function(line: Line) -> bool:
    texts = [token.text for token in line.tokens]
    return (texts[0] == "function" or texts[1:3] == ["(", ")"]) and texts[-1] == "}"


def is_setup(line: Line) -> bool:
    if _defines_a_function(line):
        return True
    others = [each for each in line.commands if each.program not in _NEUTRAL]
    return bool(others) and all(map(_sets_up, others))


def _safeguards(line: Line) -> Iterator[Edit]:
    """Yield the edits that let each job repeat a line, and end a job whose set-up has failed."""
    chain: list[Command] = []  # The commands that `&&` or `||` has joined so far.
    for command in line.commands:
        if command.program == "mkdir" and not {"-p", "--parents"} & {*_arguments(command)}:
            place = next(word.end for word in command.words if word.text == "mkdir")
            yield Edit(place, place, " -p")
        chain.append(command)
        if command.then in ("&&", "||", "|"):
            continue
        is_checked = any(each.then == "||" or each.program in _NEUTRAL for each in chain)
        if any(map(_must_succeed, chain)) and not is_checked:
            yield Edit(command.end, command.end, " || exit")
        chain = []


class _Step(NamedTuple):
    text: str
    sets: str | None = None  # If all that it does is set one variable: its words up to the `=`.


class Setup:
    """The set-up so far. With `evaluate`, a value such as the date is fixed once for all jobs."""

    def __init__(self, evaluate: Evaluate | None) -> None:
        self._evaluate = evaluate
        self._steps: list[_Step] = []

    def _fixed_values(self, line: Line) -> Iterator[Edit]:
        text = line.scanner.text
        spans = [match.span() for match in line.find(_CHANGING_VARIABLE)]
        for start, end in reversed(line.scanner.substitutions):
            if start < line.start:
                break
            if _CHANGING_COMMAND.search(text, start, end):
                if re.search(r"\$[\w{]", text[start:end]):
                    fault = f"would give each job another {text[start:end]:.40}; {RUN_IT_WHOLE}"
                    raise BadLine(line.number, fault)
                spans.append((start, end))
        for start, end in spans if self._evaluate else ():
            assert self._evaluate
            value = self._evaluate(re.sub("^RANDOM", "$RANDOM", text[start:end]))
            if not is_plain_word(value):
                variable = f"tsq_value_{start}"
                self.add_text(f"{variable}={quote(value)}")
                value = "${" + variable + "}"
            yield Edit(start, end, value)

    def add_text(self, text: str) -> None:
        if _Step(text) not in self._steps:
            self._steps.append(_Step(text))

    def add(self, line: Line, edits: list[Edit]) -> None:
        if _defines_a_function(line):
            self._steps.append(_Step(line.text(edits)))
            return
        for command in line.commands:
            if command.program in _HOOKS:
                self.add_text(_HOOKS[command.program])
        text = line.text([*edits, *_safeguards(line), *self._fixed_values(line)]).removesuffix(";")
        first = line.commands[0]
        if len(line.commands) == len(first.variables_set) == 1:
            sets = text.partition("=")[0]
            self._drop_replaced(sets, text)
            self._steps.append(_Step(text, sets))
        else:
            self._steps.append(_Step(text))

    def _drop_replaced(self, sets: str, text: str) -> None:
        """Drop the last step that set this variable, if nothing can have read it since.

        Otherwise a file that sets `lr` anew for each job would give its last job every value.
        """
        name = sets.split()[-1]
        if not ASSIGNMENT.fullmatch(f"{name}=") or not name.isidentifier():
            return
        reads_it = re.compile(rf"=.*(\b{name}\b|\$\(|`)", re.DOTALL)
        if reads_it.search(text):
            return
        for place in reversed(range(len(self._steps))):
            step = self._steps[place]
            if step.sets == sets:
                del self._steps[place]
                return
            if step.sets is None or reads_it.search(step.text):
                return

    def before(self, job: str) -> str:
        """Return the shell line of a job, with the set-up before it."""
        if not self._steps:
            return job
        text = ""
        for step in self._steps:
            # After a here-document or an `&`, a semicolon would be wrong.
            needs_a_newline = "\n" in step.text or step.text.endswith("&")
            text += step.text + ("\n:; " if needs_a_newline else "; ")
        return SETUP_BEGINS + text.removesuffix("; ") + SETUP_ENDS + job
