"""The set-up lines of a job file, such as `cd src`, which each later job repeats before its own."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from tsq.core.job.record import SETUP_BEGINS, SETUP_ENDS
from tsq.core.shell import roles
from tsq.core.shell.commands import ASSIGNMENT, Command
from tsq.core.shell.lines import RUN_IT_WHOLE, BadLine, Edit, Line
from tsq.core.text import is_plain_word, quote

# In a script, `conda activate` works only after the hook that a login shell has run.
_HOOKS = {
    "conda": 'eval "$("${CONDA_EXE:-conda}" shell.bash hook)"',
    "mamba": 'eval "$("${MAMBA_EXE:-mamba}" shell hook --shell bash)"',
    "micromamba": 'eval "$("${MAMBA_EXE:-micromamba}" shell hook --shell bash)"',
}
# Each job would get another value for these, where bash gives all the lines the same.
_CHANGING_COMMAND = re.compile(
    r"[(`|;/ ](date|mktemp|uuidgen|shuf|openssl rand)[ )`]|/dev/u?random"
    r"|\bimport [\w, ]*\b(time|datetime|uuid|random)\b"
)
# A script, or one of these, may do real work. Each job would do that again.
_DOES_WORK = re.compile(
    r"[(`|;&] ?(?:\./|(?:\S*/)?(?:python[\d.]*|bash|sh|torchrun|make|sbatch|tee|curl|wget) )"
    r"(?!-c|--version)"
)
_CHANGING_VARIABLE = re.compile(r"\$\{RANDOM\}|\$RANDOM\b|(?<=[(+*%/ -])RANDOM(?= ?[)+*%/-])|\$\$")

# Returns what bash makes of an expansion such as `$(date +%F)`.
Evaluate = Callable[[str], str]


def _safeguards(line: Line) -> Iterator[Edit]:
    """Yield the edits that let each job repeat a line, and end a job whose set-up has failed."""
    chain: list[Command] = []  # The commands that `&&` or `||` has joined so far.
    for command in line.commands:
        if command.program == "mkdir" and not {"-p", "--parents"} & {*roles.arguments_of(command)}:
            place = next(word.end for word in command.words if word.text == "mkdir")
            yield Edit(place, place, " -p")
        chain.append(command)
        if command.then in ("&&", "||", "|"):
            continue
        is_checked = any(each.then == "||" or roles.is_neutral(each) for each in chain)
        if any(map(roles.must_succeed, chain)) and not is_checked:
            # A file that is there has been read, whatever the status of its last line.
            is_sourced = len(chain) == 1 and command.program in roles.SOURCERS
            file = "".join(roles.arguments_of(command)[:1])
            unless = f" || [ -r {file} ]" if is_sourced and not file.startswith("<(") else ""
            yield Edit(command.end, command.end, f"{unless} || exit")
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
            elif _DOES_WORK.search(text, start, end):
                fault = f"would have each job run {text[start:end]:.40} again; {RUN_IT_WHOLE}"
                raise BadLine(line.number, fault)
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
        if roles.function_defined_by(line):
            self._steps.append(_Step(line.text(edits)))
            return
        for command in line.commands:
            if command.program == "trap" and re.search(r"\b(rm|mv|cp|rsync)\b", line.text()):
                fault = f"would have the first job that ends do what the trap says; {RUN_IT_WHOLE}"
                raise BadLine(line.number, fault)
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

    def forget_directories(self, chore: Line) -> None:
        """Stop making again the directories that this line moves or deletes."""
        gone: set[str] = set()
        for command in chore.commands:
            words = [word.rstrip("/") for word in roles.arguments_of(command)]
            gone.update({"mv": words[:-1], "rm": words, "rmdir": words}.get(command.program, ()))

        def makes_one(step: _Step) -> bool:
            made = re.fullmatch(r"mkdir -p (\S+?)/? \|\| exit", step.text)
            return made is not None and made[1] in gone

        self._steps = [step for step in self._steps if not makes_one(step)]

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
