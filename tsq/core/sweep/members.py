"""Turns one `add` into its jobs."""

import itertools
import math
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tsq.core import values
from tsq.core.errors import UsageError
from tsq.core.job.record import SHELL, Template
from tsq.core.sweep.placeholders import PARENT_ID, PLACEHOLDER, fill, fill_shell, keys_in

MAX_JOBS = 100_000
_MAX_TEXT = 256 << 20
_TOO_MANY = f"over the limit of {MAX_JOBS:,} jobs in one sweep"
_RANGE = re.compile(r"(-?\d{1,18})\.\.(-?\d{1,18})(?:\.\.-?(?!0+$)(\d{1,18}))?")
_LIKE_A_RANGE = re.compile(r"[{(\[]?[-\d.e]{0,40}\d ?\.\.[-\d.e =]{0,40}[})\]]?")
_KEY = re.compile(r"[A-Za-z_]\w*(?:\.\w+)*", re.ASCII)


class Base(NamedTuple):
    """What a job starts from: the job that it follows or is a clone of, or an entry of a list."""

    params: Mapping[str, str] = {}
    parent: int | None = None
    words: Sequence[str] = ()  # To follow the command.
    name: str | None = None  # In place of the sweep's.


ALONE = (Base(),)


class Variant(NamedTuple):
    argv: Sequence[str]
    cwd: str
    env: Mapping[str, str]
    name: str | None
    params: Mapping[str, str]
    template: Template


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
        first, last, step = int(match[1]), int(match[2]), int(match[3] or 1)
        if len(found) + abs(last - first) // step >= MAX_JOBS:
            raise ValueError(f"{part} is {_TOO_MANY}")
        sign = 1 if first <= last else -1
        width = len(match[1]) if match[1].startswith("0") else 0
        found += (f"{number:0{width}}" for number in range(first, last + sign, sign * step))
    return found


def false_ranges(parameters: Mapping[str, Sequence[str]]) -> list[str]:
    """Warnings about values that were probably meant as several."""
    return [
        f"--param {key}={value} is one value; a range is of whole numbers, as in 1..5 or 0..100..10"
        for key, options in parameters.items()
        for value in options
        if _LIKE_A_RANGE.fullmatch(value)
        or (len(options) == 1 and re.fullmatch(r"\d{1,3}[-:]\d{1,3}", value))
    ][:3]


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
        if key.startswith("tsq."):
            raise ValueError(f"{key} cannot be set, as names that begin so are tsq's own")
        if not (_KEY.fullmatch(key) and options):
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


def fill_name(template: str | None, params: Mapping[str, str]) -> str | None:
    try:
        return template and values.name(fill(template, params))
    except ValueError as error:
        raise UsageError(f"--name: {error}") from None


def _filled_length(templates: Sequence[str], lengths: Mapping[str, float]) -> float:
    keys = (key for each in templates if lengths for key in PLACEHOLDER.findall(each))
    return sum(map(len, templates)) + sum(lengths.get(key, 0) for key in keys)


def count_jobs(
    commands: Sequence[Sequence[str]], options: Mapping[str, Any], bases: Sequence[Base] = ALONE
) -> int:
    """Return how many jobs this makes. Refuse a sweep that is too big, or never uses a key."""
    parameters = options.get("param", {})
    total = len(bases) * len(commands) * math.prod(map(len, parameters.values()))
    if total > MAX_JOBS:
        raise UsageError(f"{total:,} jobs are {_TOO_MANY}; split it")
    shared = [options.get("name", ""), options["cwd"], *options.get("env", {}).values()]
    own, common = list(itertools.chain(*commands)), [*shared, *options.get("env", {})]
    mean_length = defaultdict[str, float](float)
    for key, value in (pair for base in bases for pair in base.params.items()):
        mean_length[key] += len(value) / len(bases)
    mean_length |= {key: sum(map(len, each)) / len(each) for key, each in parameters.items()}
    per_job = _filled_length(own, mean_length) / max(1, len(commands))
    per_job += _filled_length(common, mean_length) + sum(mean_length.values())
    if total * per_job > _MAX_TEXT:
        raise UsageError("the sweep's commands are over the limit of 256M together; split it")
    for key in parameters.keys() - keys_in([*own, *shared] if parameters else ()):
        raise UsageError(f"--param {key} is never used; put {{{key}}} in the command")
    return total


def check_member(fields: Mapping[str, Any]) -> Base:
    try:
        params = {values.text(k): values.text(v) for k, v in fields.get("params", {}).items()}
        for key in params:
            if not key or key.startswith("tsq."):
                raise ValueError(f"{key!r} cannot be a parameter's name")
        name = values.name(fields["name"]) if fields.get("name") else None
        return Base(params, None, values.texts(fields.get("words", [])), name)
    except ValueError as error:
        raise UsageError(f"in the parameters: {error}") from None


def combined(bases: Sequence[Base], members: Sequence[Base]) -> list[Base]:
    if (total := len(bases) * len(members)) > MAX_JOBS:
        raise UsageError(f"{total:,} jobs are {_TOO_MANY}; split it")
    return [
        each._replace(params={**base.params, **each.params}, parent=base.parent)
        for base, each in itertools.product(bases, members)
    ]


def _template(command: Sequence[str], options: Mapping[str, Any], base: Base) -> Template:
    keys = {*base.params, *options.get("param", {}), *[PARENT_ID] * (base.parent is not None)}

    def varies(*words: str) -> bool:
        return bool(keys) and not keys.isdisjoint(keys_in(words))

    template: Template = {} if base.parent is None else {"parent": base.parent}
    if varies(*command):
        template["argv"] = [*SHELL, command[0]] if options.get("shell") else command
    if varies(options["cwd"]):
        template["cwd"] = options["cwd"]
    if env := {key: value for key, value in options.get("env", {}).items() if varies(value)}:
        template["env"] = env
    if varies(options.get("name", "")):
        template["name"] = options["name"]
    return template


def expand(
    commands: Sequence[Sequence[str]], options: Mapping[str, Any], bases: Sequence[Base] = ALONE
) -> Iterator[Variant]:
    parameters, name = options.get("param", {}), options.get("name")
    for base, command in itertools.product(bases, commands):
        template = _template(command, options, base)
        for combination in itertools.product(*parameters.values()):
            params = {**base.params, **dict(zip(parameters, combination, strict=True))}
            known = params if base.parent is None else {**params, PARENT_ID: str(base.parent)}
            if options.get("shell"):
                argv = [*SHELL, fill_shell(command[0], known) if known else command[0]]
            else:
                argv = [*(fill(word, known) for word in command), *base.words]
            env = {key: fill(value, known) for key, value in options.get("env", {}).items()}
            cwd = posixpath.join(*fill(options["cwd"], known).split("/./", 1))
            yield Variant(argv, cwd, env, base.name or fill_name(name, known), params, template)
