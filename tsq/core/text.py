"""Makes users' text safe to show, and words the lists and counts in tsq's messages.

A command or a path may hold bytes that are not UTF-8. They travel through tsq as lone surrogates
(`surrogateescape`) until they are shown.
"""

from __future__ import annotations

TYPE_CHECKING = False  # `typing` is too slow to import on the path of `tsq add`.
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from typing import Any

_SHELL_SAFE = frozenset("ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_@%+=:,./-")
_NAMED_ESCAPES = {"\n": r"\n", "\t": r"\t", "\r": r"\r"}
_INFINITY = float("inf")


def to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def to_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def valid_unicode(text: str) -> str:
    """Replace the bytes that were not UTF-8, since strict JSON parsers reject a lone surrogate."""
    return text if text.isascii() else to_bytes(text).decode("utf-8", "replace")


def _escape(character: str) -> str:
    if character in _NAMED_ESCAPES:
        return _NAMED_ESCAPES[character]
    return "".join(f"\\x{byte:02x}" for byte in to_bytes(character))


def inert(text: str) -> str:
    """Escape a text into one line that cannot move a terminal's cursor or change its colour."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else _escape(each) for each in text)


def is_plain_word(word: str) -> bool:
    """Tell whether a shell would read this as one word without any quoting."""
    return bool(word) and _SHELL_SAFE.issuperset(word)


def quote(word: str) -> str:
    """Quote a word so that bash and zsh read it back unchanged, and so that it is safe to print."""
    if is_plain_word(word):
        return word
    if word.isprintable():
        return "'" + word.replace("'", "'\\''") + "'"
    # Only within $'...' does a shell turn escapes back into their characters.
    escaped = inert(word.replace("\\", "\\\\").replace("'", "\\'"))
    return f"$'{escaped}'"


def count(number: int, noun: str) -> str:
    """Put a number before a noun, as in "1 job" or "1,200 jobs"."""
    ending = "" if number == 1 else "s"
    return f"{number:,} {noun}{ending}"


def to_spans(ids: Iterable[int]) -> list[list[int]]:
    """Return the ends of each run of consecutive ids: 1, 3, 4, 5 gives `[[1, 1], [3, 5]]`."""
    spans: list[list[int]] = []
    previous = None
    for number in sorted(ids):
        if number - 1 == previous:
            spans[-1][1] = number  # The last span now ends here.
        else:
            spans.append([number, number])
        previous = number
    return spans


def from_spans(spans: Iterable[list[int]]) -> list[int]:
    """Return every id within these spans: `[[1, 1], [3, 5]]` gives 1, 3, 4, 5."""
    ids: list[int] = []
    for first, last in spans:
        ids.extend(range(first, last + 1))
    return ids


def id_ranges(ids: Iterable[int]) -> str:
    """Write ids briefly, as in "1, 3-5"."""
    ranges = [str(first) if first == last else f"{first}-{last}" for first, last in to_spans(ids)]
    return ", ".join(ranges)


def name_jobs(ids: Iterable[int]) -> str:
    """Name jobs for a message, as in "job 1" or "jobs 1, 3-5"."""
    ids = list(ids)
    noun = "job" if len(ids) == 1 else "jobs"
    return f"{noun} {id_ranges(ids)}"


def name_some_jobs(ids: Iterable[int], most: int = 20) -> str:
    """Name jobs with at most so many ranges of ids, as in "jobs 1, 3-5 and 40 more"."""
    spans = to_spans(ids)
    named = name_jobs(from_spans(spans[:most]))
    unnamed = sum(last - first + 1 for first, last in spans[most:])
    return f"{named} and {unnamed:,} more" if unnamed else named


def assignments(params: Mapping[str, str]) -> str:
    """Write parameters as in "lr=0.1 seed=2"."""
    return " ".join(f"{key}={value}" for key, value in params.items())


def suggest(word: str, known: Iterable[str]) -> str:
    """Return "; did you mean X?" for the end of a message, or "" if no known word is close."""
    import difflib  # It is slow to import, and needed only for an error.

    close = difflib.get_close_matches(word, list(known), n=1)
    return f"; did you mean {close[0]}?" if close else ""


def cut_to(text: str, most: int = 60) -> str:
    """Shorten a text to so many characters, the last of which is then an ellipsis."""
    return text if len(text) <= most else text[: most - 1] + "…"


def json_safe(value: Any) -> Any:
    """Copy a value for strict JSON parsers: with valid Unicode, and None for NaN and infinity."""
    if isinstance(value, dict):
        return {valid_unicode(key): json_safe(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [json_safe(each) for each in value]
    if isinstance(value, float):
        is_finite = abs(value) < _INFINITY  # No comparison holds for NaN.
        return value if is_finite else None
    if isinstance(value, str):
        return valid_unicode(value)
    return value
