"""`add`: makes a request of a command, a file of commands, or a list of jobs."""

from __future__ import annotations

import os

from tsq.client.add.command import check_sweep, find_missing, prepare, with_the_code
from tsq.client.add.send import send
from tsq.core.errors import UsageError
from tsq.core.options import makes_a_sweep
from tsq.home import paths

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

    from tsq.client.add.members import Listed
    from tsq.client.add.send import Sent
    from tsq.core.job.record import Forms
    from tsq.core.options import Use
    from tsq.protocol.messages import Add, FileLines, FrontEnd, Member, Submitter

_START_OF_A_SCRIPT = 1 << 16
_OPTIONS_THAT_LIST_JOBS = {"params_file", "chunk", "samples", "search", "search_seed"}


def add(
    home: paths.Home,
    *,
    command: Sequence[str],
    options: Mapping[str, Any],
    submitter: Submitter,
    use: Use = "add",
    from_text: str | None = None,  # What the file of `--from` holds.
    from_path: str | None = None,  # Its absolute path.
    params_text: str | None = None,  # What the file of `--params` holds.
    members: list[Member] | None = None,
    forms: Forms | None = None,
    as_sweep: bool = False,
    front_end: FrontEnd | None = None,
    is_single: bool = False,  # The caller takes just one job for an answer.
    verbatim: bool = False,
    dry_run: bool = False,
    kin: int | None = None,
    lineage: Sequence[str] = (),  # Of the caller, if a bare `wait` there is to answer for the jobs.
) -> Sent:
    """Add one job or a sweep. `protocol.messages.Add` explains the other arguments."""
    if is_single and makes_a_sweep(options):
        raise UsageError("add() makes one job; use sweep() for several")
    given = dict(options)
    # The directory always comes along, even where `--cwd` may not be given.
    cwd = given.pop("cwd", None)
    is_of_nothing = [] in (given.get("param"), given.get("after_each"))
    points = _take_points(given)
    argv, parsed = prepare(command, given, use)
    parsed |= prepare((), {"cwd": cwd}, "add")[1]
    if is_of_nothing:
        return {"ids": [], "notes": [], "plan": []} if dry_run else {"ids": [], "notes": []}
    if argv and "from_file" in parsed:
        raise UsageError("give a command or --from, not both")
    if not argv and from_text is None:
        raise UsageError(f"no command was given; try tsq {use} -G 1 python train.py")
    commands, notes = [argv], list[str]()
    lines: FileLines | None = None
    if from_text is not None:
        from tsq.client.add.job_file import jobs_in

        found = jobs_in(from_text, parsed["from_file"], from_path, submitter["env"], dry_run)
        commands, notes, parsed["shell"] = [[job] for job in found.jobs], found.notes, True
        lines = {
            "numbers": found.numbers,
            "waits": found.waits,
            "is_strict": found.stops_at_a_failure,
        }
    elif not verbatim and _may_pin_cards(argv, parsed):
        notes = _take_pins_of_script(argv, parsed, submitter["env"])
    listed = _listed(points, params_text, given, parsed)
    if listed:
        from tsq.client.add.members import check_keys

        check_keys(listed.rows, commands, parsed)
        members, forms, as_sweep = [{"params": row} for row in listed.rows], listed.forms, True
        front_end = {"search": listed.search} if listed.search else front_end
        notes += listed.notes
    notes += check_sweep(commands, parsed, given)

    asked: Add = {"use": use, "commands": commands, "options": parsed, "submitter": submitter}
    if members:
        asked |= {"members": members, "as_sweep": as_sweep, "forms": forms or {}}
    asked |= {"front_end": front_end or {}, "verbatim": verbatim, "dry_run": dry_run}
    if lines:
        asked["lines"] = lines
    if kin is not None:
        asked["kin"] = kin
    if not verbatim:
        path = paths.settings_path()
        asked["settings"] = {"path": path, "text": paths.read_settings_text(path)}
        if missing := find_missing(commands, parsed, submitter["env"], members or (), forms):
            asked["missing"] = missing
    return send(home, asked, notes, lineage)


def _may_pin_cards(argv: Sequence[str], options: Mapping[str, Any]) -> bool:
    """Take a quick look, without the slow imports that reading a script takes."""
    if options.get("backend", "local") != "local":
        return False
    for word in argv[0].split() if options.get("shell") else argv[:4]:
        path = os.path.join(with_the_code(options["cwd"], options), word)
        if not word.endswith(".py") and os.path.isfile(path) and os.access(path, os.R_OK):
            with open(path, "rb") as file:
                if b"CUDA_VISIBLE_DEVICES=" in file.read(_START_OF_A_SCRIPT):
                    return True
    return False


def _take_pins_of_script(
    argv: Sequence[str], options: dict[str, Any], env: Mapping[str, str]
) -> list[str]:
    """Give the job the cards that its shell script pins, and return a note if there are any."""
    from tsq.core.shell.commands import place_of_line
    from tsq.core.task import pins
    from tsq.runner.scripts import shell_text

    words = argv[0].split() if options.get("shell") else argv
    cwd = with_the_code(options["cwd"], options)
    text = shell_text(words, cwd) if place_of_line(words) is None else ""
    if not pins.may_have_a_pin([text]):
        return []
    cards = pins.options_for_a_script(text, options, {**env, **options.get("env", {})})
    options |= cards
    return [pins.note_on_a_pin(**cards)] if cards else []


def _listed(
    points: list[dict[str, str]],
    params_text: str | None,
    given: Mapping[str, Any],
    options: dict[str, Any],
) -> Listed | None:
    """Put what `files()` and its like stand for into `options`. List the jobs, unless of a grid."""
    is_a_grid = not (points or options.keys() & _OPTIONS_THAT_LIST_JOBS)
    if is_a_grid and "(" not in str(given.get("param")):
        return None  # Without the slow imports below.
    from tsq.client.add.sources import read_sources

    sources = read_sources(given, with_the_code(options["cwd"], options))
    if sources.lists:
        options["param"] = sources.lists
    if is_a_grid:
        return None
    from tsq.client.add.members import members_of, rows_in_file

    if params_text is not None and points:
        raise UsageError("give params_file or a list of dicts, not both")
    rows = points if params_text is None else rows_in_file(params_text, options["params_file"])
    return members_of(rows, sources, options)


def _take_points(given: dict[str, Any]) -> list[dict[str, str]]:
    """Take `param` out of the options if it has a dict for each job, as Python may give it."""
    param = given.get("param")
    if not (isinstance(param, list) and any(isinstance(point, dict) for point in param)):
        return []
    for point in param:
        if not isinstance(point, dict):
            raise UsageError(f"param: {point!r:.60} is not a dict, such as {{'lr': 0.1}}")
    del given["param"]
    return param
