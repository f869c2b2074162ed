"""Refuses a job file in which a line relies on what an earlier job's line has set.

In bash, `cd src && python a.py` leaves the later lines in `src`. Here each job has its own shell.
"""

import re

from tsq.core.shell.commands import Command
from tsq.core.shell.lines import BadLine, Line
from tsq.core.shell.roles import MOVERS, arguments_of, must_succeed

_VARIABLE = re.compile(r"\$\{?([A-Za-z_]\w*)", re.ASCII)
_DIRECTORY, _ENVIRONMENT = "its directory", "its environment"


def _lasting(line: Line) -> list[Command]:
    return [command for command in line.commands if not command.is_in_a_subshell]


def _names_set_by(commands: list[Command]) -> set[str]:
    words = [word.text for command in commands for word in command.variables_set]
    loops = [arguments_of(command)[:1] for command in commands if command.program == "for"]
    return {re.split(r"[\[+=]", word)[0] for word in words}.union(*loops)


def _settings_of(commands: list[Command]) -> set[str]:
    """Return what these commands set for every program after them, whatever that mentions."""
    exports = [command for command in commands if command.program == "export"]
    settings = {f"${name}" for name in _names_set_by(exports)}
    for command in commands:
        if command.program in MOVERS:
            settings.add(_DIRECTORY)
        elif must_succeed(command) and command.program != "mkdir":
            settings.add(_ENVIRONMENT)
    return settings


def _goes_back(commands: list[Command]) -> bool:
    moves = [[each.program, *arguments_of(each)] for each in commands if each.program in MOVERS]
    return len(moves) > 1 and (moves[-1][0] == "popd" or moves[-1][-1].startswith(("..", "-")))


class Leftovers:
    """What the jobs' own lines have set so far, each with the number of its line."""

    def __init__(self) -> None:
        self._variables: dict[str, int] = {}
        self._settings: dict[str, int] = {}

    def _refusal(self, line: Line, what: str, setter: int) -> BadLine:
        fault = f"would lack {what} from line {setter}, which a job sets only for itself"
        return BadLine(line.number, f"{fault}; set it on a line of its own, or put that job in ( )")

    def _check_reads(self, line: Line) -> None:
        own = _names_set_by(line.commands)
        for match in line.find(_VARIABLE) if self._variables else ():
            if match[1] in self._variables and match[1] not in own:
                raise self._refusal(line, f"${match[1]}", self._variables[match[1]])

    def take_setup(self, line: Line) -> None:
        self._check_reads(line)
        settings = _settings_of(line.commands)
        if _DIRECTORY in settings & self._settings.keys():  # It may be relative to that job's.
            raise self._refusal(line, _DIRECTORY, self._settings[_DIRECTORY])
        for name in _names_set_by(line.commands):
            self._variables.pop(name, None)
        for setting in settings:
            self._settings.pop(setting, None)

    def take_job(self, line: Line) -> None:
        """A job that sets the same again is one of a list of jobs that each stand alone."""
        self._check_reads(line)
        for setting in sorted(self._settings.keys() - _settings_of(line.commands)):
            raise self._refusal(line, setting, self._settings[setting])
        lasting = _lasting(line)
        settings = _settings_of(lasting) - ({_DIRECTORY} if _goes_back(lasting) else set())
        self._settings |= dict.fromkeys(settings, line.number)
        self._variables |= dict.fromkeys(_names_set_by(lasting), line.number)
