"""Turns one `add` into its jobs: one for each command and each combination of parameters."""

import itertools
import math
import posixpath
import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tsq.core import values
from tsq.core.errors import UsageError
from tsq.core.job.record import SHELL, Forms, Template
from tsq.core.sweep.parameters import MAX_JOBS, TOO_MANY
from tsq.core.sweep.placeholders import PARENT_ID, PLACEHOLDER, fill, keys_in, keys_used
from tsq.core.sweep.shell_filling import fill_shell
from tsq.core.sweep.words import ARGUMENT_LISTS, word_lists
from tsq.core.units import MIB

MAX_TEXT = 256 * MIB  # Of all the jobs of one sweep together.


class Base(NamedTuple):
    """What a job starts from: the job that it follows or is a clone of, or an entry of a list."""

    params: Mapping[str, str] = {}
    parent: int | None = None
    words: Sequence[str] = ()  # To follow the command.
    name: str | None = None  # In place of the sweep's.
    forms: Forms = Forms()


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
        raise UsageError(f"{jobs:,} jobs are {TOO_MANY}; split it")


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
        used = keys_used([*command_words, *other_templates], parameters)
        for key in parameters:
            if key not in used:
                raise UsageError(f"--param {key} is never used; put {{{key}}} in the command")
    return total


def check_member(fields: Mapping[str, Any], forms: Forms) -> Base:
    """Check one entry of a list of jobs that a program gave, and return it as a base."""
    try:
        given = fields.get("params", {})
        params = dict(given)
        values.text(" ".join([*params, *params.values()]))  # All at once, which is quicker.
        for key in params:
            if not key or key.startswith("tsq."):
                raise ValueError(f"{key!r} cannot be a parameter's name")
        name = values.name(fields["name"]) if fields.get("name") else None
        return Base(
            params,
            words=values.texts(fields["words"]) if "words" in fields else (),
            name=name,
            forms=forms,
        )
    except (ValueError, TypeError) as error:
        raise UsageError(f"in the parameters: {error}") from None


def combined(bases: Sequence[Base], members: Sequence[Base]) -> list[Base]:
    """Return each member once for each base, with that base's parent and its parameters too."""
    _check_count(len(bases) * len(members))
    if bases is ALONE:
        return list(members)
    return [
        member._replace(
            params={**base.params, **member.params},
            parent=base.parent,
            forms=base.forms | member.forms,
        )
        for base, member in itertools.product(bases, members)
    ]


def _template(command: Sequence[str], options: Mapping[str, Any], base: Base) -> Template:
    """Return the parts of a job that have placeholders, so that they can be filled in again."""
    keys = {*base.params, *options.get("param", {})}
    keys |= ARGUMENT_LISTS.keys()
    template: Template = {"forms": base.forms} if any(base.forms.values()) else {}
    if base.parent is not None:
        keys.add(PARENT_ID)
        template["parent"] = base.parent

    def varies(*words: str) -> bool:
        return not keys.isdisjoint(keys_in(words))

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


def _filled_words(
    command: Sequence[str], known: Mapping[str, str], lists: Mapping[str, list[str]]
) -> list[str]:
    """A word that is just the placeholder of a list becomes that list's words.

    One such as `--in={file}` is repeated for each of them, unless it is a whole line for a shell.
    """
    argv: list[str] = []
    for word in command:
        key = next((key for key in lists if f"{{{key}}}" in word), None) if "{" in word else None
        if key and word == f"{{{key}}}":
            argv += lists[key]
        elif key and lists[key] and " " not in word:
            argv += (fill(word, {**known, key: each}) for each in lists[key])
        else:
            argv.append(fill(word, known))
    return argv or [""]


def expand(
    commands: Sequence[Sequence[str]], options: Mapping[str, Any], bases: Sequence[Base] = ALONE
) -> Iterator[Variant]:
    """Yield a job for each base, each command and each combination of the `--param` values."""
    parameters, variables = options.get("param", {}), options.get("env", {})
    keys = [keys_in([*command, *variables.values()]) for command in commands]
    # The keys that stand somewhere else than as a whole argument.
    texts = (
        w for argv in commands for w in argv if options.get("shell") or not PLACEHOLDER.fullmatch(w)
    )
    in_texts = keys_in([*texts, *variables.values()])
    template: Template = {}
    last_kind = None
    for base, (place, command) in itertools.product(bases, enumerate(commands)):
        kind = place, base.parent, base.forms, [*base.params]
        if kind != last_kind:  # The rows of a file all have one template.
            template, last_kind = _template(command, options, base), kind
        for combination in itertools.product(*parameters.values()):
            params = dict(base.params)
            params.update(zip(parameters, combination, strict=True))
            lists = word_lists(keys[place], params, base.forms)
            # All that a placeholder may stand for.
            known = params | {key: shlex.join(lists[key]) for key in lists.keys() & in_texts}
            if base.parent is not None:
                known[PARENT_ID] = str(base.parent)
            if options.get("shell"):
                argv = [*SHELL, fill_shell(command[0], known, lists) if known else command[0]]
            else:
                argv = [*_filled_words(command, known, lists), *base.words]
            env = {key: fill(value, known) for key, value in variables.items()}
            cwd = _fill_cwd(options["cwd"], known) if "{" in options["cwd"] else options["cwd"]
            name = base.name or fill_name(options.get("name"), known)
            yield Variant(argv, cwd, env, name, params, template, place)
