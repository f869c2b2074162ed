"""Makes jobs of the lines of a `--from` file, so that each does what it would do in bash."""

import re
from typing import NamedTuple

from tsq.core.shell import roles
from tsq.core.shell.leftovers import Leftovers
from tsq.core.shell.lines import LONGEST_LINE, RUN_IT_WHOLE, BadLine, Edit, Line, lines_of
from tsq.core.shell.setup import Evaluate, Setup
from tsq.core.sweep.members import MAX_TEXT
from tsq.core.sweep.parameters import MAX_JOBS
from tsq.core.text import quote

_MOST_LINES = 3 * MAX_JOBS
# bash -c has no file of its own, so these become a variable that names the job file.
_OWN_FILE = re.compile(r"\$(?:0|BASH_SOURCE\b)|(?P<braced>\$\{(?:0|BASH_SOURCE(?:\[0\])?))")
_ARGUMENT = re.compile(r"\$[1-9]|\$\{[1-9]\}")
_LAST_STATUS = re.compile(r"\$\?")
_NOTES_A_PID = re.compile(r"""[\w\[\]$]+\+?=\(?"?\$!"?\)?""")
# A bare `wait` succeeds whatever has failed. This one has the code of the last that did.
_WAIT_FOR_EACH = (
    "{ tsq_s=0; for tsq_p in $tsq_pids; do wait $tsq_p || tsq_s=$?; done; (exit $tsq_s); }"
)


class JobFile(NamedTuple):
    jobs: list[str]  # A shell line for each.
    numbers: list[int]  # The line of the file on which each begins.
    waits: list[int]  # The places in `jobs` from which on they wait for those before.
    stops_at_a_failure: bool  # It has `set -e`, so the jobs that wait need the others to succeed.
    notes: list[str]


def _check_is_a_command(line: Line) -> None:
    first, second = [*(token.text for token in line.tokens[:2]), ""][:2]
    is_a_key = (first.endswith(":") and first != ":") or second == "="
    if is_a_key or first in ("-", "---") or re.match(r"""\{"|\[["{\w]""", first):
        fault = "is YAML, JSON or TOML; write one command on each line, or use --param"
        raise BadLine(line.number, fault)
    if not line.commands:
        raise BadLine(line.number, f"has only {line.text():.40}, which is no command")
    if first.startswith("-"):
        fault = f"begins with {first:.40}; end the line before it with a backslash"
        raise BadLine(line.number, fault)
    if first in ("import", "from", "def"):
        raise BadLine(line.number, "is Python; run the file with tsq add python FILE")
    if "\xa0" in first:  # It was pasted from a web page.
        raise BadLine(line.number, "has no-break spaces; use plain ones")
    if first == "exec" and len(line.commands[0].words) == 1:
        raise BadLine(line.number, f"redirects all the lines after it; {RUN_IT_WHOLE}")
    if not roles.function_defined_by(line) and (argument := next(line.find(_ARGUMENT), None)):
        raise BadLine(
            line.number, f"reads {argument[0]}, and a job file gets no arguments; {RUN_IT_WHOLE}"
        )


def _to_its_end(line: Line) -> list[Edit]:
    """Return the edits by which a job lasts, and fails, with what it puts in the background."""
    tokens = line.tokens[:-1] if line.tokens[-1].text == "disown" else line.tokens
    if len(tokens) > 1 and tokens[-1].text == "&":
        return [Edit(tokens[-2].end, line.tokens[-1].end, "")]
    waits = [each.words for each in line.commands if [w.text for w in each.words] == ["wait"]]
    ampersands = [token for token in tokens if token.text == "&"]
    if not (waits and ampersands):
        return []
    edits = [Edit(each.end, each.end, ' tsq_pids="${tsq_pids-} $!";') for each in ampersands]
    return edits + [Edit(word.start, word.end, _WAIT_FOR_EACH) for (word,) in waits]


def _hides_its_output(line: Line) -> bool:
    return any(
        roles.writes_a_file(each) and each.program not in ("echo", "printf", "cat", "date", "sed")
        for each in line.commands
    )


