"""Checks a command and its options, and whether its program can be found."""

from __future__ import annotations

import os
import time

from tsq.core import values
from tsq.core.errors import UsageError
from tsq.core.options import parse_options
from tsq.core.units import parse_time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

    from tsq.core.job.record import Forms
    from tsq.core.options import Use
    from tsq.protocol.messages import Member, Missing

_MAX_WORD_BYTES = 131_071  # The kernel's limit for one argument.
_MOST_BYTES_PER_CHARACTER = 4


def prepare(
    command: Sequence[str], given: Mapping[str, Any], use: Use
) -> tuple[list[str], dict[str, Any]]:
    """Return the command's words and the options, checked and as the daemon takes them."""
    given = dict(given)
    if use in ("edit", "clone"):  # There, `--after ''` takes the dependencies away.
        given |= {name: [] for name in ("after", "after_any") if given.get(name) in ("", [""])}
    if isinstance(given.get("at"), str):
        given["at"] = values.checked(
            "--at", lambda at: parse_time(str(at), time.time()), given["at"]
        )
    sent = given.pop("sent_snapshot", None)
    options = parse_options(given, use) | ({"sent_snapshot": sent} if sent else {})

    argv: list[str] = values.checked("in the command", values.texts, command)
    assignments = []
    while len(argv) > 1 and values.is_assignment(argv[0]):  # As in `LR=0.1 python train.py`.
        assignments.append(argv.pop(0))
    if assignments:
        variables = values.checked("in the command", values.environment, assignments)
        options["env"] = options.get("env", {}) | variables
    if options.get("shell") and len(argv) != 1 and "from_file" not in options:
        raise UsageError("--shell takes the command as one argument; put it in quotes")
    check_lengths(argv)
    return argv, options


def with_the_code(cwd: str, options: Mapping[str, Any]) -> str:
    """Return where to look for a directory's files. Those that were sent are only in their copy."""
    copy = options.get("sent_snapshot")
    if copy and f"{cwd}/".startswith(f"{copy['root']}/"):
        return str(copy["path"]) + cwd.removeprefix(copy["root"])
    return cwd


def check_lengths(words: Sequence[str]) -> None:
    for word in words:
        may_be_too_long = len(word) * _MOST_BYTES_PER_CHARACTER > _MAX_WORD_BYTES
        if may_be_too_long and len(word.encode("utf-8", "surrogateescape")) > _MAX_WORD_BYTES:
            raise UsageError(f"an argument is over Linux's limit of {_MAX_WORD_BYTES:,} bytes")


def check_sweep(
    commands: Sequence[Sequence[str]], options: Mapping[str, Any], given: Mapping[str, Any]
) -> list[str]:
    """Refuse a sweep that is too big to send, and warn of values that only look like ranges."""
    if not options.keys() & {"param", "from_file"}:
        return []
    from tsq.core.sweep.members import count_jobs
    from tsq.core.sweep.parameters import likely_slips

    count_jobs(commands, options)
    was_typed = bool(given.get("param")) and not isinstance(given["param"], dict)
    return likely_slips(options["param"]) if was_typed and "param" in options else []


def find_missing(
    commands: Sequence[Sequence[str]],
    options: Mapping[str, Any],
    env: Mapping[str, str],
    members: Sequence[Member] = (),
    forms: Forms | None = None,
) -> Missing | None:
    """Return a directory or a program that one of the jobs would not find now."""
    search_path = options.get("env", {}).get("PATH", env.get("PATH", os.defpath))
    program = "bash" if options.get("shell") else commands[0][0]
    starts = [(program, options["cwd"], search_path)]
    if ("param" in options or members) and "{" in program + options["cwd"] + search_path:
        from tsq.core.sweep.members import ALONE, check_member, expand

        bases = [check_member(member, forms or {}) for member in members]
        variants = expand(commands[:1], options, bases or ALONE)
        starts = [(job.argv[0], job.cwd, job.env.get("PATH", search_path)) for job in variants]
    for program, cwd, search_path in dict.fromkeys(starts):
        if missing := _missing_for(program, with_the_code(cwd, options), search_path):
            return missing
    return None


def _missing_for(program: str, cwd: str, search_path: str) -> Missing | None:
    if not os.path.isdir(cwd):
        return {"complaint": f"the directory {cwd} does not exist", "what": "directory"}
    places = [""] if "/" in program else search_path.split(":")
    candidates = [os.path.join(cwd, place, program) for place in places]
    if any(os.access(path, os.X_OK) and os.path.isfile(path) for path in candidates):
        return None
    if len(program.split()) > 1:
        raise UsageError(f"there is no program {program[:80]!r}; for a shell line, add --shell")
    if "/" not in program:
        here = f" (./{program} is here)" if os.path.isfile(f"{cwd}/{program}") else ""
        return {"complaint": f"{program!r} is not on your PATH{here}", "what": "name"}
    fault = "is not executable" if os.path.exists(candidates[0]) else "does not exist"
    return {"complaint": f"{program} {fault}", "what": "file"}
