"""Parsers for the values of options and settings.

Each takes what a person types or a program passes, and also its own output, so that the daemon
can check a request with the code that made it.
"""

from __future__ import annotations

from tsq.core.errors import UsageError
from tsq.core.units import KIB, MIB, parse_size

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

AUTO = "auto"
MAX_NAME = 200
MAX_INTEGER = 10**9


def checked(what: str, parse: Callable[[object], object], value: object) -> Any:
    """Return the value as this parser reads it, or refuse it under this name. None stays None."""
    try:
        return None if value is None else parse(value)
    except ValueError as error:
        raise UsageError(f"{what}: {error}") from None


def integer(least: int, most: int = MAX_INTEGER) -> Callable[[object], int]:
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
    def parse(value: object) -> str:
        if value not in allowed:
            raise ValueError(f"{value!r} is not one of {', '.join(allowed)}")
        return str(value)

    return parse


def switch(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"{value!r} is not true or false")
    return value


def fraction(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 1:
        raise ValueError(f"{value!r} is not a number from 0 to 1")
    return float(value)


def text(value: object) -> str:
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
    return [text(each) for each in items(value)]


def comma_list(value: object) -> list[str]:
    words = [word.strip() for each in items(value) for word in text(str(each)).split(",")]
    if not all(words):
        raise ValueError(f"{value!r} has an empty entry")
    return list(dict.fromkeys(words))


def id_range(word: str) -> tuple[int, int] | None:
    """Return the first and the last id of `7` or `3-9`, or None for any other word."""
    ends = word.split("-")
    if len(ends) > 2 or not all(end.isascii() and end.isdigit() for end in ends):
        return None
    # A longer number would overflow in SQLite.
    low, high = (int(end) if len(end) < 18 else 10**18 for end in (ends[0], ends[-1]))
    return low, high


def name(value: object) -> str:
    word = text(value)
    if not word.strip() or len(word) > MAX_NAME:
        raise ValueError(f"a name has 1 to {MAX_NAME} characters")
    if id_range(word) or "," in word:
        raise ValueError(f"the name {word!r} would read as job ids; add a letter, and no comma")
    return word


def group(value: object) -> str:
    """Check a group's name. The empty name is that of the queue's own pool."""
    word = text(value)
    if len(word) > 64 or not word.isprintable() or word != word.strip():
        raise ValueError(f"{word[:70]!r} is not a group's name; use up to 64 plain characters")
    return word


def gpu_list(value: object) -> list[str]:
    words = comma_list(value)
    for word in words:
        # A Jetson's UUID has no prefix.
        is_uuid = word.startswith("GPU-") or (word[8:9] == "-" and word[:8].isalnum())
        if not (word.isascii() and (word.isdigit() or is_uuid)):
            raise ValueError(f"{word!r} is not a GPU's index or UUID; see tsq gpus")
    return words


def vram(value: object) -> int | str:
    try:
        return AUTO if str(value).lower() == AUTO else memory(value)
    except ValueError as error:
        raise ValueError(f"{error}, or auto") from None


def memory(value: object) -> int:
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
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 2**37:
        raise ValueError(f"{value!r} is not a time")
    return float(value)


def is_assignment(word: str) -> bool:
    key, equals, _ = word.partition("=")
    return bool(equals) and key.isascii() and key.isidentifier()


def environment(value: object) -> dict[str, str]:
    words = [f"{k}={v}" for k, v in value.items()] if isinstance(value, dict) else value
    variables = {}
    for word in texts(words):
        key, equals, content = word.partition("=")
        if not key or not equals:
            raise ValueError(f"{word!r} is not KEY=VALUE")
        if key == "CUDA_VISIBLE_DEVICES":
            raise ValueError("tsq sets CUDA_VISIBLE_DEVICES; choose cards with --gpu-ids")
        variables[key] = content
    return variables


def pattern(value: object) -> str:
    import re

    source = text(value)
    try:
        matches_nothing = re.search(source, "")
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"{source!r} is not a regular expression: {error}") from None
    if source and matches_nothing:
        raise ValueError(f"{source!r} matches empty output, so any job would match it at once")
    return source


def sign_of_life(value: object) -> str:
    if not (source := pattern(value)):
        raise ValueError("give a pattern of what the server prints once it is ready")
    return source


def stop_signal(value: object) -> int:
    import signal

    word = str(value).upper()
    try:
        if word.isdigit():
            return signal.Signals(int(word)).value
        return signal.Signals["SIG" + word.removeprefix("SIG")].value
    except (KeyError, ValueError):
        raise ValueError(f"{value!r} is not a signal; try TERM, INT or USR1") from None
