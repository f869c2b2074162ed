"""Turns one `add` into its jobs."""

import itertools
import math
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tsq.core.errors import UsageError
from tsq.core.job.record import SHELL
from tsq.core.parse import values
from tsq.core.text import is_plain_word, quote

MAX_JOBS = 100_000
_MAX_TEXT = 256 << 20
_TOO_MANY = f"over the limit of {MAX_JOBS:,} jobs in one sweep"
_PLACEHOLDER = re.compile(r"(?<!\$)\{(\w+)\}")
_RANGE = re.compile(r"(-?\d{1,18})\.\.(-?\d{1,18})")
_SHELL_TOKEN = re.compile(r"""\\.|\$\(|[()'"]|""" + _PLACEHOLDER.pattern, re.DOTALL)


class Variant(NamedTuple):
    argv: Sequence[str]
    cwd: str
    env: Mapping[str, str]
    name: str | None
    params: Mapping[str, str]


def _split(listing: str) -> list[str]:
    """Split at commas that are not escaped, in brackets or in quotes."""
    parts: list[list[str]] = [[]]
    depth = 0
    for token in re.findall(r"""\\,|"[^"]*"|(?<!\w)'[^']*'|.""", listing, re.DOTALL):
        if token == "," and not depth:
            parts.append([])
            continue
        depth = max(0, depth + (token in "([{") - (token in ")]}"))
        parts[-1].append("," if token == "\\," else token)
    if depth:
        raise ValueError(f"{listing!r} has a bracket that is never closed")
    return ["".join(part).strip() for part in parts]


def _values(listing: str) -> list[str]:
    found: list[str] = []
    for part in _split(listing):
        if not part:
            raise ValueError(f"{listing!r} has an empty value")
        if not (match := _RANGE.fullmatch(part)):
            found.append(part)
            continue
        first, last = int(match[1]), int(match[2])
        if len(found) + abs(last - first) >= MAX_JOBS:
            raise ValueError(f"{part} is {_TOO_MANY}")
        step = 1 if first <= last else -1
        width = len(match[1]) if match[1].startswith("0") else 0
        found += (f"{number:0{width}}" for number in range(first, last + step, step))
    return found


def parse_parameters(value: object) -> dict[str, list[str]]:
    """From `K=A,B` words, or from a mapping whose values are taken as they are."""
    pairs: list[tuple[str, list[str]]] = []
    if isinstance(value, dict):
        for key, given in value.items():
            several = (
                given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
            )
            if len(taken := list(itertools.islice(several, MAX_JOBS + 1))) > MAX_JOBS:
                raise ValueError(f"{key} is {_TOO_MANY}")
            pairs.append((str(key), [values.text(str(each)) for each in taken]))
    else:
        for word in values.texts(value):
            key, equals, listing = word.partition("=")
            pairs.append((key, _values(listing) if equals else []))
    parameters = {}
    for key, options in pairs:
        if not (key.isascii() and key.isidentifier() and options):
            raise ValueError(f"{key!r} is not a name with values, as in lr=0.1,0.01 or seed=1..5")
        if key in parameters:
            raise ValueError(f"{key} is given twice; put its values in one list")
        parameters[key] = options
    return parameters


def shell_lines(text: str) -> list[str]:
    """The commands of a `--from` file: no blanks or comments, and continued lines joined."""
    lines, pieces, is_blank = [], list[str](), True
    for line in text.split("\n"):
        if is_blank and line.lstrip().startswith("#"):
            continue
        continues = (len(line) - len(line.rstrip("\\"))) % 2
        pieces.append(line[:-1] if continues else line)
        is_blank = not continues or (is_blank and not pieces[-1].strip())
        if not continues:
            lines.append("".join(pieces).strip())
            pieces.clear()
    return [line for line in (*lines, "".join(pieces).strip()) if line]


def fill(template: str, params: Mapping[str, str]) -> str:
    if "{" not in template:
        return template
    return _PLACEHOLDER.sub(lambda match: params.get(match[1], match[0]), template)


def fill_name(template: str | None, params: Mapping[str, str]) -> str | None:
    try:
        return template and values.name(fill(template, params))
    except ValueError as error:
        raise UsageError(f"--name: {error}") from None


def _fill_shell(line: str, params: Mapping[str, str]) -> str:
    """Values that bash could misread go through variables.

    Quoting in place would be right only if this scan followed every nesting that bash allows.
    With a variable, a wrong guess about the quotes still cannot turn data into code.
    """
    plain = {key: value for key, value in params.items() if is_plain_word(value)}
    line = fill(line, plain)
    risky = [key for key in params if key not in plain and key in _PLACEHOLDER.findall(line)]
    if not risky:
        return line
    nesting = [""]

    def replace(match: re.Match[str]) -> str:
        token, inside = match[0], nesting[-1]
        if match[1] in risky:
            variable = "${tsq_" + match[1] + "}"
            return {'"': variable, "'": f"'\"{variable}\"'"}.get(inside, f'"{variable}"')
        if inside == "'":
            if token.endswith("'"):
                nesting.pop()
        elif (inside, token) in (('"', '"'), ("(", ")")):
            nesting.pop()
        elif token == "$(" or (inside != '"' and token in ("(", "'", '"')):
            nesting.append(token[-1])
        return token

    assignments = "".join(f"tsq_{key}={quote(params[key])}; " for key in risky)
    return assignments + _SHELL_TOKEN.sub(replace, line)


def _filled_length(templates: Sequence[str], lengths: Mapping[str, float]) -> float:
    keys = (key for each in templates if lengths for key in _PLACEHOLDER.findall(each))
    return sum(map(len, templates)) + sum(lengths.get(key, 0) for key in keys)


def size(commands: Sequence[Sequence[str]], options: Mapping[str, Any]) -> int:
    """How many jobs this makes. Refuses a sweep that is too big, or has a key it never uses."""
    parameters = options.get("param", {})
    total = len(commands) * math.prod(map(len, parameters.values()))
    if total > MAX_JOBS:
        raise UsageError(f"{total:,} jobs are {_TOO_MANY}; split it")
    shared = [options.get("name", ""), options["cwd"], *options.get("env", {}).values()]
    own, common = list(itertools.chain(*commands)), [*shared, *options.get("env", {})]
    mean_length = {key: sum(map(len, each)) / len(each) for key, each in parameters.items()}
    per_job = _filled_length(own, mean_length) / max(1, len(commands))
    per_job += _filled_length(common, mean_length) + sum(mean_length.values())
    if total * per_job > _MAX_TEXT:
        raise UsageError("the sweep's commands are over the limit of 256M together; split it")
    if parameters:
        used = {key for template in (*own, *shared) for key in _PLACEHOLDER.findall(template)}
        for key in parameters.keys() - used:
            raise UsageError(f"--param {key} is never used; put {{{key}}} in the command")
    return total


def expand(commands: Sequence[Sequence[str]], options: Mapping[str, Any]) -> Iterator[Variant]:
    parameters, name = options.get("param", {}), options.get("name")
    for command in commands:
        for combination in itertools.product(*parameters.values()):
            params = dict(zip(parameters, combination, strict=True))
            if options.get("shell"):
                argv = [*SHELL, _fill_shell(command[0], params) if params else command[0]]
            else:
                argv = [fill(word, params) for word in command]
            env = {key: fill(value, params) for key, value in options.get("env", {}).items()}
            cwd = posixpath.join(*fill(options["cwd"], params).split("/./", 1))
            yield Variant(argv, cwd, env, fill_name(name, params), params)
