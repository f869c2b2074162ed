"""Parses the values of options and settings. A parser raises ValueError for a bad one.

Each takes what a person types or a program passes, and also its own output, so that the daemon
can check a request with the code that made it.
"""

from __future__ import annotations

from tsq.core.errors import UsageError
from tsq.core.units import KIB, MIB, parse_size

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeGuard

AUTO = "auto"
MAX_NAME = 200
MAX_INTEGER = 10**9
_LONGEST_GROUP = 64
_LONGEST_GROUP_SHOWN = 70
_MOST_ID_DIGITS = 17  # A much longer number would overflow in SQLite.
_BEYOND_ANY_ID = 10**18
_LATEST_MOMENT = 2**37  # In the year 6325, which can still be shown as a date.


def checked(what: str, parse: Callable[[object], object], value: object) -> Any:
    """Return the value as this parser reads it, or refuse it under this name. None stays None."""
    try:
        return None if value is None else parse(value)
    except ValueError as error:
        raise UsageError(f"{what}: {error}") from None


def integer(least: int, most: int = MAX_INTEGER) -> Callable[[object], int]:
    """Return a parser of whole numbers from `least` to `most`."""

    def parse(value: object) -> int:
        try:
            number = int(str(value))
        except ValueError:
            raise ValueError(f"{value!r} is not a whole number") from None
        if not least <= number <= most:
            raise ValueError(f"{number} is not between {least:,} and {most:,}")
        return number

    return parse


def choice(*allowed: str) -> Callable[[object], str]:
    """Return a parser that takes only these words."""

    def parse(value: object) -> str:
        if value not in allowed:
            raise ValueError(f"{value!r} is not one of {', '.join(allowed)}")
        return str(value)

    return parse


def switch(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"{value!r} is not true or false")
    return value


def _is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool)


def fraction(value: object) -> float:
    if not (_is_number(value) and 0 <= value <= 1):
        raise ValueError(f"{value!r} is not a number from 0 to 1")
    return float(value)


def text(value: object) -> str:
    """Check that a value is a string that can be passed to a program."""
    if not isinstance(value, str):
        raise ValueError(f"{value!r} is not text")
    if "\0" in value:
        raise ValueError(f"{value!r} holds a NUL byte")
    value.encode("utf-8", "surrogateescape")  # Raises ValueError for text that has no bytes.
    return value


def items(value: object) -> list[object]:
    """Return a list as it is, and a single value as a list of one."""
    return list(value) if isinstance(value, list | tuple | range) else [value]


def texts(value: object) -> list[str]:
    return [text(item) for item in items(value)]


def comma_list(value: object) -> list[str]:
    """Return the distinct words of `a,b`, or of a list of such strings."""
    words = []
    for item in value if isinstance(value, dict) else items(value):
        words += [word.strip() for word in text(str(item)).split(",")]
    if not all(words):
        raise ValueError(f"{value!r} has an empty entry")
    return list(dict.fromkeys(words))


def id_range(word: str) -> tuple[int, int] | None:
    """Return the first and the last id of `7` or `3-9`, or None for any other word."""
    ends = word.split("-")
    if len(ends) > 2 or not all(end.isascii() and end.isdigit() for end in ends):
        return None
    return _job_id(ends[0]), _job_id(ends[-1])


def _job_id(digits: str) -> int:
    return int(digits) if len(digits) <= _MOST_ID_DIGITS else _BEYOND_ANY_ID


def name(value: object) -> str:
    """Check the name of a job or a sweep, which must not be mistaken for a list of ids."""
    word = text(value)
    if not word.strip() or len(word) > MAX_NAME:
        raise ValueError(f"a name has 1 to {MAX_NAME} characters")
    if id_range(word) or "," in word:
        raise ValueError(f"the name {word!r} would read as job ids; add a letter, and no comma")
    return word


