"""Keeps tsq's own directories on `PYTHONPATH`, in a command or a script that would replace it."""

import re
from collections.abc import Sequence

from tsq.core.shell.commands import commands_of_line, place_of_line, places_that_set, unquoted
from tsq.core.shell.scanner import Quoting, scan_as_far_as_possible
from tsq.core.text import quote

USERS_OWN = "TSQ_USERS_PYTHONPATH"  # The variable that has PYTHONPATH as the user had it.
_SETS_IT = "PYTHONPATH="
_READS_IT = re.compile(r"\$\{?PYTHONPATH\b(?!#)")
_WITH_A_DEFAULT = re.compile(r"(?<=\$\{)PYTHONPATH(?=:?-[^}])")


def _with_users_own_value(text: str, own: str) -> str:
    """Keep tsq's entries out of a word that takes the variable for a path, as `cd $PYTHONPATH`."""
    scanner = scan_as_far_as_possible(text)

    def replace(match: re.Match[str]) -> str:
        is_expanded = scanner.quoting_at(match.start()) in (Quoting.NONE, Quoting.DOUBLE)
        is_in_a_list = ":" in (text[match.start() - 1], text[match.end() : match.end() + 1])
        if not is_expanded or is_in_a_list or text[match.start() - 1] == "\\":
            return match[0]
        return "${PYTHONPATH#" + quote(own) + ":}"

    return re.sub(r"\$PYTHONPATH\b|\$\{PYTHONPATH\}", replace, text)


def kept_in_shell_text(text: str, own: str) -> str:
    if "PYTHONPATH" not in text:
        return text
    text = _with_users_own_value(text, own)
    pieces, copied_up_to = [], 0
    is_the_first = True
    for command in commands_of_line(text):
        for place in places_that_set(_SETS_IT, [unquoted(word.text) for word in command.words]):
            word = command.words[place]
            value = word.text.removeprefix(_SETS_IT)
            if is_the_first:  # Its default is for when the user has set none, whatever tsq has.
                value = _WITH_A_DEFAULT.sub(USERS_OWN, value)
            is_the_first = False
            if word.text.startswith(_SETS_IT) and not (
                _READS_IT.search(value) or value.startswith(quote(own))
            ):
                # An empty entry would stand for the job's directory.
                entries = ":".join(filter(None, [quote(own), value]))
                pieces += [text[copied_up_to : word.start], _SETS_IT, entries]
                copied_up_to = word.end
    return "".join([*pieces, text[copied_up_to:]])


def kept_in_command(argv: Sequence[str], own: str) -> list[str]:
    words = list(argv)
    line_at = place_of_line(argv)
    if line_at is not None:
        words[line_at] = kept_in_shell_text(argv[line_at], own)
    for place in places_that_set(_SETS_IT, argv[:line_at]):
        value = argv[place].removeprefix(_SETS_IT)
        words[place] = _SETS_IT + ":".join(filter(None, [own, value]))
    return words
