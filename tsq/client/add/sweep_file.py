"""`sweep`: an add that takes its command and its jobs from a sweep file of Weights & Biases."""

import itertools
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tsq.client.add.command import prepare
from tsq.client.add.members import Listed, Row, drawn
from tsq.client.add.new import add
from tsq.core.errors import TsqError, UsageError
from tsq.core.search.space import as_text
from tsq.core.search.wandb_file import SweepFile, read_sweep_file
from tsq.core.sweep.parameters import MAX_JOBS, TOO_MANY
from tsq.core.sweep.placeholders import WANDB_CONFIG_FILE
from tsq.core.text import inert
from tsq.core.units import MIB
from tsq.core.values import name as checked_name
from tsq.home.paths import Home
from tsq.protocol.messages import Member, Submitter

if TYPE_CHECKING:
    from tsq.client.add.send import Sent


def _all_rows(dimension: Any) -> Iterator[Row]:
    """Yield every value that a parameter of a grid has."""
    if "rows" in dimension:
        yield from dimension["rows"]
        return
    key, step = dimension["key"], dimension.get("step", dimension["kind"] == "randint")
    if not (step and dimension["kind"] in ("uniform", "randint")):
        raise UsageError(f"a grid needs a list of values for {key}; or give --search random")
    for multiple in range(round(dimension["a"] / step), round(dimension["b"] / step) + 1):
        yield {key: as_text(dimension, multiple * step)}


def _grid(file: SweepFile, most: int | None) -> Listed:
    lists = [list(itertools.islice(_all_rows(each), MAX_JOBS + 1)) for each in file.space]
    if not most and math.prod(map(len, lists)) > MAX_JOBS:
        raise UsageError(f"its grid is {TOO_MANY}; give --search random --samples N")
    combinations = itertools.islice(itertools.product(*lists), most)
    points = [{key: row[key] for row in rows for key in row} for rows in combinations]
    is_cut = len(points) < math.prod(map(len, lists))
    return Listed(points, notes=[f"these are the first {most} of its grid"] if is_cut else [])


def _options_of(file: SweepFile, path: str, typed: Mapping[str, Any]) -> dict[str, Any]:
    """Return those that the file sets, and that were not typed."""
    options = {"name": os.path.splitext(os.path.basename(path))[0], **file.options}
    try:
        checked_name(options["name"])
    except ValueError:  # W&B allows any.
        options["name"] = "sweep"
    if typed.keys() & {"maximize", "minimize"}:
        options = {name: options[name] for name in options.keys() - {"maximize", "minimize"}}
    if file.method != "grid":
        options["search"] = "tpe" if file.method == "bayes" else "random"
    return options


def sweep_file(
    home: Home,
    *,
    text: str,
    path: str,
    options: Mapping[str, Any],
    submitter: Submitter,
    dry_run: bool = False,
    lineage: Sequence[str] = (),
) -> "Sent":
    _, typed = prepare((), options, "sweep")
    try:
        if len(text) > MIB:
            raise ValueError("it is over the limit of 1M")
        file = read_sweep_file(text, submitter["env"] | typed.get("env", {}))
    except ValueError as error:
        raise TsqError(inert(f"{path}: {error}")) from None
    given = prepare((), _options_of(file, path, typed), "sweep")[1] | typed
    if "search" in given and "samples" not in given:
        raise UsageError(f"{path} has no run_cap, so say how many jobs to run with --samples N")
    listed = drawn(file.space, given) if "search" in given else _grid(file, given.get("samples"))

    # Without an account, `wandb.init` would fail. With one, nobody has asked tsq to upload.
    env = {} if "WANDB_MODE" in submitter["env"] else {"WANDB_MODE": "offline"}
    env["WANDB_SWEEP_PARAM_PATH"] = f"{{{WANDB_CONFIG_FILE}}}"
    given["env"] = env | given.get("env", {})
    for used_up in ("samples", "search", "search_seed"):
        given.pop(used_up, None)
    members: list[Member] = [{"params": row} for row in listed.rows]
    sent = add(
        home,
        command=file.command,
        options=given,
        submitter=submitter,
        members=members,
        forms=file.forms,
        as_sweep=True,
        front_end={"search": file.search | (listed.search or {})},
        dry_run=dry_run,
        lineage=lineage,
    )
    sent["notes"] += [*file.notes, *listed.notes]
    return sent
