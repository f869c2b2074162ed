"""Reads the file of `--params`, which has a row for each job. Every value keeps its spelling."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from tsq.core.sweep.parameters import MAX_JOBS, TOO_MANY, is_a_key
from tsq.core.text import count

Row = dict[str, str]
# A row as it was read, and where it stands, such as "line 3".
_Placed = tuple[str, Any]

_DECIMAL_COMMA = re.compile(r"-?\d+,\d+(?:[eE][-+]?\d+)?")
_NEEDS_NO_QUOTES = re.compile(r"[\w.+-]+")
_MOST_VALUES_IN_A_ROW = 10_000  # YAML's aliases can make very many of a short text.


class _Bare(str):
    """A value that had no quotes around it."""


def _table(text: str, delimiters: str) -> Iterator[_Placed]:
    skipped = 0
    if declared := re.match(r"sep=(.)\n", text):  # Excel's way to name the delimiter.
        text, delimiters, skipped = text[declared.end() :], declared[1], 1
    header = text.lstrip(delimiters + " \n").partition("\n")[0]
    delimiter = max(delimiters, key=header.count)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    names: list[str] = []
    try:
        for raw in reader:
            place, cells = f"line {reader.line_num + skipped}", [cell.strip() for cell in raw]
            if any(cells) and not names:
                names = _header(cells)
            elif any(cells):
                yield place, _row_of_cells(place, names, cells, delimiter)
    except csv.Error as error:
        raise ValueError(f"line {reader.line_num + skipped} is no CSV: {error}") from None


def _header(cells: list[str]) -> list[str]:
    """A spreadsheet may save empty columns beside the table."""
    _unique((name, None) for name in cells if name)
    return cells[: max(number for number, name in enumerate(cells, 1) if name)]


def _row_of_cells(place: str, names: list[str], cells: list[str], delimiter: str) -> Row:
    width = len(names)
    if len(cells) < width or any(cells[width:]):
        raise ValueError(f"{place} has {count(len(cells), 'value')}, and the header {width}")
    if cells[0].startswith("#") and not re.fullmatch(r"#[0-9a-fA-F]{3,8}", cells[0]):
        raise ValueError(f"{place} begins with #, and a table has no comments; delete it")
    if "" in names and any(cell and not name for name, cell in zip(names, cells, strict=False)):
        raise ValueError(f"{place} has a value in a column that the header does not name")
    if delimiter != "," and (odd := next(filter(_DECIMAL_COMMA.fullmatch, cells), None)):
        raise ValueError(f"{place} has {odd}; save it with decimal points, or a list as [{odd}]")
    return {name: cell for name, cell in zip(names, cells, strict=False) if name}


def _unique(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    entries = {}
    for key, value in pairs:
        if key in entries:
            raise ValueError(f"{key!r:.40} is there twice")
        entries[key] = value
    return entries


_JSON = json.JSONDecoder(
    parse_int=_Bare, parse_float=_Bare, parse_constant=_Bare, object_pairs_hook=_unique
)


def _json(text: str) -> Iterator[_Placed]:
    """Read a list of objects, or objects that follow each other, as in JSON Lines."""
    position, number, next_value = 0, 0, re.compile(r"\S")
    while found := next_value.search(text, position):
        try:
            value, position = _JSON.raw_decode(text, found.start())
        except json.JSONDecodeError as error:
            raise ValueError(f"line {error.lineno} is no JSON: {error.msg}") from None
        for row in value if isinstance(value, list) else [value]:
            yield f"row {(number := number + 1)}", row


def _yaml(text: str) -> Iterator[_Placed]:
    import yaml

    if len(re.findall(r"(?m)^- ", text)) > MAX_JOBS:  # Reading it all would take a while.
        raise ValueError(f"it is {TOO_MANY}")

    def value_of(node: Any, budget: list[int]) -> Any:
        budget[0] -= 1
        if budget[0] < 0:
            raise ValueError(f"line {node.start_mark.line + 1} has too many values")
        if isinstance(node, yaml.ScalarNode):
            return node.value if node.style else _Bare(node.value)
        if isinstance(node, yaml.SequenceNode):
            return [value_of(each, budget) for each in node.value]
        entries = _unique((str(key.value), value_of(each, budget)) for key, each in node.value)
        merged = entries.pop("<<", [])
        bases = merged if isinstance(merged, list) else [merged]
        return {key: each for base in (*bases[::-1], entries) for key, each in dict(base).items()}

    try:
        for document in yaml.compose_all(text, yaml.CBaseLoader):
            for node in document.value if isinstance(document, yaml.SequenceNode) else [document]:
                yield f"line {node.start_mark.line + 1}", value_of(node, [_MOST_VALUES_IN_A_ROW])
    except yaml.YAMLError as error:
        raise ValueError(f"it is no YAML: {' '.join(str(error).split())}") from None


def _as_text(value: Any, is_within: bool = False) -> str:
    """Write a list as JSON, Python and Hydra all read it."""
    if isinstance(value, list):
        return f"[{','.join(_as_text(each, is_within=True) for each in value)}]"
    if isinstance(value, dict):
        entries = (f"{json.dumps(key)}:{_as_text(value[key], is_within=True)}" for key in value)
        return "{" + ",".join(entries) + "}"
    is_bare = isinstance(value, _Bare) and _NEEDS_NO_QUOTES.fullmatch(value)
    if isinstance(value, str) and (is_bare or not is_within):
        return str(value)
    return json.dumps(value, ensure_ascii=False)


def _flat(entries: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in entries.items():
        if isinstance(value, str):
            yield prefix + key, str(value)
        elif isinstance(value, dict) and value:
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, _as_text(value)


def _rows_as_read(text: str, name: str) -> Iterator[_Placed]:
    """Go by the file's name, or else by how it begins."""
    ending, start = name.rpartition(".")[2].lower(), text.lstrip()[:2]
    if ending in ("yaml", "yml"):
        return _yaml(text)
    if ending in ("json", "jsonl", "ndjson") or start.startswith(("[", "{")):
        return _json(text)
    if start in ("- ", "--"):
        return _yaml(text)
    return _table(text, "\t" if ending == "tsv" else ",;\t")


def _check_names(row: Row) -> None:
    for key in row:
        if not is_a_key(key):
            raise ValueError(f"{key!r:.40} cannot name a parameter, as lr or batch_size can")


def read_rows(text: str, name: str) -> list[Row]:
    """Raise ValueError, with the place, unless every row has the same parameters."""
    if "\0" in text or re.search("[\udc80-\udcff]", text):
        raise ValueError("it is not UTF-8 text; save it as UTF-8")
    rows: list[Row] = []
    try:
        for place, entries in _rows_as_read(text, name):
            if not (isinstance(entries, dict) and entries):
                raise ValueError(f"{place} must give names their values, as in lr: 0.1")
            if len(rows) == MAX_JOBS:
                raise ValueError(f"it is {TOO_MANY}")
            rows.append(row := _unique(_flat(entries)))
            if len(rows) == 1:
                _check_names(row)
            elif row.keys() != rows[0].keys():
                key = min(row.keys() ^ rows[0].keys())
                lack = "has no" if key in rows[0] else "has what the first row lacks:"
                raise ValueError(f"{place} {lack} {key}")
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not rows:
        raise ValueError("it has no rows; write the names in one line, and each job's values below")
    if len(rows) == 1 and all(value.startswith("[") for value in rows[0].values()):
        raise ValueError("it has lists in place of rows; for every combination, use --param")
    return rows
