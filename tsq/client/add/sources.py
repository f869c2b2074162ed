"""Turns the `files(...)`, `lines(...)` and distributions of `--param` into what they stand for."""

import glob
import itertools
import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from tsq.core import values
from tsq.core.errors import UsageError
from tsq.core.job.searches import Distribution
from tsq.core.search.space import parse_distribution
from tsq.core.sweep.parameters import FUNCTION, MAX_JOBS, TOO_MANY, parse_parameters
from tsq.core.units import MIB

_LARGEST_FILE = 32 * MIB
_LIKE_A_DISTRIBUTION = re.compile(r"(?i)\w*(?:uniform|normal|randint|choice)\(.*\)")


class Sources(NamedTuple):
    lists: dict[str, list[str]]  # Of every parameter. A distribution has only its own text.
    distributions: dict[str, Distribution]
    from_disk: list[str]  # The keys of those that `files` or `lines` gave.


def _files(pattern: str, cwd: str) -> list[str]:
    found = glob.iglob(os.path.expanduser(pattern), root_dir=cwd, recursive=True)
    paths = sorted(itertools.islice(found, MAX_JOBS + 1))
    if not paths:
        raise ValueError(f"files({pattern}) matches nothing in {cwd}")
    return [f"./{path}" if path.startswith("-") else path for path in paths]  # Or it is an option.


def _lines(path: str, cwd: str) -> list[str]:
    whole_path = os.path.join(cwd, os.path.expanduser(path))
    try:
        with open(whole_path, encoding="utf-8-sig", errors="surrogateescape") as file:
            text = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise ValueError(f"cannot read {whole_path}: {error.strerror}") from None
    if len(text) > _LARGEST_FILE:
        raise ValueError(f"{path} is over the limit of 32M")
    if "\0" in text:
        raise ValueError(f"{path} is not UTF-8 text; save it as UTF-8")
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    if not lines:
        raise ValueError(f"{path} has no lines")
    return lines


def read_sources(given: Mapping[str, Any], cwd: str) -> Sources:
    """Read `given["param"]`. Paths count from the jobs' directory, where the values are used."""
    cwd = cwd.partition("/./")[0]
    distributions: dict[str, Distribution] = {}
    from_disk: list[str] = []

    def evaluate(key: str, text: str) -> list[str]:
        if distribution := parse_distribution(key, text):
            distributions[key] = distribution
            return [text]
        function, _, argument = text[:-1].partition("(")
        is_quoted = len(argument) > 1 and argument[0] == argument[-1] in "'\""
        found = (_files if function == "files" else _lines)(
            argument[is_quoted : -is_quoted or None], cwd
        )
        if len(found) > MAX_JOBS:
            raise ValueError(f"{text} is {TOO_MANY}")
        from_disk.append(key)
        return found

    def parse(param: object) -> dict[str, list[str]]:
        lists = parse_parameters(param, evaluate)
        # The values of a dict are taken as they are, unless some are to be drawn.
        for key, (first, *others) in lists.items() if isinstance(param, dict) else ():
            if given.get("samples") and not others and FUNCTION.fullmatch(first):
                lists[key] = evaluate(key, first)
        return lists

    lists = values.checked("--param", parse, given.get("param")) or {}
    for key, (first, *others) in lists.items() if given.get("samples") else ():
        if not others and _LIKE_A_DISTRIBUTION.fullmatch(first) and not FUNCTION.fullmatch(first):
            raise UsageError(f"--param {key}={first}: tsq has uniform, loguniform and randint")
    for key in distributions:
        if len(lists[key]) > 1:
            raise UsageError(f"--param {key}: a distribution cannot be one of several values")
        if not given.get("samples"):
            raise UsageError(
                f"--param {key} is a distribution, so say how many to draw with --samples N; "
                "for the text itself, put a backslash before it"
            )
    return Sources(lists, distributions, from_disk)
