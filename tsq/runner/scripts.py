"""Reads the shell script that a job runs, and keeps tsq's directories on its PYTHONPATH."""

import os
import re
from collections.abc import Sequence

from tsq.core.shell import scripts
from tsq.core.shell.commands import place_of_line
from tsq.core.shell.python_path import kept_in_command, kept_in_shell_text
from tsq.core.text import quote, to_bytes, to_text
from tsq.core.units import KIB

_LONGEST_SCRIPT = 256 * KIB
_OWN_FILE = re.compile(r"(?<=\$\{)BASH_SOURCE(\[0\])?|(?<=\$)BASH_SOURCE\b")


def _read(path: str) -> str:
    """Return a script's text, or "" for anything else."""
    try:
        if not os.path.isfile(path) or os.path.getsize(path) > _LONGEST_SCRIPT:
            return ""
        with open(path, "rb") as file:
            content = file.read()
    except OSError:
        return ""
    return "" if b"\0" in content else to_text(content)


def _with_its_shell(argv: Sequence[str], cwd: str) -> Sequence[str]:
    """Return `./run.sh` as `/bin/bash ./run.sh`, and any other command as it is."""
    text = _read(os.path.join(cwd, argv[0])) if argv and "/" in argv[0] else ""
    return [*(scripts.interpreter_of(text) or ()), *argv]


def shell_text(argv: Sequence[str], cwd: str) -> str:
    """Return the line or the script that a command has a shell run, or "" if there is none."""
    if (line_at := place_of_line(argv)) is not None:
        return argv[line_at]
    argv = _with_its_shell(argv, cwd)
    script_at = scripts.place_of_script(argv)
    return "" if script_at is None else _read(os.path.join(cwd, argv[script_at]))


def with_python_path_kept(argv: Sequence[str], cwd: str, own: str, spare_file: str) -> list[str]:
    """Return a command in which no line, and not its script, takes `own` off PYTHONPATH.

    The user's script stays as it is. Its shell reads a changed copy in `spare_file` instead.
    """
    whole = _with_its_shell(argv, cwd)
    script_at = scripts.place_of_script(whole)
    text = "" if script_at is None else _read(os.path.join(cwd, whole[script_at]))
    changed = kept_in_shell_text(text, own)
    is_posix = not any(os.path.basename(word) in ("csh", "tcsh", "fish") for word in whole)
    may_run = len(whole) == len(argv) or os.access(os.path.join(cwd, argv[0]), os.X_OK)
    if changed == text or not (is_posix and may_run):
        return kept_in_command(argv, own)
    with open(os.open(spare_file, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        file.write(to_bytes(_OWN_FILE.sub("0", changed)))
    # After -c, the script's name is its $0 as before.
    return [*whole[:script_at], "-c", f'eval "$(cat {quote(spare_file)})"', *whole[script_at:]]
