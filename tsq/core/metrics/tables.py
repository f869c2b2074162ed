"""Reads tables whose first row names their columns. These see real lines, and no shapes."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tsq.core.metrics.counters import EPOCH_WORDS, STEP_WORDS
from tsq.core.metrics.pairs import NUMBER
from tsq.core.metrics.words import LONE_SPLIT
from tsq.core.scores import is_score

_MOST_COLUMNS = 24
_MOST_FIGURES = 200  # Of one table, but for those of its summing rows.
_LONGEST_HEADING = 40

_BORDER = re.compile(r"[|│┃║]")
_WORD = re.compile(r"\S+")
_PHRASE = re.compile(r"\S+(?: \S+)*")
_NUMBER = re.compile(rf"(?P<number>{NUMBER})%?(?: ?(?:±|\+/-) ?[\d.]+%?)?")
# What else fills a column of figures: `4.1G`, `3/100`, `00:12` or `-`
_LIKE_A_NUMBER = re.compile(
    r"[-+]?[\d.][\d.,:/]*(?:e[-+]?\d+)?[a-zA-Z%]{0,2}|-+|(?i:-?nan|none|n/a)"
)
_EPOCH_COLUMN = re.compile(rf"(?i){EPOCH_WORDS}|e")
_STEP_COLUMN = re.compile(rf"(?i){STEP_WORDS}|#")
_NAMES_ITS_ROW = re.compile(r"(?i)class|label|category|fold|task|seed|split|client")
_METRIC_COLUMN = re.compile(r"(?i)(?:\w+ )?metrics?")
_VALUE_COLUMN = re.compile(r"(?i)values?|score|result")
_SAYS_NOTHING = re.compile(r"(?i)all|overall|none|\W*")
_SUMS_UP = re.compile(r"(?i)avg|average|mean|total|accuracy")


class Cell(NamedTuple):
    text: str
    start: int
    end: int


class Figure(NamedTuple):
    name: tuple[str, ...]
    value: str
    label: tuple[str, ...] = ()


class Row(NamedTuple):
    figures: list[Figure]
    epoch: str | None = None
    step: str | None = None


def _cells(pattern: re.Pattern[str], text: str) -> list[Cell]:
    plain = text.rstrip(": ").replace("|", " ")
    return [Cell(each[0], *each.span()) for each in pattern.finditer(plain)]


def _between_borders(text: str) -> list[str]:
    cells = [cell.strip() for cell in _BORDER.split(text.strip())]
    return cells[not cells[0] : len(cells) - (not cells[-1])]


def may_be_a_header(shape: str) -> bool:
    """Return whether a masked shape is a row of names, of which one is a score's."""
    has_borders = len(_BORDER.findall(shape)) >= 2
    if not (has_borders or re.search(r"\S(?: {2,}|\t)\S", shape)) or re.search(r"=|: +\S", shape):
        return False
    names = _between_borders(shape) if has_borders else shape.replace("|", " ").split()
    if not 2 <= sum(map(bool, names)) <= _MOST_COLUMNS or any(map(_NUMBER.fullmatch, names)):
        return False
    is_telling = any(is_score(name) or _METRIC_COLUMN.fullmatch(name) for name in names)
    is_telling |= all(map(LONE_SPLIT.fullmatch, filter(None, names)))
    return is_telling and max(map(len, names)) <= _LONGEST_HEADING


def _with_their_groups(names: Sequence[str]) -> list[tuple[str, tuple[str, ...]]]:
    """Read Ultralytics' `Box(P R mAP50) Mask(P R mAP50)` as names that each have a label."""
    found = []
    group: tuple[str, ...] = ()
    for name in names:
        if "(" in name and ")" not in name:
            opening, _, name = name.partition("(")
            group = (opening,)
        closes = name.endswith(")") and "(" not in name
        found.append((name.removesuffix(")") if closes else name, group))
        if closes:
            group = ()
    return found


