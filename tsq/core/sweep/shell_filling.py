"""Fills the placeholders of a shell line, so that a value stays one word and is never code."""

import functools
import re
from collections.abc import Mapping

from tsq.core.errors import UsageError
from tsq.core.shell.scanner import Quoting, scan_as_far_as_possible
from tsq.core.sweep.placeholders import PLACEHOLDER, fill
from tsq.core.text import is_plain_word, quote

# What expands a variable without splitting it. Single quotes are closed, and then opened again.
_EXPANSIONS = {
    Quoting.NONE: '"${%s}"',
    Quoting.DOUBLE: "${%s}",
    Quoting.SINGLE: "'\"${%s}\"'",
    Quoting.ESCAPES: "'\"${%s}\"$'",
}
_DELIMITER = re.compile(r"""<<(-?)[ \t]*([^\s;&|<>()]+)""")
_scanned = functools.lru_cache(maxsize=16)(scan_as_far_as_possible)  # A sweep has one line.


def _check_fits_in_a_document(key: str, value: str, line: str) -> None:
    """Refuse a value that a here-document which expands nothing could not hold as it is."""
    for strips_tabs, word in _DELIMITER.findall(line):
        delimiter = re.sub(r"""['"\\]""", "", word)
        for part in value.split("\n"):
            could_end_it = part.lstrip("\t") == delimiter
            if could_end_it or (strips_tabs and part.startswith("\t")):
                raise UsageError(
                    f"the value {value!r:.40} of {key} would break its here-document; "
                    f"pass it with -e {key.upper()}={{{key}}}"
                )


def fill_shell(line: str, params: Mapping[str, str], lists: Mapping[str, list[str]] = {}) -> str:
    """Fill in the values. Those that bash could misread go through variables.

    If `x` is `a b`, then `echo {x}` becomes `tsq_x='a b'; echo "${tsq_x}"`. With a variable, even a
    wrong guess about the quotes cannot turn data into code. Outside quotes, a key in `lists` gives
    as many words as it has there.
    """
    if "<<" not in line and not lists and all(map(is_plain_word, params.values())):
        return fill(line, params)
    scanner = _scanned(line)
    variables: dict[str, str] = {}

    def as_a_word(value: str, variable: str, quoting: Quoting) -> str:
        could_end_a_document = re.search(f"<<-?\\W*{re.escape(value)}", line)
        if is_plain_word(value) and (quoting is Quoting.COMMENT or not could_end_a_document):
            return value
        variables[variable] = value
        return _EXPANSIONS[quoting] % variable

    def replace(match: re.Match[str]) -> str:
        key, quoting = match[1], scanner.quoting_at(match.start())
        if key not in params:
            return match[0]
        value = params[key]
        if quoting is Quoting.VERBATIM:  # No variable reaches in there.
            _check_fits_in_a_document(key, value, line)
            return value
        if quoting is Quoting.COMMENT and not is_plain_word(value):
            return match[0]
        variable = "tsq_" + key.replace(".", "__").replace("-", "___")
        if key in lists and quoting is Quoting.NONE:
            numbered = enumerate(lists[key], 1)
            return " ".join(as_a_word(each, f"{variable}_{n}", quoting) for n, each in numbered)
        return as_a_word(value, variable, quoting)

    filled = PLACEHOLDER.sub(replace, line)
    return "".join(f"{name}={quote(value)}; " for name, value in variables.items()) + filled
