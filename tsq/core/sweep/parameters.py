"""Reads the lists of values that `--param` gives."""

import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence

from tsq.core import values

MAX_JOBS = 100_000
TOO_MANY = f"over the limit of {MAX_JOBS:,} jobs in one sweep"
_MOST_WARNINGS = 3
# What stands for other values. With a backslash before it, it is just text.
FUNCTION = re.compile(r"(?:files|lines|uniform|loguniform|randint)\(.*\)", re.DOTALL)
# As in 1..5 or 0..100..10. The step cannot be zero, and its sign is ignored.
_RANGE = re.compile(
    r"(?P<first>-?\d{1,18})\.\.(?P<last>-?\d{1,18})(?:\.\.-?(?!0+$)(?P<step>\d{1,18}))?"
)
# As in 0.1..0.5 or {1..5}.
_LIKE_A_RANGE = re.compile(r"[{(\[]?[-\d.e]{0,40}\d ?\.\.[-\d.e =]{0,40}[})\]]?")
# As in 1-5 or 1:5.
_LIKE_A_SPAN = r"\d{1,3}[-:]\d{1,3}"
# An escaped comma, a quoted string, or any one character. A quote after a letter is an apostrophe.
_TOKEN = r"""\\,|"[^"]*"|(?<!\w)'[^']*'|."""
_KEY = re.compile(r"[A-Za-z_]\w*(?:[.-]\w+)*", re.ASCII)

# Given a parameter's name and a `FUNCTION`, it returns the values.
Evaluate = Callable[[str, str], list[str]]


def is_a_key(text: str) -> bool:
    return bool(_KEY.fullmatch(text)) and not text.startswith("tsq.")


def _split(listing: str) -> list[str]:
    """Split a list of values at its commas, except those escaped, in brackets or in quotes."""
    parts: list[list[str]] = [[]]
    depth = 0
    for token in re.findall(_TOKEN, listing, re.DOTALL):
        if token == "," and depth == 0:
            parts.append([])
            continue
        if token in ("(", "[", "{"):
            depth += 1
        elif token in (")", "]", "}") and depth > 0:
            depth -= 1
        parts[-1].append("," if token == "\\," else token)
    if depth:
        raise ValueError(f"{listing!r} has a bracket that is never closed")
    return ["".join(part).strip() for part in parts]


def _numbers(match: re.Match[str]) -> range:
    """Return the numbers of a range such as `1..5` or `100..0..10`, with both of its ends."""
    first = int(match["first"])
    last = int(match["last"])
    step = int(match["step"] or 1)
    if first <= last:
        return range(first, last + 1, step)
    return range(first, last - 1, -step)


def _values(key: str, listing: str, evaluate: Evaluate | None) -> list[str]:
    """Return the values of a list such as `a,b,1..3`, with each range written out."""
    found: list[str] = []
    for part in _split(listing):
        if evaluate and FUNCTION.fullmatch(part):
            found += evaluate(key, part)
            continue
        if part.startswith("\\") and FUNCTION.fullmatch(part, 1):
            part = part[1:]
        match = _RANGE.fullmatch(part)
        if match is None:
            found.append(part)
            continue
        numbers = _numbers(match)
        if len(found) + len(numbers) > MAX_JOBS:
            raise ValueError(f"{part} is {TOO_MANY}")
        # As in a shell, 08..10 gives 08, 09 and 10.
        width = len(match["first"]) if match["first"].startswith("0") else 0
        found += (f"{number:0{width}}" for number in numbers)
    return found if any(found) else []


def likely_slips(parameters: Mapping[str, Sequence[str]]) -> list[str]:
    """Return warnings about values, such as `0.1..0.5`, that were probably not meant so."""
    warnings = []
    for key, choices in parameters.items():
        is_alone = len(choices) == 1
        if "" in choices and not any(value.startswith(("-", "+")) for value in choices):
            warnings.append(f"--param {key} has an empty value, as a stray comma would give")
        for value in choices:
            if _LIKE_A_RANGE.fullmatch(value) or (is_alone and re.fullmatch(_LIKE_A_SPAN, value)):
                warnings.append(
                    f"--param {key}={value} is one value; "
                    "a range is of whole numbers, as in 1..5 or 0..100..10"
                )
    return warnings[:_MOST_WARNINGS]


def _values_as_given(key: object, given: object) -> list[str]:
    """Return as text what a program gave for one key: a single value, or any iterable of them."""
    if isinstance(given, str) or not isinstance(given, Iterable):
        return [values.text(str(given))]
    taken = list(itertools.islice(given, MAX_JOBS + 1))  # It may be endless.
    if len(taken) > MAX_JOBS:
        raise ValueError(f"{key} is {TOO_MANY}")
    return [values.text(str(value)) for value in taken]


def parse_parameters(value: object, evaluate: Evaluate | None = None) -> dict[str, list[str]]:
    """Return the values of each `--param`, from words such as `lr=0.1,0.01` or from a mapping.

    A mapping's values are taken as they are: its commas and ranges mean nothing special.
    """
    pairs: list[tuple[str, list[str]]] = []
    if isinstance(value, dict):
        for key, given in value.items():
            pairs.append((str(key), _values_as_given(key, given)))
    else:
        for word in values.texts(value):
            key, equals, listing = word.partition("=")
            pairs.append((key, _values(key, listing, evaluate) if equals else []))
    parameters = {}
    for key, choices in pairs:
        if key.startswith("tsq."):
            raise ValueError(f"{key} cannot be set, as names that begin so are tsq's own")
        if not (_KEY.fullmatch(key) and choices):
            raise ValueError(f"{key!r} is not a name with values, as in lr=0.1,0.01 or seed=1..5")
        if key in parameters:
            raise ValueError(f"{key} is given twice; put its values in one list")
        parameters[key] = choices
    return parameters
