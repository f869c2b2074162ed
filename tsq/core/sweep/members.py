"""Turns one `add` into its jobs: one for each command and each combination of parameters."""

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
from tsq.core.sweep.placeholders import PARENT_ID, PLACEHOLDER, fill, keys_in
from tsq.core.sweep.shell_filling import fill_shell
from tsq.core.units import MIB

MAX_JOBS = 100_000
MAX_TEXT = 256 * MIB  # Of all the jobs of one sweep together.
_MOST_WARNINGS = 3
_TOO_MANY = f"over the limit of {MAX_JOBS:,} jobs in one sweep"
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
_KEY = re.compile(r"[A-Za-z_]\w*(?:\.\w+)*", re.ASCII)


class Base(NamedTuple):
    """What a job starts from: the job that it follows or is a clone of, or an entry of a list."""

    params: Mapping[str, str] = {}
    parent: int | None = None
    words: Sequence[str] = ()  # To follow the command.
    name: str | None = None  # In place of the sweep's.


# The bases of an add whose jobs start from nothing.
ALONE = (Base(),)


class Variant(NamedTuple):
    """The parts of a job that may differ between the members of one sweep."""

    argv: Sequence[str]
    cwd: str
    env: Mapping[str, str]
    name: str | None
    params: Mapping[str, str]
    template: Template  # Its parts that had placeholders, as they were before filling.
    place: int  # Which of the add's commands it has.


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


def _values(listing: str) -> list[str]:
    """Return the values of a list such as `a,b,1..3`, with each range written out."""
    found: list[str] = []
    for part in _split(listing):
        if not part:
            raise ValueError(f"{listing!r} has an empty value")
        match = _RANGE.fullmatch(part)
        if match is None:
            found.append(part)
            continue
        numbers = _numbers(match)
        if len(found) + len(numbers) > MAX_JOBS:
            raise ValueError(f"{part} is {_TOO_MANY}")
        # As in a shell, 08..10 gives 08, 09 and 10.
        width = len(match["first"]) if match["first"].startswith("0") else 0
        found += (f"{number:0{width}}" for number in numbers)
    return found


def false_ranges(parameters: Mapping[str, Sequence[str]]) -> list[str]:
    """Return warnings about values, such as `0.1..0.5`, that were probably meant as several."""
    warnings = []
    for key, choices in parameters.items():
        is_alone = len(choices) == 1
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
        raise ValueError(f"{key} is {_TOO_MANY}")
    return [values.text(str(value)) for value in taken]


def parse_parameters(value: object) -> dict[str, list[str]]:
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
            pairs.append((key, _values(listing) if equals else []))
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


def fill_name(template: str | None, params: Mapping[str, str]) -> str | None:
    """Return a job's name with its parameters filled in, or refuse it if that is no valid name."""
    if not template:
        return template
    try:
        return values.name(fill(template, params))
    except ValueError as error:
        raise UsageError(f"--name: {error}") from None


def _filled_length(templates: Sequence[str], lengths: Mapping[str, float]) -> float:
    """Return about how long these texts are together, once values of these lengths are in them."""
    length: float = sum(map(len, templates))
    if lengths:
        for template in templates:
            for key in PLACEHOLDER.findall(template):
                length += lengths.get(key, 0)
    return length


def _mean_lengths(
    parameters: Mapping[str, Sequence[str]], bases: Sequence[Base]
) -> dict[str, float]:
    """Return how long each parameter's value is on average, over all the jobs."""
    lengths: defaultdict[str, float] = defaultdict(float)
    for base in bases:
        for key, value in base.params.items():
            lengths[key] += len(value) / len(bases)
    for key, choices in parameters.items():
        lengths[key] = sum(map(len, choices)) / len(choices)
    return lengths


def _check_count(jobs: int) -> None:
    if jobs > MAX_JOBS:
        raise UsageError(f"{jobs:,} jobs are {_TOO_MANY}; split it")


