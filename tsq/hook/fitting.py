"""Shortens a message to what a service takes. Some drop a longer one, and others cut its end."""

from collections.abc import Sequence

from tsq.core.text import cut_to

_SHORTEST_LINE = 60


def _joined(lines: Sequence[str], log: Sequence[str]) -> str:
    return "\n".join([*lines, "", *log]).strip()


def fitted(body: str, log: Sequence[str], most: int) -> str:
    """Return the body with the end of a log below it, in at most so many characters.

    The log's oldest lines go first, since an error stands at its end. Then the body's longest
    lines are cut, so that many parameters crowd out neither the reason nor that error.
    """
    lines, log = body.split("\n"), list(log)
    while len(log) > 1 and len(_joined(lines, log)) > most:
        del log[0]
    longest = max(map(len, lines))
    while longest > _SHORTEST_LINE and len(_joined(lines, log)) > most:
        longest -= 1
        lines = [cut_to(line, longest) for line in lines]
    text = _joined(lines, log)
    return text if len(text) <= most else cut_to(_joined(lines, ()), most)
