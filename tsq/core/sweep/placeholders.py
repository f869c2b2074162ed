"""`{K}` in a command: a parameter of a sweep, or something that tsq knows only later."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tsq.core.text import is_plain_word, quote, suggest

PLACEHOLDER = re.compile(r"(?<!\$)\{([\w.]+)\}")
PARENT_ID = "tsq.parent_id"
# Filled in as each attempt starts. Their values are plain words to a shell.
AT_START = ("tsq.id", "tsq.attempt", "tsq.port", "tsq.gpus", "tsq.server_port")
_SHELL_TOKEN = re.compile(r"""\\.|\$\(|[()'"]|""" + PLACEHOLDER.pattern, re.DOTALL)


def keys_in(templates: Iterable[str | None]) -> set[str]:
    return {key for each in templates if each and "{" in each for key in PLACEHOLDER.findall(each)}


def keys_of(commands: Iterable[Sequence[str]], options: Mapping[str, Any]) -> set[str]:
    """All that an `add` names, where they would be filled in as an attempt starts."""
    values = options.get("env", {}).values(), *options.get("param", {}).values()
    return keys_in(word for words in (*commands, *values) for word in words)


def misspelt(keys: Iterable[str], params: Iterable[str]) -> list[str]:
    """Only warnings, since `f"{tsq.name}"` may be a line of Python."""
    known = (*AT_START, PARENT_ID, *params)
    hints = {key: suggest(key, known) for key in sorted({*keys} - {*known})[:100]}
    odd = [
        key
        for key, hint in hints.items()
        if key.startswith("tsq.") or (hint and "tsq." not in hint)
    ]
    return [f"{{{key}}} is left as it is{hints[key]}" for key in odd[:3]]


def fill(template: str, params: Mapping[str, str]) -> str:
    if "{" not in template:
        return template
    return PLACEHOLDER.sub(lambda match: params.get(match[1], match[0]), template)


def fill_shell(line: str, params: Mapping[str, str]) -> str:
    """Values that bash could misread go through variables.

    Quoting in place would be right only if this scan followed every nesting that bash allows.
    With a variable, a wrong guess about the quotes still cannot turn data into code.
    """
    plain = {key: value for key, value in params.items() if is_plain_word(value)}
    line = fill(line, plain)
    risky = [key for key in params if key not in plain and key in PLACEHOLDER.findall(line)]
    if not risky:
        return line
    nesting = [""]
    names = {key: f"tsq_{key.replace('.', '__')}" for key in risky}

    def replace(match: re.Match[str]) -> str:
        token, inside = match[0], nesting[-1]
        if match[1] in risky:
            variable = "${" + names[match[1]] + "}"
            return {'"': variable, "'": f"'\"{variable}\"'"}.get(inside, f'"{variable}"')
        if inside == "'":
            if token.endswith("'"):
                nesting.pop()
        elif (inside, token) in (('"', '"'), ("(", ")")):
            nesting.pop()
        elif token == "$(" or (inside != '"' and token in ("(", "'", '"')):
            nesting.append(token[-1])
        return token

    assignments = "".join(f"{names[key]}={quote(params[key])}; " for key in risky)
    return assignments + _SHELL_TOKEN.sub(replace, line)