class _Reader:
    def __init__(self, path: str | None, evaluate: Evaluate | None) -> None:
        self._path = path
        self._setup = Setup(evaluate)
        self._leftovers = Leftovers()
        self._setup_functions: set[str] = set()
        self._unused_source: int | None = None  # A `source` line that no job has followed yet.
        self._size = 0
        self._jobs: list[str] = []
        self._numbers: list[int] = []
        self._waits: set[int] = set()
        self._chores: list[int] = []  # Their places among the jobs.
        self._stops_at_a_failure = False
        self._first_hidden: int | None = None  # The first line whose output tsq will not see.

    def _own_file(self, line: Line) -> list[Edit]:
        if self._path is None:
            return []
        edits = [
            Edit(*match.span(), "${tsq_file" if match["braced"] else "${tsq_file}")
            for match in line.find(_OWN_FILE)
        ]
        if edits:
            self._setup.add_text(f"tsq_file={quote(self._path)}")
        return edits

    def _add_job(self, line: Line) -> None:
        self._leftovers.take_job(line)
        job = self._setup.before(line.text([*self._own_file(line), *_to_its_end(line)]))
        self._size += len(job)
        if len(job) > LONGEST_LINE or self._size > MAX_TEXT:
            raise BadLine(line.number, f"has too many set-up lines before it; {RUN_IT_WHOLE}")
        if len(self._jobs) == MAX_JOBS:
            raise BadLine(line.number, f"is over the limit of {MAX_JOBS:,} jobs in one sweep")
        if roles.is_a_chore(line):
            self._chores.append(len(self._jobs))
            self._setup.forget_directories(line)
        elif self._first_hidden is None and _hides_its_output(line):
            self._first_hidden = line.number
        self._jobs.append(job)
        self._numbers.append(line.number)
        self._unused_source = None

    def _add_setup(self, line: Line) -> None:
        if function := roles.function_defined_by(line):
            if roles.only_set_up(line.commands[1:], self._setup_functions):
                self._setup_functions.add(function)
        elif next(line.find(_LAST_STATUS), None):
            raise BadLine(line.number, "reads the status of another job; join the two with &&")
        else:
            self._leftovers.take_setup(line)
        self._setup.add(line, self._own_file(line))
        first = line.commands[0]
        if first.program in roles.SOURCERS and "deactivate" not in first.words[-1].text:
            self._unused_source = line.number
        if first.program == "set":
            self._stops_at_a_failure |= bool(re.search(r" -[a-z]*e|-o errexit", line.text()))

    def take(self, line: Line) -> None:
        _check_is_a_command(line)
        programs = {command.program for command in line.commands}
        if "wait" in programs and programs <= {"wait", "for", "echo", "exit", "sleep"}:
            self._waits.add(len(self._jobs))
        elif len(line.tokens) == 1 and _NOTES_A_PID.fullmatch(line.tokens[0].text):
            pass  # It is for a later `wait`.
        elif roles.function_defined_by(line) or roles.only_set_up(
            line.commands, self._setup_functions
        ):
            self._add_setup(line)
        else:
            self._add_job(line)

    def finish(self) -> JobFile:
        if self._unused_source:
            fault = "sets up later jobs, and none follows; to run that file as a job, use bash"
            raise BadLine(self._unused_source, fault)
        notes = []
        if 0 < len(self._chores) < len(self._jobs):  # A list of chores alone may run side by side.
            self._waits.update(self._chores, (place + 1 for place in self._chores))
            number = self._numbers[self._chores[0]]
            notes.append(f"line {number} changes files, so it runs alone, between the other jobs")
        if self._first_hidden:
            notes.append(
                f"line {self._first_hidden} sends its output to a file, so tsq sees no metrics or "
                "progress of it; use | tee FILE to have both"
            )
        waits = sorted(self._waits - {0, len(self._jobs)})
        return JobFile(self._jobs, self._numbers, waits, self._stops_at_a_failure, notes)


def read_job_file(text: str, path: str | None, evaluate: Evaluate | None = None) -> JobFile:
    """Return the jobs of a file, whose `path` is what its `$0` stands for. Raise `BadLine`."""
    reader = _Reader(path, evaluate)
    for count, line in enumerate(lines_of(text), start=1):
        if count > _MOST_LINES:
            raise BadLine(line.number, f"is over the limit of {_MOST_LINES:,} commands")
        if line.tokens[0].text == "exit":
            break
        reader.take(line)
    return reader.finish()