class Table:
    """One table, from its header on. It is given lines whose prefixes and bars are blank."""

    def __init__(self, header: str) -> None:
        self._header = header
        self._has_borders = len(_BORDER.findall(header)) >= 2
        self._names_above: list[str] = []  # A blank cell at a row's start repeats the one above.
        self._figures = 0
        names = _between_borders(header) if self._has_borders else header.split()
        # Its rows come one by one, with other output between them.
        self.is_a_history = bool(
            _EPOCH_COLUMN.fullmatch(names[0]) or _STEP_COLUMN.fullmatch(names[0])
        )

    def row(self, text: str) -> Row | None:
        """Return what a line holds, or None if it is no row of this table."""
        cells = self._by_borders(text) if self._has_borders else self._by_spaces(text)
        if cells is None or not any(_NUMBER.fullmatch(cell) for _, cell in cells):
            return None
        counted = {"epoch": _EPOCH_COLUMN, "step": _STEP_COLUMN}
        counters = {
            counter: number[0]
            for column, cell in cells
            for counter, pattern in counted.items()
            if pattern.fullmatch(column) and (number := re.match(r"\d+(?:\.\d+)?", cell))
        }
        if self.is_a_history and not counters:
            return None
        figures = list(self._figures_in(cells))
        self._figures += len(figures)
        if self._figures > _MOST_FIGURES and not self.is_a_history:
            figures = [each for each in figures if _SUMS_UP.search(" ".join(each.name))]
        return Row(figures, **counters)

    def _by_borders(self, text: str) -> list[tuple[str, str]] | None:
        """Return each cell with the name of its column."""
        names, cells = _between_borders(self._header), _between_borders(text)
        if len(names) != len(cells):
            return None
        for place, above in enumerate(self._names_above):
            if cells[place] or (_LIKE_A_NUMBER.fullmatch(above) and place == 0):
                break
            cells[place] = above
        self._names_above = cells
        return list(zip(names, cells, strict=True))

    def _by_spaces(self, text: str) -> list[tuple[str, str]] | None:
        """Return each cell with the name of its column. The row's own name has the column ""."""
        words = [cell for cell in _cells(_WORD, text) if cell.text != "+"]  # It marks a new best.
        first = len(words)
        while first and _LIKE_A_NUMBER.fullmatch(words[first - 1].text):
            first -= 1
        title, values = [cell.text for cell in words[:first]], words[first:]
        if not values or len(title) > 5 or any(":" in word or "=" in word for word in title):
            return None
        columns = _cells(_PHRASE, self._header)
        if len(columns) < len(values) <= len(_cells(_WORD, self._header)):
            columns = _cells(_WORD, self._header)
        if len(values) == len(columns) + 1 and not title:  # The row is named by a number.
            title, values = [values[0].text], values[1:]
        if len(values) == len(columns) or (title and len(values) == len(columns) - 1):
            names = [column.text for column in columns[-len(values) :]]
        else:  # Some cells are empty, so only their places can tell.
            names = [_column_over(value, columns) for value in values]
        if len(values) > len(columns) or not all(names):
            return None
        return [("", " ".join(title)), *zip(names, (each.text for each in values), strict=True)]

    def _figures_in(self, cells: Sequence[tuple[str, str]]) -> Iterator[Figure]:
        title, numbers = [], []
        has_a_value_column = any(_VALUE_COLUMN.fullmatch(column) for column, _ in cells)
        names_its_metric = any(_METRIC_COLUMN.fullmatch(column) for column, _ in cells)
        columns = _with_their_groups([column for column, _ in cells])
        for (column, group), (_, cell) in zip(columns, cells, strict=True):
            number = _NUMBER.fullmatch(cell)
            if number and cell.isdigit() and _NAMES_ITS_ROW.fullmatch(column):
                title.append(f"{column} {cell}")
            elif number and column:
                if is_score(column) or not number["number"].replace(",", "").isdigit():
                    numbers.append((column, group, number["number"]))
            elif not _SAYS_NOTHING.fullmatch(cell) and (
                not column or not _LIKE_A_NUMBER.fullmatch(cell)
            ):
                title.append(cell.strip("- "))
        for column, group, value in numbers:
            if _EPOCH_COLUMN.fullmatch(column) or _STEP_COLUMN.fullmatch(column):
                continue
            if title and LONE_SPLIT.fullmatch(column):
                yield Figure((column, *title), value)
            elif title and is_score(title[-1]) and len(numbers) == 1:
                yield Figure(tuple(title), value)
            elif title and names_its_metric and has_a_value_column:
                suffix = () if _VALUE_COLUMN.fullmatch(column) else (column,)
                yield Figure((*title, *suffix), value)
            elif title and names_its_metric:
                yield Figure(tuple(title), value, (column,))
            else:
                yield Figure((*title, column), value, group)


def _column_over(value: Cell, columns: Sequence[Cell]) -> str:
    over = [each.text for each in columns if each.start < value.end and value.start < each.end]
    return over[0] if len(over) == 1 else ""
