"""The client's half of `add`: what only the submitter's own process can know or check."""

from __future__ import annotations

import os
import resource
import sys
import time

from tsq.client.requests import ask
from tsq.core import values
from tsq.core.errors import TsqError, UsageError
from tsq.core.options import parse_options
from tsq.core.units import parse_time
from tsq.home import paths

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping, Sequence
    from typing import Any

    from tsq.core.job.record import Task
    from tsq.core.options import Options
    from tsq.core.sweep.members import Base, Variant
    from tsq.protocol import Added, AddJobs, FrontEnd, Submitter

    Command = str | Sequence[str | os.PathLike[str]]

MAX_WORD_BYTES = 131_071  # The kernel's limit for one argument.
_MAX_FILE_CHARACTERS = 32 << 20
_NOT_IN_THE_FIRST_RELEASE = {
    "after_each",
    "gpu_type",
    "ram",
    "group",
    "max_failures",
    "needs",
    "once",
    "preemptible",
    "ready",
}


def _portable(text: str) -> str:
    """The same bytes, as the daemon and the runner will spell them whatever the locale here."""
    return text if text.isascii() else os.fsencode(text).decode("utf-8", "surrogateescape")


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _environment() -> dict[str, str]:
    env = {_portable(name): _portable(value) for name, value in os.environ.items() if name}
    # Python sets this for itself when it starts in the C locale.
    if env.get("LC_CTYPE") == "C.UTF-8" and sys.flags.utf8_mode:
        del env["LC_CTYPE"]
        for entry in _read("/proc/self/environ").split(b"\0"):
            if entry.startswith(b"LC_CTYPE="):
                env["LC_CTYPE"] = os.fsdecode(entry.removeprefix(b"LC_CTYPE="))
    return env


def _submitter() -> Submitter:
    kinds = [name for name in vars(resource) if name.startswith("RLIMIT_")]
    limits = {name: resource.getrlimit(getattr(resource, name)) for name in kinds}
    return {
        "env": _environment(),
        # os.umask() reads it only by changing it, which other threads would notice.
        "umask": int(_read("/proc/self/status").partition(b"\nUmask:")[2].split()[0], 8),
        # No limit is sent and stored as -1, though Python 3.15 has another number for it.
        "rlimits": {name: [n if n < 1 << 63 else -1 for n in limits[name]] for name in kinds},
    }


def _absolute(directory: str) -> str:
    try:
        return _portable(os.path.realpath(os.path.abspath(os.path.expanduser(directory))))
    except FileNotFoundError:
        raise TsqError("the current directory is gone; cd to another, or use --cwd") from None


def prepare(command: Command, given: Mapping[str, Any], verb: str) -> tuple[list[str], Options]:
    """The command's words and the options, checked and in the form that the daemon takes."""
    given = dict(given)
    if verb in ("edit", "clone"):
        given |= {key: [] for key in ("after", "after_any") if given.get(key) == [""]}
    try:
        at = given.get("at")
        if at is not None and not isinstance(at, int | float):
            given["at"] = parse_time(str(at), time.time())
    except ValueError as error:
        raise UsageError(f"--at: {error}") from None
    options = parse_options(given, verb)
    try:
        argv = [_portable(word) for word in values.texts(command)]
        assignments = []
        while len(argv) > 1 and values.is_assignment(argv[0]):
            assignments.append(argv.pop(0))
        if assignments:
            options["env"] = options.get("env", {}) | values.environment(assignments)
    except ValueError as error:
        raise UsageError(f"in the command: {error}") from None
    if options.get("shell") and len(argv) != 1 and "from_file" not in options:
        raise UsageError("--shell takes the command as one argument; put it in quotes")
    _check_lengths(argv)
    if "cwd" in options or verb not in ("edit", "clone"):
        cwd = options.get("cwd", ".")
        # /./ marks where the typed part starts, since a {K} there may turn out to be absolute.
        options["cwd"] = f"{_absolute('.')}/./{cwd}" if cwd.startswith("{") else _absolute(cwd)
    return argv, options


def _check_lengths(words: Sequence[str]) -> None:
    if any(len(os.fsencode(word)) > MAX_WORD_BYTES for word in words if len(word) > 30_000):
        raise UsageError(f"an argument is over Linux's limit of {MAX_WORD_BYTES:,} bytes")


def _read_lines(path: str) -> list[list[str]]:
    from tsq.core.sweep.members import shell_lines

    name = "stdin" if path == "-" else path
    try:
        source = 0 if path == "-" else path
        with open(
            source, encoding="utf-8-sig", errors="surrogateescape", closefd=path != "-"
        ) as file:
            text = file.read(_MAX_FILE_CHARACTERS + 1)
    except OSError as error:
        raise TsqError(f"--from: cannot read {name}: {error.strerror}") from None
    if len(text) > _MAX_FILE_CHARACTERS:
        raise UsageError(f"--from: {name} is over the limit of 32M")
    if "\0" in text:
        raise TsqError(f"--from: {name} is not UTF-8 text; save it as UTF-8")
    if not (lines := shell_lines(text)):
        raise TsqError(f"--from: {name} holds no command")
    for line in lines if "\xa0" in text else ():
        if " " not in line and "\xa0" in line:  # Pasted from a web page.
            raise TsqError(f"--from: {name} has no-break spaces in {line[:60]!r}; use plain ones")
    _check_lengths(lines)
    return [[line] for line in lines]


