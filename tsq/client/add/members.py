"""Lists the jobs of a sweep that is no plain grid: a file's rows, chunks, or a search's draws."""

import importlib.util
import itertools
import json
import random
import shlex
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tsq.client.add.sources import Sources
from tsq.client.requests import given_id
from tsq.core.errors import TsqError, UsageError
from tsq.core.job.record import Forms
from tsq.core.job.searches import Search, Space
from tsq.core.search.space import draws, fine_enough, undecided
from tsq.core.sweep.placeholders import keys_used
from tsq.core.text import count, inert
from tsq.core.units import KIB

Row = dict[str, str]

# A guided search begins with a third of its jobs drawn at random, or at most so many.
_MOST_DRAWN_FIRST = 10
# Each of its jobs keeps the whole space, and each choice reads all the jobs.
_MOST_GUIDED, _LARGEST_GUIDED_SPACE = 5000, 16 * KIB
_SEEDS = 1_000_000


class Listed(NamedTuple):
    rows: list[Row]  # Each job's parameters. The daemon combines them with any `--param` left.
    forms: Forms = Forms()
    search: Search | None = None
    notes: Sequence[str] = ()


def rows_in_file(text: str, typed_path: str) -> list[Row]:
    from tsq.core.sweep.rows import read_rows

    try:
        return read_rows(text, typed_path)
    except ValueError as error:
        name = "stdin" if typed_path == "-" else typed_path
        raise TsqError(inert(f"--params: {name}: {error}")) from None


def _check_can_guide(space: Space, options: Mapping[str, Any]) -> None:
    if not (options.get("maximize") or options.get("minimize")):
        raise UsageError("--search tpe needs a goal; give --maximize NAME or --minimize NAME")
    for name, flag in (("after_each", "--after-each"), ("from_file", "--from"), ("once", "--once")):
        if options.get(name):
            raise UsageError(f"--search tpe chooses each job as it goes, so it takes no {flag}")
    if options.get("backend", "local") != "local" and not options.get("max_parallel"):
        raise UsageError("Slurm would get all jobs before any has a result; add --max-parallel")
    if options["samples"] > _MOST_GUIDED:
        raise UsageError(f"--search tpe is for up to {_MOST_GUIDED:,} jobs; use --search random")
    if len(json.dumps(space)) > _LARGEST_GUIDED_SPACE:
        raise UsageError("--search tpe cannot learn from such long lists; use --search random")
    if not importlib.util.find_spec("optuna"):
        raise TsqError("--search tpe needs Optuna; install tsq again as '.[search]'")


def drawn(space: Space, options: Mapping[str, Any]) -> Listed:
    """Draw the jobs of a search. Those that a guided one is to choose later are left undecided."""
    is_guided, samples = options.get("search") == "tpe", options["samples"]
    space = fine_enough(space, samples)
    if is_guided:
        _check_can_guide(space, options)
    seed, notes = options.get("search_seed"), []
    if seed is None:
        seed = random.Random(given_id()).randrange(_SEEDS)  # A call that is sent again draws alike.
        notes.append(f"drawn with --search-seed {seed}")
    rows = list(itertools.islice(draws(space, seed), samples))
    if len(rows) < samples:
        notes.append(
            f"the values allow only {count(len(rows), 'different job')}, so all of them run"
        )
    if not is_guided or len(rows) < samples:
        return Listed(rows, search={"seed": seed}, notes=notes)
    first = min(_MOST_DRAWN_FIRST, -(-samples // 3))
    rows[first:] = [undecided(space)] * (samples - first)
    return Listed(rows, search={"seed": seed, "space": space}, notes=notes)


def _in_chunks(sources: Sources, size: int) -> tuple[str, list[str]]:
    """Return the parameter that is cut into chunks, with the text of each."""
    keys = set(sources.from_disk or sources.lists) - sources.distributions.keys()
    if len(keys) != 1:
        raise UsageError("--chunk needs one --param, or just one with files() or lines()")
    (key,) = keys
    listed = sources.lists[key]
    return key, [shlex.join(listed[at : at + size]) for at in range(0, len(listed), size)]


def members_of(rows: list[Row], sources: Sources, options: dict[str, Any]) -> Listed:
    """Return the jobs that these rows and the options make. What they use up leaves `param`."""
    lists = options.pop("param", {})
    if shared := lists.keys() & (rows[0] if rows else ()):
        raise UsageError(f"{min(shared)} is in --params and in --param; leave it out of one")
    forms: Forms = {}
    if options.get("chunk"):
        key, chunks = _in_chunks(sources, options["chunk"])
        lists[key], forms = chunks, {"chunks": [key]}
    if not options.get("samples"):
        if options.keys() & {"search", "search_seed"}:
            raise UsageError("say how many jobs the search is to have, with --samples N")
        options |= {"param": lists} if lists else {}
        return Listed(rows or [{}], forms)
    space: Space = [{"rows": rows}] if rows else []
    for key, listed in lists.items():
        space.append(sources.distributions.get(key) or {"rows": [{key: each} for each in listed]})
    if not space:
        raise UsageError("--samples draws from --param or --params, so give one")
    return drawn(space, options)._replace(forms=forms)


def check_keys(
    rows: Sequence[Row], commands: Sequence[Sequence[str]], options: Mapping[str, Any]
) -> None:
    """As with `--param`, a key that fills nothing is a slip. So is one that some jobs lack."""
    keys = dict.fromkeys(key for row in rows for key in row)
    others = [options["cwd"], options.get("name"), *options.get("env", {}).values()]
    used = keys_used([*itertools.chain.from_iterable(commands), *others], keys)
    for key in keys:
        if key.startswith("tsq."):
            raise UsageError(f"{key!r} cannot be a parameter's name")
        if key not in used:
            raise UsageError(
                f"the parameter {key} is never used; put {{{key}}} or {{tsq.args}} in the command"
            )
        for row in rows:
            if key not in row:
                raise UsageError(f"param: {row} has no {key}")
