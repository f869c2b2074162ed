"""Makes jobs of the lines of a `--from` file, so that each does what it would do in bash."""

import re
from typing import NamedTuple

from tsq.core.shell.commands import Command
from tsq.core.shell.lines import LONGEST_LINE, RUN_IT_WHOLE, BadLine, Edit, Line, lines_of
from tsq.core.shell.setup import Evaluate, Setup, is_setup
from tsq.core.sweep.members import MAX_JOBS, MAX_TEXT
from tsq.core.text import quote

_MOST_LINES = 3 * MAX_JOBS
# bash -c has no file of its own, so these become a variable that names the job file.
_OWN_FILE = re.compile(r"\$(?:0|BASH_SOURCE\b)|(?P<braced>\$\{(?:0|BASH_SOURCE(?:\[0\])?))")
_VARIABLE = re.compile(r"\$\{?([A-Za-z_]\w*)", re.ASCII)
_TO_A_FILE = (">", ">>", "1>", "1>>", "&>", "&>>", ">|")


class JobFile(NamedTuple):
    jobs: list[str]  # A shell line for each.
    waits: list[int]  # The places in `jobs` before which the file says `wait`.
    notes: list[str]


def _check_is_a_command(line: Line) -> None:
    first = line.tokens[0].text
    is_a_key = first.endswith(":") and first != ":"
    if is_a_key or first in ("-", "---") or first.startswith(('{"', '["', "[{")):
        fault = "is YAML or JSON, and no command; write one command on each line, or use --param"
        raise BadLine(line.number, fault)
    if first.startswith("-"):
        fault = f"begins with {first:.40}; end the line before it with a backslash"
        raise BadLine(line.number, fault)
    if first in ("import", "from", "def"):
        raise BadLine(line.number, "is Python; run the file with tsq add python FILE")
    if "\xa0" in first:  # It was pasted from a web page.
        raise BadLine(line.number, "has no-break spaces; use plain ones")
    if first == "exec" and len(line.commands[0].words) == 1:
        raise BadLine(line.number, f"redirects all the lines after it; {RUN_IT_WHOLE}")


def _to_the_foreground(line: Line) -> list[Edit]:
    """Return the edit that takes the `&` off a line's end, with any `disown` after it."""
    tokens = line.tokens[:-1] if line.tokens[-1].text == "disown" else line.tokens
    if len(tokens) > 1 and tokens[-1].text == "&":
        return [Edit(tokens[-2].end, line.tokens[-1].end, "")]
    return []


def _names_set_by(line: Line) -> set[str]:
    words = [word.text for command in line.commands for word in command.variables_set]
    loops = [command.words for command in line.commands if command.program == "for"]
    return {re.split(r"[\[+=]", word)[0] for word in words} | {each[1].text for each in loops}


def _prints_to_a_file(command: Command) -> bool:
    is_a_note = command.program in ("echo", "printf", "cat", "date")
    return not is_a_note and any(operator in _TO_A_FILE for operator, _ in command.redirections)


class _Reader:
    def __init__(self, path: str | None, evaluate: Evaluate | None) -> None:
        self._path = path
        self._setup = Setup(evaluate)
        self._size = 0
        self._set_by_a_job: dict[str, int] = {}  # The number of the line, by variable.
        self._unused_source: int | None = None  # A `source` line that no job has followed yet.
        self.found = JobFile([], [], [])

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

    def _check_variables(self, line: Line) -> None:
        """Refuse a line that reads a variable which only another job sets."""
        own = _names_set_by(line)
        for match in line.find(_VARIABLE) if self._set_by_a_job else ():
            if match[1] in self._set_by_a_job and match[1] not in own:
                setter = self._set_by_a_job[match[1]]
                fault = f"reads ${match[1]}, which the job of line {setter} sets only for itself"
                raise BadLine(line.number, f"{fault}; set it on a line of its own")

    def _add_job(self, line: Line) -> None:
        job = self._setup.before(line.text([*self._own_file(line), *_to_the_foreground(line)]))
        self._size += len(job)
        if len(job) > LONGEST_LINE or self._size > MAX_TEXT:
            raise BadLine(line.number, f"has too many set-up lines before it; {RUN_IT_WHOLE}")
        if len(self.found.jobs) == MAX_JOBS:
            raise BadLine(line.number, f"is over the limit of {MAX_JOBS:,} jobs in one sweep")
        self.found.jobs.append(job)
        self._set_by_a_job |= dict.fromkeys(_names_set_by(line), line.number)
        self._unused_source = None
        if not self.found.notes and any(map(_prints_to_a_file, line.commands)):
            self.found.notes.append(
                f"line {line.number} sends its output to a file, so tsq sees no metrics or "
                "progress of it; use | tee FILE to have both"
            )

    def _add_setup(self, line: Line) -> None:
        self._setup.add(line, self._own_file(line))
        for name in _names_set_by(line):
            self._set_by_a_job.pop(name, None)
        first = line.commands[0]
        if first.program in ("source", ".") and "deactivate" not in first.words[-1].text:
            self._unused_source = line.number

    def read(self, text: str) -> JobFile:
        jobs, waits, _ = self.found
        for count, line in enumerate(lines_of(text), start=1):
            if count > _MOST_LINES:
                raise BadLine(line.number, f"is over the limit of {_MOST_LINES:,} commands")
            if not line.commands:
                raise BadLine(line.number, f"has only {line.text():.40}, which is no command")
            _check_is_a_command(line)
            self._check_variables(line)
            programs = {command.program for command in line.commands}
            if line.tokens[0].text == "exit":
                break
            if "wait" in programs and programs <= {"wait", "for", "echo", "exit", "sleep"}:
                if jobs and len(jobs) not in waits[-1:]:
                    waits.append(len(jobs))
            elif is_setup(line):
                self._add_setup(line)
            else:
                self._add_job(line)
        if self._unused_source:
            fault = "sets up later jobs, and none follows; to run that file as a job, use bash"
            raise BadLine(self._unused_source, fault)
        return self.found


def read_job_file(text: str, path: str | None, evaluate: Evaluate | None = None) -> JobFile:
    """Return the jobs of a file, whose `path` is what its `$0` stands for. Raise `BadLine`."""
    return _Reader(path, evaluate).read(text)
