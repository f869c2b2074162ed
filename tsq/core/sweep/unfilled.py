"""Refuses a sweep that has a placeholder with no parameter, since its jobs would all be alike."""

import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from tsq.core.errors import UsageError
from tsq.core.shell.commands import simple_commands
from tsq.core.sweep.placeholders import OF_TSQ, PLACEHOLDER
from tsq.core.text import suggest

# Braces are part of the language of these programs, as in `awk {print}` or `jq {name}`.
_USE_BRACES = {"awk", "gawk", "mawk", "jq", "yq", "perl", "sed", "xargs", "parallel"}
# As in `{seed}`, `--seed={seed}` or `runs/{lr}-{seed}`. It is no sentence, JSON or line of code.
_PLAIN_ARGUMENT = re.compile(r"(?:[\w.+@/-]+=)?(?P<value>(?:[\w./+:~,\[\]-]|\{[\w.]+\})+)")
# A trainer fills these into a name such as `ckpt/{epoch}-{val_loss}` by itself.
_OF_A_CHECKPOINT = re.compile(r"epoch|(global_)?step|rank|(val|train)_\w+")
_KEY = re.compile(r"[A-Za-z_]\w*(?:\.\w+)*", re.ASCII)


def _arguments(argv: Sequence[str]) -> Iterator[str]:
    for words in simple_commands(argv):
        for word in words:
            if posixpath.basename(word) in _USE_BRACES:
                break
            yield word


def _unfilled_key(word: str, known: Collection[str]) -> str | None:
    """Return the key of what is plainly a placeholder in this word, if nothing would fill it."""
    if "{" not in word or not (plain := _PLAIN_ARGUMENT.fullmatch(word)):
        return None
    value = plain["value"]
    keys = [key for key in PLACEHOLDER.findall(value) if _KEY.fullmatch(key)]
    unknown = [key for key in keys if key not in known]
    if not PLACEHOLDER.fullmatch(value):
        unknown = [key for key in unknown if not _OF_A_CHECKPOINT.fullmatch(key)]
    return unknown[0] if unknown else None


def check_filled(
    commands: Iterable[Sequence[str]],
    options: Mapping[str, Any],
    parameters: Collection[str],
    is_a_sweep: bool = True,
) -> None:
    """Outside a sweep, only a key that begins with `tsq.` is taken for a placeholder."""
    known = {*parameters, *OF_TSQ}
    words = [*options.get("env", {}).values()]
    for argv in commands:
        if any(set(PLACEHOLDER.findall(word)) - known for word in argv):
            words += _arguments(["bash", "-c", *argv] if options.get("shell") else argv)
    for word in words:
        key = _unfilled_key(word, known)
        if key and key.startswith("tsq."):
            raise UsageError(f"tsq has no placeholder {{{key}}}{suggest(key, known)}")
        if key and is_a_sweep:
            hint = suggest(key, known) or f"; add --param {key}=..."
            as_text = f"for the text itself, add --param '{key}={{{key}}}'"
            raise UsageError(f"no parameter fills {{{key}}}{hint} ({as_text})")
