"""Reads the file of `--from`, with bash's help."""

import re
import subprocess
from collections.abc import Mapping

from tsq.client.add.command import check_lengths
from tsq.core.errors import TsqError
from tsq.core.shell.lines import BadLine
from tsq.core.sweep.job_file import JobFile, read_job_file
from tsq.core.text import inert, to_bytes, to_text

_BASH_SECONDS = 60


def _bash(env: Mapping[str, str], script: str, *options: str) -> subprocess.CompletedProcess[bytes]:
    try:
        return subprocess.run(
            ["bash", *options],
            input=to_bytes(script),
            env={to_bytes(name): to_bytes(value) for name, value in env.items()},
            capture_output=True,
            timeout=_BASH_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise TsqError(f"--from cannot run bash: {error}") from None


def _check_syntax(text: str, env: Mapping[str, str]) -> None:
    """Refuse a file that bash itself could not read. With -n it runs nothing."""
    checked = _bash({**env, "LC_ALL": "C"}, text, "-n", "-O", "extglob")
    if checked.returncode and (found := re.search(r"line (\d+): (.*)", to_text(checked.stderr))):
        raise BadLine(int(found[1]), f"is no command for bash: {found[2]:.100}")


def jobs_in(
    text: str, typed_path: str, path: str | None, env: Mapping[str, str], dry_run: bool
) -> JobFile:
    """Return the file's jobs, or refuse all of it. `path` is absolute, or None for stdin."""
    name = "stdin" if typed_path == "-" else typed_path
    if "\0" in text:
        raise TsqError(f"--from: {name} is not UTF-8 text; save it as UTF-8")

    def evaluate(expansion: str) -> str:
        return to_text(_bash(env, f'printf %s "{expansion}"').stdout)

    try:
        found = read_job_file(text, path, None if dry_run else evaluate)
        _check_syntax(text, env)
    except BadLine as error:
        raise TsqError(inert(f"--from: {name}, {error}")) from None
    if not found.jobs:
        raise TsqError(f"--from: {name} holds no command")
    check_lengths(found.jobs)
    return found