def _find_missing(program: str, cwd: str, search_path: str) -> tuple[str, bool] | None:
    """What is missing, and whether it is a path, which an earlier job may well be about to make."""
    if not os.path.isdir(cwd):
        return f"the directory {cwd} does not exist", True
    places = [""] if "/" in program else search_path.split(":")
    candidates = [os.path.join(cwd, place, program) for place in places]
    if any(os.access(each, os.X_OK) and os.path.isfile(each) for each in candidates):
        return None
    if len(program.split()) > 1:
        raise UsageError(f"there is no program {program[:80]!r}; for a shell line, add --shell")
    if "/" not in program:
        here = f" (./{program} is here)" if os.path.isfile(f"{cwd}/{program}") else ""
        return f"{program!r} is not on your PATH{here}", False
    return (
        f"{program} {'is not executable' if os.path.exists(candidates[0]) else 'does not exist'}",
        True,
    )


def check_start(
    commands: Sequence[Sequence[str]],
    options: Options,
    env: Mapping[str, str] = os.environ,
    members: Sequence[Base] = (),
) -> tuple[str, bool] | None:
    search_path = options.get("env", {}).get("PATH", env.get("PATH", os.defpath))
    starts = [("bash" if options.get("shell") else commands[0][0], options["cwd"], search_path)]
    if ("param" in options or members) and "{" in "".join(starts[0]):
        from tsq.core.sweep.members import ALONE, expand

        starts = [
            (each.argv[0], each.cwd, each.env.get("PATH", search_path))
            for each in expand(commands[:1], options, members or ALONE)
        ]
    return next(filter(None, (_find_missing(*start) for start in dict.fromkeys(starts))), None)


def needs_new_verb(commands: Sequence[Sequence[str]], options: Options) -> bool:
    """Whether a released daemon would get this wrong. It then refuses the verb instead."""
    parameters = options.get("param", {})
    words = *commands, options.get("env", {}).values(), *parameters.values()
    return bool(
        options.keys() & _NOT_IN_THE_FIRST_RELEASE
        or options.get("vram") == values.AUTO
        or any("." in key for key in parameters)
        or any("{tsq." in word for some in words for word in some)
    )


class Submission:
    """One `add`, ready to send."""

    like: tuple[int, Task] | None = None  # The job that it is a clone of.
    members: Sequence[Base] = ()  # Its jobs, if they are listed one by one.

    def __init__(self, command: Command, given: Mapping[str, Any], verb: str = "add") -> None:
        argv, self.options = prepare(command, given, verb)
        if bool(argv) == ("from_file" in self.options):
            raise UsageError(
                "give a command or --from, not both"
                if argv
                else f"no command was given; try tsq {verb} -G 1 python train.py"
            )
        self.commands, self.context = [argv], _submitter()
        if not argv:
            self.commands = _read_lines(self.options["from_file"])
            self.options["shell"] = True
        self._check_sweep(given)

    def _check_sweep(self, given: Mapping[str, Any]) -> None:
        self.notes: list[str] = []
        if self.options.keys() & {"param", "from_file"}:
            from tsq.core.sweep.members import false_ranges, size

            size(self.commands, self.options)  # Refuses one that is too big to send.
            if not isinstance(given.get("param") or {}, dict):
                self.notes += false_ranges(self.options["param"])

    def variants(self, home: paths.Home) -> Iterator[Variant]:
        from tsq.core.sweep.members import expand

        if not (self.like or "after_each" in self.options):
            return expand(self.commands, self.options)
        from tsq.index.access import read_index
        from tsq.index.bases import bases_for

        with read_index(home) as index:
            bases = bases_for(index, self.options, self.like[1] if self.like else None)
        return expand(self.commands, self.options, bases)

    def _request(self, verbatim: bool) -> AddJobs:
        missing = (
            None if verbatim else check_start(self.commands, self.options, members=self.members)
        )
        return {
            "commands": self.commands,
            "options": self.options,
            "context": self.context,
            # The daemon parses these, which saves this process from importing a TOML parser.
            "settings": [
                "" if verbatim else paths.read_settings_text(paths.settings_path()),
                paths.settings_path(),
            ],
            "missing": missing[0] if missing else None,
            "may_be_built": bool(missing and missing[1]),
        }

    def _ask(self, home: paths.Home, asked: AddJobs) -> Added:
        verbatim = (asked["front_end"] or {}).get("verbatim")
        is_new = self.like or (not verbatim and needs_new_verb(self.commands, self.options))
        return ask(home, "add_jobs" if is_new else "add", asked)

    def send(
        self, home: paths.Home, *, dry_run: bool = False, front_end: FrontEnd | None = None
    ) -> Sequence[int]:
        """The jobs' ids, once they are on disk. `new` and `notes` then say more of them."""
        verbatim = bool(front_end and front_end.get("verbatim"))
        asked: AddJobs = {**self._request(verbatim), "front_end": front_end, "dry_run": dry_run}
        if self.options.keys() & {"param", "from_file", "after_each"} and not self.members:
            from tsq.client.add import hydra

            self.notes += hydra.warnings(self.variants(home))
        if self.options.get("snapshot") and not dry_run:
            from tsq.client.add.snapshot import discard, snapshot_for, warnings

            with snapshot_for(home, self.options["cwd"]) as snapshot:
                result = self._ask(home, {**asked, "snapshot": snapshot})
            result["notes"] += warnings(snapshot, self.commands[0])
            if not result["count"]:
                discard(home, snapshot["name"])
        else:
            result = self._ask(home, asked)
        self.notes += result["notes"]
        self.new = range(result["first"], result["first"] + result["count"])
        ids: Sequence[int] = result.get("ids", self.new)
        if left_out := len(ids) - len(self.new):
            self.notes.append(f"--once left out {left_out:,} of {len(ids):,}, which the queue has")
        return ids
