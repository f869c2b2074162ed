"""Draws plain tables that fit the terminal. `list` cannot afford to import rich."""

import itertools
import unicodedata
from collections.abc import Collection, Iterator, Sequence

from tsq import console
from tsq.core.text import inert

# The colour of each state of a job, a card or a check.
COLOURS = {
    **dict.fromkeys(("succeeded", "free", "ok"), "green"),
    **dict.fromkeys(("running", "leased"), "cyan"),
    **dict.fromkeys(("held", "busy", "unknown", "warning"), "yellow"),
    **dict.fromkeys(("failed", "lost", "quarantined", "problem"), "red"),
    **dict.fromkeys(("cancelled", "skipped", "stopped", "disabled"), "dim"),
}
_TERMINAL_CODES = {"green": 32, "cyan": 36, "yellow": 33, "red": 31, "dim": 2}
_GAP = "  "
_NARROWEST = 12  # No column is narrowed beyond this.
_WIDEST_CELL = 400  # Even in a pipe.
_MOST_LINES_BELOW = 3  # For one text that goes under its row.


def cell_width(text: str) -> int:
    """Return how many columns of a terminal the text takes."""
    if text.isascii():
        return len(text)
    wide = sum(unicodedata.east_asian_width(each) in "WF" for each in text)
    return len(text) + wide - sum(unicodedata.combining(each) > 0 for each in text)


def clip(text: str, width: int) -> str:
    """Cut the text to this many columns, ending it with an ellipsis if anything is lost."""
    if cell_width(text) <= width:
        return text
    text = text[:width]
    while text and cell_width(text) >= width:
        text = text[:-1]
    return text + "…"


def _in_colour(text: str, colour: str) -> str:
    return f"\x1b[{_TERMINAL_CODES[colour]}m{text}\x1b[0m" if console.wants_colour() else text


def paint(text: str, state: str) -> str:
    """Give the text the colour of this state, if it has one and the output wants colours."""
    return _in_colour(text, COLOURS[state]) if state in COLOURS else text


def bar(filled: int, length: int) -> str:
    return "█" * filled + "░" * (length - filled)


def _fit(widths: list[int], elastic: Sequence[int], room: int) -> None:
    """Narrow the widest of the elastic columns until all fit, or none can give more."""
    while sum(widths) + len(_GAP) * (len(widths) - 1) > room:
        widest = max(elastic, key=lambda column: widths[column], default=None)
        if widest is None or widths[widest] <= _NARROWEST:
            return
        widths[widest] -= 1


def _wrap(note: str, width: int) -> Iterator[str]:
    """Break a text into a few lines, at spaces where possible, and cut what is left over."""
    for _ in range(_MOST_LINES_BELOW - 1):
        if cell_width(note) <= width:
            break
        fitting = clip(note, width).removesuffix("…")
        whole_words, _, _ = fitting.rpartition(" ")
        first = whole_words or fitting
        yield first
        note = note[len(first) :].lstrip()
    yield clip(note, width)


def _line(cells: Sequence[str], note: str, widths: Sequence[int]) -> str:
    """Cut and pad each cell to its column. The first, which holds numbers, is aligned right."""
    padded = []
    for column, cell in enumerate(cells):
        text = clip(cell, widths[column])
        padding = " " * (widths[column] - cell_width(text))
        padded.append(padding + text if column == 0 else text + padding)
    return _GAP.join([*padded, note]).rstrip()


def _lines_below(text: str, first_width: int, room: int) -> Iterator[str]:
    """Yield the lines of a text that goes under its row, indented past the first column."""
    indent = " " * min(first_width + len(_GAP), room // 4)
    for part in _wrap(text, max(1, room - len(indent))):
        yield indent + _in_colour(part, "dim")


def render(
    header: Sequence[str],
    rows: Sequence[Sequence[str]],
    elastic: Sequence[str] = (),
    *,
    in_full: Collection[int] = (),
) -> Iterator[str]:
    """Yield the lines of a table that has a STATE column, and whose last column is a note.

    On a terminal, the columns named in `elastic` are narrowed to fit. A note that does not fit
    goes under its row, since it matters most. In the rows whose indices are `in_full`, so does
    the cell before the note.
    """
    room = console.terminal_width()
    table = [[clip(inert(cell), _WIDEST_CELL) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_width, column)) for column in zip(*table, strict=True)]
    if room:
        widths[-1] = min(widths[-1], max(_NARROWEST, room // 4))
        _fit(widths, [header.index(name) for name in elastic], room)
    *cell_widths, _ = widths
    note_starts_at = sum(cell_widths) + len(_GAP) * len(cell_widths)
    state_column = header.index("STATE")

    def draw(cells: Sequence[str], note: str) -> str:
        line = _line(cells, note, cell_widths)
        if room:
            line = clip(line, room)
        state = cells[state_column]
        return line.replace(state, paint(state, state), 1)

    *headings, note_heading = table[0]
    yield draw(headings, note_heading)
    long_note_above = None
    for row_index, (*cells, note) in enumerate(table[1:]):
        if not room:
            yield draw(cells, note)
            continue
        below = []
        if row_index in in_full and cell_width(cells[-1]) > cell_widths[-1]:
            below.append(cells[-1])
        is_long = note_starts_at + cell_width(note) > room
        if not is_long:
            yield draw(cells, note)
        elif note == long_note_above:
            yield draw(cells, "as above")
        else:
            yield draw(cells, "")
            if note:
                below.append(note)
        long_note_above = note if is_long else None
        for text in below:
            yield from _lines_below(text, cell_widths[0], room)


def _widths(rows: Sequence[Sequence[str]]) -> list[int]:
    return [max(cell_width(inert(cell)) for cell in column) for column in zip(*rows, strict=True)]


def columns_that_fit(rows: Sequence[Sequence[str]], room: int | None) -> int:
    """Return how many columns, from the left, fit uncut in `room`. All do if that is None."""
    widths = _widths(rows)
    if room is None:
        return len(widths)
    ends = itertools.accumulate(width + len(_GAP) for width in widths)
    return len([end for end in ends if end - len(_GAP) <= room])


def render_whole(rows: Sequence[Sequence[str]], begins_with_id_and_state: bool) -> Iterator[str]:
    """Yield the lines of a table in which no cell is cut, since half a number misleads."""
    widths = _widths(rows)
    for row in rows:
        cells = []
        for cell, width in zip(row, widths, strict=True):
            text = inert(cell)
            cells.append(text + " " * (width - cell_width(text)))
        if begins_with_id_and_state:
            job_id, state = row[:2]
            cells[0] = job_id.rjust(widths[0])
            cells[1] = paint(cells[1], state)
        yield _GAP.join(cells).rstrip()