def count_jobs(
    commands: Sequence[Sequence[str]], options: Mapping[str, Any], bases: Sequence[Base] = ALONE
) -> int:
    """Return how many jobs an add makes. Refuse a sweep that is too big, or never uses a key."""
    parameters = options.get("param", {})
    total = len(bases) * len(commands) * math.prod(map(len, parameters.values()))
    _check_count(total)

    env = options.get("env", {})
    command_words = list(itertools.chain.from_iterable(commands))
    other_templates = [options.get("name", ""), options["cwd"], *env.values()]
    lengths = _mean_lengths(parameters, bases)
    text_per_job = (
        _filled_length(command_words, lengths) / max(1, len(commands))
        + _filled_length([*other_templates, *env.keys()], lengths)
        + sum(lengths.values())
    )
    if total * text_per_job > MAX_TEXT:
        raise UsageError("the sweep's commands are over the limit of 256M together; split it")

    if parameters:
        used = keys_in([*command_words, *other_templates])
        for key in parameters:
            if key not in used:
                raise UsageError(f"--param {key} is never used; put {{{key}}} in the command")
    return total


def check_member(fields: Mapping[str, Any]) -> Base:
    """Check one entry of a list of jobs that a program gave, and return it as a base."""
    try:
        given = fields.get("params", {})
        params = {values.text(key): values.text(value) for key, value in given.items()}
        for key in params:
            if not key or key.startswith("tsq."):
                raise ValueError(f"{key!r} cannot be a parameter's name")
        name = values.name(fields["name"]) if fields.get("name") else None
        return Base(params, words=values.texts(fields.get("words", [])), name=name)
    except ValueError as error:
        raise UsageError(f"in the parameters: {error}") from None


def combined(bases: Sequence[Base], members: Sequence[Base]) -> list[Base]:
    """Return each member once for each base, with that base's parent and its parameters too."""
    _check_count(len(bases) * len(members))
    return [
        member._replace(params={**base.params, **member.params}, parent=base.parent)
        for base, member in itertools.product(bases, members)
    ]


def _template(command: Sequence[str], options: Mapping[str, Any], base: Base) -> Template:
    """Return the parts of a job that have placeholders, so that they can be filled in again."""
    keys = {*base.params, *options.get("param", {})}
    template: Template = {}
    if base.parent is not None:
        keys.add(PARENT_ID)
        template["parent"] = base.parent

    def varies(*words: str) -> bool:
        return bool(keys) and not keys.isdisjoint(keys_in(words))

    if varies(*command):
        template["argv"] = [*SHELL, command[0]] if options.get("shell") else command
    if varies(options["cwd"]):
        template["cwd"] = options["cwd"]
    env = {key: value for key, value in options.get("env", {}).items() if varies(value)}
    if env:
        template["env"] = env
    if varies(options.get("name", "")):
        template["name"] = options["name"]
    return template


def _fill_cwd(template: str, known: Mapping[str, str]) -> str:
    """Return a job's directory, with the placeholders filled in.

    A `--cwd {data}` given in /home/me arrives as `/home/me/./{data}`. If the part after the `/./`
    turns out to be absolute, it stands alone.
    """
    return posixpath.join(*fill(template, known).split("/./", 1))


def expand(
    commands: Sequence[Sequence[str]], options: Mapping[str, Any], bases: Sequence[Base] = ALONE
) -> Iterator[Variant]:
    """Yield a job for each base, each command and each combination of the `--param` values."""
    parameters = options.get("param", {})
    for base, (place, command) in itertools.product(bases, enumerate(commands)):
        template = _template(command, options, base)
        for combination in itertools.product(*parameters.values()):
            params = dict(base.params)
            params.update(zip(parameters, combination, strict=True))
            # All that a placeholder may stand for.
            known = params if base.parent is None else {**params, PARENT_ID: str(base.parent)}
            if options.get("shell"):
                line = fill_shell(command[0], known) if known else command[0]
                argv = [*SHELL, line]
            else:
                argv = [fill(word, known) for word in command]
                argv += base.words
            env = {key: fill(value, known) for key, value in options.get("env", {}).items()}
            cwd = _fill_cwd(options["cwd"], known)
            name = base.name or fill_name(options.get("name"), known)
            yield Variant(argv, cwd, env, name, params, template, place)