def group(value: object) -> str:
    """Check a group's name. The empty name is that of the queue's own pool."""
    word = text(value)
    if len(word) > _LONGEST_GROUP or not word.isprintable() or word != word.strip():
        raise ValueError(
            f"{word[:_LONGEST_GROUP_SHOWN]!r} is not a group's name; "
            f"use up to {_LONGEST_GROUP} plain characters"
        )
    return word


def _looks_like_a_uuid(word: str) -> bool:
    if word.startswith(("GPU-", "MIG-")):
        return True
    # A Jetson's UUID has no prefix. It begins as in 1b2c3d4e-.
    first_group, dash, _ = word.partition("-")
    return bool(dash) and len(first_group) == 8 and first_group.isalnum()


def gpu_list(value: object) -> list[str]:
    """Return the cards in a list such as `0,1`, each as a number or a UUID. MIG has `0:1`."""
    words = comma_list(value)
    for word in words:
        is_a_number = all(part.isdigit() for part in word.split(":", 1))
        if not (word.isascii() and (is_a_number or _looks_like_a_uuid(word))):
            raise ValueError(f"{word!r} is not a GPU's index or UUID; see tsq gpus")
    return words


def some_gpus(value: object) -> list[str]:
    if not (words := gpu_list(value)):
        raise ValueError("the list is empty, so no card would do")
    return words


def vram(value: object) -> int | str:
    """Return the bytes that a `--vram` asks for, or `AUTO`."""
    try:
        return AUTO if str(value).lower() == AUTO else memory(value)
    except ValueError as error:
        raise ValueError(f"{error}, or auto") from None


def memory(value: object) -> int:
    """Return the bytes of a size such as `8G`. A tiny one has surely lost its unit."""
    size = parse_size(value)
    if 0 < size < MIB:
        raise ValueError(f"{value!r} is under 1M; give a unit, as in 8G")
    return size


def log_size(value: object) -> int:
    size = parse_size(value)
    if 0 < size < KIB:
        raise ValueError(f"{value!r} is under 1K; give a unit, as in 100M")
    return size


def moment(value: object) -> float:
    """Check a time, given in seconds since 1970."""
    if not (_is_number(value) and 0 <= value < _LATEST_MOMENT):
        raise ValueError(f"{value!r} is not a time")
    return float(value)


def is_assignment(word: str) -> bool:
    """Return whether a shell would take this word as setting a variable, as in `A=1`."""
    key, equals, _ = word.partition("=")
    return bool(equals) and key.isascii() and key.isidentifier()


def environment(value: object) -> dict[str, str]:
    """Return the variables that `KEY=VALUE` words or a mapping set."""
    if isinstance(value, dict):
        value = [f"{key}={content}" for key, content in value.items()]
    variables = {}
    for word in texts(value):
        key, equals, content = word.partition("=")
        if not key or not equals:
            raise ValueError(f"{word!r} is not KEY=VALUE")
        if key == "CUDA_VISIBLE_DEVICES":
            raise ValueError("tsq sets CUDA_VISIBLE_DEVICES; choose cards with --gpu-ids")
        variables[key] = content
    return variables


def pattern(value: object) -> str:
    """Check a regular expression to look for in a job's output. An empty one means none."""
    import re

    source = text(value)
    try:
        matches_empty_text = re.search(source, "")
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"{source!r} is not a regular expression: {error}") from None
    if source and matches_empty_text:
        raise ValueError(f"{source!r} matches empty output, so any job would match it at once")
    return source


def sign_of_life(value: object) -> str:
    """Check the pattern of `--ready`, which cannot be empty."""
    source = pattern(value)
    if not source:
        raise ValueError("give a pattern of what the server prints once it is ready")
    return source


def stop_signal(value: object) -> int:
    """Return the number of a signal that is given as in `15`, `term` or `SIGTERM`."""
    import signal

    word = str(value).upper()
    try:
        if word.isdigit():
            return signal.Signals(int(word)).value
        return signal.Signals["SIG" + word.removeprefix("SIG")].value
    except (KeyError, ValueError):
        raise ValueError(f"{value!r} is not a signal; try TERM, INT or USR1") from None
