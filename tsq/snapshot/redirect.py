"""Leads the absolute paths in a command or a script to the copy, if they name what it froze."""

import os
import re
from collections.abc import Mapping, Sequence

from tsq.core.shell.commands import place_of_line
from tsq.core.shell.scanner import Quoting, scan_as_far_as_possible
from tsq.core.text import quote
from tsq.snapshot.copy import Copy

_CHARACTERS = r"""[^\s"'`:;,|&()<>\[\]{}$*?\\]"""
_PATH = re.compile(
    rf"""(?:^|(?<=[\s"'`=:,(\[<>@]))(?P<home>~|\$HOME|\$\{{HOME\}})?(/{_CHARACTERS}+)"""
)
_ON_ANOTHER_HOST = re.compile(r"""(?:^|[\s"'])[^\s=/]+:$""")  # As in `rsync runs host:/data`.
# These say where the user and the tools are, and not where the code is.
_LEFT_ALONE = re.compile(r"HOME|OLDPWD|(TSQ|XDG|GIT|SLURM)_.*")


def _frozen(copy: Copy, path: str) -> str | None:
    """Return the copy of what an absolute path names, by whatever links, or None if it has none."""
    real = os.path.realpath(path)
    if not copy.stands_for(real):
        return None
    return copy.inside(real) + "/" * path.endswith("/")


def _as_shell_text(text: str, quoting: Quoting) -> str:
    if quoting is Quoting.NONE:
        return quote(text)
    if quoting is Quoting.DOUBLE:
        return re.sub(r'(["$`\\])', r"\\\1", text)
    return text if quoting is Quoting.VERBATIM else text.replace("'", "'\\''")


def in_shell_text(copy: Copy, text: str, home: str) -> str:
    scanner = scan_as_far_as_possible(text)

    def replace(match: re.Match[str]) -> str:
        is_remote = _ON_ANOTHER_HOST.search(text, max(0, match.start() - 100), match.start())
        frozen = _frozen(copy, (home if match["home"] else "") + match[2])
        quoting = scanner.quoting_at(match.start())
        if is_remote or frozen is None or quoting is Quoting.COMMENT:
            return match[0]
        return _as_shell_text(frozen, quoting)

    return _PATH.sub(replace, text)


def in_word(copy: Copy, word: str) -> str:
    """Redirect a word that is a path, or has paths in it as `--config=PATH` and `PATH:PATH` do."""
    start, slash, rest = word.partition("/")
    if slash and (not start or start.endswith("=")) and (whole := _frozen(copy, slash + rest)):
        return start + whole  # It may have spaces in it.
    if _ON_ANOTHER_HOST.match(start):
        return word
    return _PATH.sub(
        lambda match: (not match["home"] and _frozen(copy, match[2])) or match[0], word
    )


def in_command(copy: Copy, argv: Sequence[str], home: str) -> list[str]:
    line_at = place_of_line(argv)
    return [
        in_shell_text(copy, word, home) if place == line_at else in_word(copy, word)
        for place, word in enumerate(argv)
    ]


def in_variables(copy: Copy, env: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value if _LEFT_ALONE.fullmatch(name) else in_word(copy, value)
        for name, value in env.items()
    }
