"""Keeps tsq's own directories on `PYTHONPATH`, in a command or a script that would replace it."""

from collections.abc import Sequence

from tsq.core.shell.commands import commands_of_line, place_of_line, places_that_set, unquoted
from tsq.core.text import quote

_SETS_IT = "PYTHONPATH="


def kept_in_shell_text(text: str, own: str) -> str:
    if _SETS_IT not in text:
        return text
    pieces, copied_up_to = [], 0
    for command in commands_of_line(text):
        for place in places_that_set(_SETS_IT, [unquoted(word.text) for word in command.words]):
            word = command.words[place]
            if word.text.startswith(_SETS_IT) and word.text.count("PYTHONPATH") == 1:
                value_at = word.start + len(_SETS_IT)
                pieces += [text[copied_up_to:value_at], quote(own)]
                if word.end > value_at:  # An empty entry would stand for the job's directory.
                    pieces.append(":")
                copied_up_to = value_at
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
