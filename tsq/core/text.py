"""Users' text, kept as text wherever it is shown.

Bytes that are not UTF-8 travel as lone surrogates (`surrogateescape`) until they are shown.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from typing import Any

_SHELL_SAFE = frozenset("ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_@%+=:,./-")


def to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def to_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def valid_unicode(text: str) -> str:
    """For strict JSON parsers, which reject a lone surrogate."""
    return text if text.isascii() else to_bytes(text).decode("utf-8", "replace")


def _escape(character: str) -> str:
    named = {"\n": r"\n", "\t": r"\t", "\r": r"\r"}
    return named.get(character) or "".join(f"\\x{byte:02x}" for byte in to_bytes(character))


def inert(text: str) -> str:
    """One line that cannot move a terminal's cursor or change its colour."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else _escape(each) for each in text)


def is_plain_word(word: str) -> bool:
    return bool(word) and _SHELL_SAFE.issuperset(word)


def quote(word: str) -> str:
    """One word for bash or zsh that is also safe to print."""
    if is_plain_word(word):
        return word
    if word.isprintable():
        return "'" + word.replace("'", "'\\''") + "'"
    return "$'" + inert(word.replace("\\", "\\\\").replace("'", "\\'")) + "'"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def to_spans(ids: Iterable[int]) -> list[list[int]]:
    """The first and last of each run of consecutive ids."""
    runs: list[list[int]] = []
    for each in sorted(ids):
        if runs and each == runs[-1][1] + 1:
            runs[-1][1] = each
        else:
            runs.append([each, each])
    return runs


def from_spans(spans: Iterable[list[int]]) -> list[int]:
    return [each for low, high in spans for each in range(low, high + 1)]


def id_ranges(ids: Iterable[int]) -> str:
    """`1, 3-5`."""
    return ", ".join(str(low) if low == high else f"{low}-{high}" for low, high in to_spans(ids))


def name_jobs(ids: Iterable[int]) -> str:
    ids = list(ids)
    return f"{'job' if len(ids) == 1 else 'jobs'} {id_ranges(ids)}"


def name_some_jobs(ids: Iterable[int], most: int = 20) -> str:
    """At most so many runs of ids, and how many jobs that leaves unnamed."""
    spans = to_spans(ids)
    rest = sum(high - low + 1 for low, high in spans[most:])
    return name_jobs(from_spans(spans[:most])) + (f" and {rest:,} more" if rest else "")


def assignments(params: Mapping[str, str]) -> str:
    """`lr=0.1 seed=2`."""
    return " ".join(f"{key}={value}" for key, value in params.items())


def suggest(word: str, known: Iterable[str]) -> str:
    import difflib

    close = difflib.get_close_matches(word, list(known), n=1)
    return f"; did you mean {close[0]}?" if close else ""


def cut_to(text: str, most: int = 60) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def json_safe(value: Any) -> Any:
    if isinstance(value, dict):
        return {valid_unicode(key): json_safe(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [json_safe(each) for each in value]
    if isinstance(value, float) and not abs(value) < float("inf"):
        return None
    return valid_unicode(value) if isinstance(value, str) else value
