"""`tsq metrics`."""

import csv
import itertools
import operator
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from tsq import console
from tsq.cli import table
from tsq.cli.grammar import JSON, METRICS, SOME_JOBS, WHERE, switch
from tsq.cli.notes import mention_left_out
from tsq.cli.result_formats import as_text_for_a_spreadsheet
from tsq.client.read import curves
from tsq.core.errors import UsageError
from tsq.core.text import json_safe
from tsq.core.units import as_clock
from tsq.home.paths import Home

_FIELDS = ("id", "name", "step", "time", "value", "source")


def metrics(
    jobs: list[str] | None = SOME_JOBS,
    metric: list[str] | None = METRICS,
    where: list[str] | None = WHERE,
    as_csv: bool = switch("--csv", "Print CSV."),
    as_json: bool = JSON,
) -> None:
    """Print each point of jobs' curves.

    \b
    Example:
      tsq metrics grid --metric val_acc --csv > curves.csv
    """
    if as_csv and as_json:
        raise UsageError("give --csv or --json, not both")
    mention_left_out(jobs)
    rows = curves.metrics(Home(), jobs=jobs, metric=metric or (), where=where or ())
    first = list(itertools.islice(rows, 1))  # Any refusal comes before the first output.
    points = itertools.chain(first, rows)
    if as_json:
        console.print_json_list(map(json_safe, points))
    elif as_csv:
        _print_csv(points)
    elif first:
        _print_tables(points)
    else:
        console.say("no metrics were found; print them as loss=0.25, or use --metric NAME=REGEX")


def _print_csv(points: Iterable[Mapping[str, Any]]) -> None:
    writer = csv.DictWriter(sys.stdout, _FIELDS, lineterminator="\n")
    writer.writeheader()
    for point in points:
        texts = {field: as_text_for_a_spreadsheet(point[field]) for field in ("name", "source")}
        writer.writerow({**point, **texts})


def _print_tables(points: Iterable[Mapping[str, Any]]) -> None:
    """Lay out one job at a time, so that any number fit in memory."""
    by_job = itertools.groupby(points, key=operator.itemgetter("id"))
    for number, (_, its_points) in enumerate(by_job):
        rows = [["ID", "NAME", "STEP", "VALUE", "TIME", "SOURCE"], *map(_cells, its_points)]
        lines = table.render_whole(rows, begins_with_id_and_state=False)
        console.print_lines(itertools.islice(lines, 1 if number else 0, None))


def _cells(point: Mapping[str, Any]) -> list[str]:
    kind, _, _path = point["source"].partition(":")
    value, time = f"{point['value']:.10g}", as_clock(point["time"]) or ""
    return [str(point["id"]), point["name"], str(point["step"]), value, time, kind]
