"""Plain tables that fit the terminal. `list` cannot afford to import rich."""

import itertools
import unicodedata
from collections.abc import Collection, Iterator, Sequence

from tsq import console
from tsq.core.text import inert

# By state: a terminal's code for the colour, and its name.
COLOURS = {
    **dict.fromkeys(("succeeded", "free", "ok"), (32, "green")),
    **dict.fromkeys(("running", "leased"), (36, "cyan")),
    **dict.fromkeys(("held", "busy", "unknown", "warning"), (33, "yellow")),
    **dict.fromkeys(("failed", "lost", "quarantined", "problem"), (31, "red")),
    **dict.fromkeys(("cancelled", "skipped", "disabled"), (2, "dim")),
}
_GAP = "  "
_NARROWEST = 12
_WIDEST_IN_A_PIPE = 400
_NOTE_LINES = 3


def cell_width(text: str) -> int:
    if text.isascii():
        return len(text)
    wide = sum(unicodedata.east_asian_width(each) in "WF" for each in text)
    return len(text) + wide - sum(unicodedata.combining(each) > 0 for each in text)


def clip(text: str, width: int) -> str:
    if cell_width(text) <= width:
        return text
    text = text[:width]
    while text and cell_width(text) >= width:
        text = text[:-1]
    return text + "…"


def paint(text: str, state: str) -> str:
    if state in COLOURS and console.wants_colour():
        return f"\x1b[{COLOURS[state][0]}m{text}\x1b[0m"
    return text


def _fit(widths: list[int], elastic: Sequence[int], room: int) -> None:
    """Narrow the widest of the elastic columns until all fit, or none can give more."""
    while sum(widths) + len(_GAP) * (len(widths) - 1) > room:
        widest = max(elastic, key=lambda column: widths[column], default=None)
        if widest is None or widths[widest] <= _NARROWEST:
            return
        widths[widest] -= 1


def _wrap(note: str, width: int) -> Iterator[str]:
    for _ in range(_NOTE_LINES - 1):
        if cell_width(note) <= width:
            break
        first = clip(note, width)[:-1]
        first = first.rpartition(" ")[0] or first
        yield first
        note = note[len(first) :].lstrip()
    yield clip(note, width)


def render(
    header: Sequence[str],
    rows: Sequence[Sequence[str]],
    elastic: Sequence[str] = (),
    *,
    in_full: Collection[int] = (),
) -> Iterator[str]:
    """The last column is a note. One that does not fit goes under its row, as it matters most.

    So does the cell before it, of the rows at the places `in_full`.
    """
    room = console.terminal_width()
    table = [[clip(inert(cell), _WIDEST_IN_A_PIPE) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_width, column)) for column in zip(*table, strict=True)]
    if room:
        widths[-1] = min(widths[-1], max(_NARROWEST, room // 4))
        _fit(widths, [header.index(name) for name in elastic], room)
    note_column = sum(widths[:-1]) + len(_GAP) * (len(widths) - 1)
    state_column = header.index("STATE")
    note_above = None
    for place, (*cells, note) in enumerate(table, start=-1):
        below = ""
        if room and note is not table[0][-1] and note_column + cell_width(note) > room:
            note, below, note_above = (
                ("as above", "", note) if note == note_above else ("", note, note)
            )
        else:
            note_above = None
        padded = []
        for column, cell in enumerate(cells):
            cell = clip(cell, widths[column])
            padding = " " * (widths[column] - cell_width(cell))
            padded.append(padding + cell if column == 0 else cell + padding)
        line = _GAP.join([*padded, note]).rstrip()
        line = clip(line, room) if room else line
        yield line.replace(cells[state_column], paint(cells[state_column], cells[state_column]), 1)
        is_cut = place in in_full and cell_width(cells[-1]) > widths[-2]
        for text in filter(None, (cells[-1] * is_cut, below)):
            assert room
            indent = " " * min(widths[0] + len(_GAP), room // 4)
            for part in _wrap(text, max(1, room - len(indent))):
                yield indent + paint(part, "skipped")


def _widths(rows: Sequence[Sequence[str]]) -> list[int]:
    return [max(cell_width(inert(cell)) for cell in column) for column in zip(*rows, strict=True)]


def columns_that_fit(rows: Sequence[Sequence[str]], room: int | None) -> int:
    ends = itertools.accumulate(width + len(_GAP) for width in _widths(rows))
    return sum(room is None or end - len(_GAP) <= room for end in ends)


def render_whole(rows: Sequence[Sequence[str]], begins_with_id_and_state: bool) -> Iterator[str]:
    """With no cell cut, since half a number misleads."""
    widths = _widths(rows)
    for row in rows:
        cells = [
            (text := inert(cell)) + " " * (width - cell_width(text))
            for cell, width in zip(row, widths, strict=True)
        ]
        if begins_with_id_and_state:
            cells[:2] = row[0].rjust(widths[0]), paint(cells[1], row[1])
        yield _GAP.join(cells).rstrip()
