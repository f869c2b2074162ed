"""What only the process that adds a job can know: its environment, its directory and its stdin."""

from __future__ import annotations

import os
import resource
import sys

from tsq.api import link
from tsq.api.plain import plain, plain_options
from tsq.core.errors import TsqError, UsageError
from tsq.home.paths import Home

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from tsq.api.link import Place

_MAX_FILE_CHARACTERS = 32 << 20
_NO_LIMIT = -1
# For a command line that is tried on several machines. A pipe can be read only once.
kept_texts: dict[str, str] = {}


def _portable(text: str) -> str:
    """Return the same bytes as the daemon and the runner spell them, whatever the locale here."""
    try:
        return text if text.isascii() else os.fsencode(text).decode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        return text  # The client refuses it if it has no bytes in UTF-8 either.


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _environment() -> dict[str, str]:
    env = {_portable(name): _portable(value) for name, value in os.environ.items() if name}
    env.pop("TSQ_HOST", None)  # A job's own queue is the one that it runs in.
    # Python sets this for itself when it starts in the C locale.
    if env.get("LC_CTYPE") == "C.UTF-8" and sys.flags.utf8_mode:
        del env["LC_CTYPE"]
        for entry in _read("/proc/self/environ").split(b"\0"):
            if entry.startswith(b"LC_CTYPE="):
                env["LC_CTYPE"] = os.fsdecode(entry.removeprefix(b"LC_CTYPE="))
    return env


def _umask() -> int:
    if after_label := _read("/proc/self/status").partition(b"\nUmask:")[2]:
        return int(after_label.split()[0], 8)
    # gVisor does not show it. This reads it by changing it, which other threads might notice.
    umask = os.umask(0o077)
    os.umask(umask)
    return umask


def _limits() -> dict[str, list[int]]:
    limits = {}
    for name in vars(resource):
        if name.startswith("RLIMIT_"):
            soft_and_hard = resource.getrlimit(getattr(resource, name))
            # Python 3.15 has a huge number for no limit, where earlier ones have -1.
            limits[name] = [each if each < 1 << 63 else _NO_LIMIT for each in soft_and_hard]
    return limits


def describe(home: Place) -> dict[str, Any]:
    """Return what a job inherits: from this process, or on another machine from a login there."""
    if not (isinstance(home, Home) or home.is_twin):
        return dict(link.call(home, "submitter"))
    return {"env": _environment(), "umask": _umask(), "rlimits": _limits()}


def call_with(home: Place, method: str, options: dict[str, Any], **arguments: Any) -> Any:
    """Call a method that takes the options of `options_from_here`."""
    if isinstance(home, Home):
        return link.call(home, method, options=options, **arguments)
    from tsq.api import remote

    return remote.call_with(home, method, options, arguments)


def words_of(command: Any) -> list[Any]:
    """Return a command as a list, with numbers as text. The client refuses what is no word."""
    words = []
    for given in command if isinstance(command, list | tuple) else [command]:
        if isinstance(given, bytes) or hasattr(given, "id"):
            raise UsageError(f"in the command: {given!r} is not text")
        word = plain(given)
        if type(word) in (int, float):
            word = str(given)
        words.append(_portable(word) if isinstance(word, str) else word)
    return words


def absolute(directory: str) -> str:
    try:
        return _portable(os.path.realpath(os.path.abspath(os.path.expanduser(directory))))
    except FileNotFoundError:
        raise TsqError("the current directory is gone; cd to another, or use --cwd") from None


def options_from_here(given: Mapping[str, Any], *, default_cwd: str | None) -> dict[str, Any]:
    """Return the options as plain data, with the directory made absolute."""
    options = plain_options(given)
    cwd = options.get("cwd", default_cwd)
    if isinstance(cwd, str) and cwd.startswith("{"):
        # /./ marks where the typed part starts, since a {K} there may turn out to be absolute.
        options["cwd"] = f"{absolute('.')}/./{cwd}"
    elif isinstance(cwd, str) and "\0" not in cwd:
        options["cwd"] = absolute(cwd)
    return options


def read_text(path: str, what: str) -> str:
    """Return what a file holds that the user has named with `what`. `-` is stdin."""
    if path in kept_texts:
        return kept_texts[path]
    is_stdin = path == "-"
    name = "stdin" if is_stdin else path
    try:
        with open(
            0 if is_stdin else path,
            encoding="utf-8-sig",
            errors="surrogateescape",
            closefd=not is_stdin,
        ) as file:
            text = file.read(_MAX_FILE_CHARACTERS + 1)
    except OSError as error:
        raise TsqError(f"{what}: cannot read {name}: {error.strerror}") from None
    if len(text) > _MAX_FILE_CHARACTERS:
        raise UsageError(f"{what}: {name} is over the limit of 32M")
    return text


def files_named_in(options: Mapping[str, Any], has_a_command: bool) -> dict[str, str | None]:
    """Read those of `--from` and `--params`. The client refuses what is no path."""
    found: dict[str, str | None] = {}
    paths = {name: each for name, each in options.items() if type(each) is str and "\0" not in each}
    if (path := paths.get("from_file")) is not None and not has_a_command:
        found["from_text"] = read_text(path, "--from")
        found["from_path"] = None if path == "-" else _portable(os.path.abspath(path))
    if (path := paths.get("params_file")) is not None:
        found["params_text"] = read_text(path, "--params")
    return found
