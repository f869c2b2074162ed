"""`tsq results`."""

import csv
import math
import sys

from tsq import console
from tsq.cli import result_formats
from tsq.cli.grammar import JSON, MEAN_OVER, METRICS, SOME_JOBS, WHERE, switch, takes, takes_count
from tsq.cli.notes import mention_left_out, say_each
from tsq.client.read.results import Question, Table
from tsq.client.read.results import table as compare
from tsq.core.errors import TsqError, UsageError
from tsq.core.results.table import Mean
from tsq.core.text import json_safe, name_some_jobs
from tsq.home.paths import Home

_MOST_HIDDEN_NAMED = 12
_MOST_REMARKS = 3


def results(
    jobs: list[str] | None = SOME_JOBS,
    highest: str | None = takes("--max NAME", "Sort by this, highest first."),
    lowest: str | None = takes("--min NAME", "Sort by this, lowest first."),
    at_best: bool = switch("--at-best", "Take each run where that metric was best."),
    mean_over: list[str] | None = MEAN_OVER,
    metric: list[str] | None = METRICS,
    where: list[str] | None = WHERE,
    limit: int | None = takes_count("--limit N", "Only the first N rows."),
    quiet: bool = switch("-q --quiet", "Print ids alone."),
    as_markdown: bool = switch("--markdown", "Print a table for Markdown."),
    as_latex: bool = switch("--latex", "Print a table for LaTeX."),
    as_csv: bool = switch("--csv", "Print CSV."),
    as_json: bool = JSON,
) -> None:
    """Compare jobs by their metrics.

    \b
    Examples:
      tsq results grid --max val_acc --at-best --mean-over seed
      tsq results grid --metric 'bleu=BLEU score is ([0-9.]+)' --csv
    """
    asked, form = question_and_form(
        highest, lowest, at_best, mean_over, metric, where, limit,
        quiet=quiet, as_markdown=as_markdown, as_latex=as_latex, as_csv=as_csv, as_json=as_json,
    )  # fmt: skip
    mention_left_out(jobs)
    print_results(compare(Home(), jobs, asked), asked, form)


def question_and_form(
    highest: str | None,
    lowest: str | None,
    at_best: bool,
    mean_over: list[str] | None,
    metric: list[str] | None,
    where: list[str] | None,
    limit: int | None,
    **forms: bool | None,
) -> tuple[Question, str | None]:
    """Return what is asked, and the name of the switch that says how to print it, if any does."""
    given = [name for name, is_given in forms.items() if is_given]
    if len(given) > 1:
        raise UsageError("give only one of -q, --markdown, --latex, --csv and --json")
    asked = Question(
        metric or (), mean_over or (), highest, lowest, bool(at_best), where or (), limit
    )
    return asked, next(iter(given), None)


def print_results(compared: Table, asked: Question, form: str | None) -> None:
    is_chosen = bool(asked.metric)
    if form == "as_json":
        console.print_json(json_safe([compared.as_json(row) for row in compared.rows]))
    elif form == "as_csv":
        csv.writer(sys.stdout, lineterminator="\n").writerows(result_formats.csv_rows(compared))
    elif form == "quiet":
        _print_ids(compared)
    elif form == "as_markdown":
        console.print_lines(result_formats.markdown_lines(compared, is_chosen))
    elif form == "as_latex":
        console.print_lines(result_formats.latex_lines(compared, is_chosen))
    else:
        _print_table(compared, is_chosen)
    if form not in ("as_json", "quiet"):
        _mention_what_is_left_out(compared)


def _print_ids(results: Table) -> None:
    """A script takes the first for the best, so a run without that figure is not among them."""
    rows, goal = results.rows, results.goal
    if goal:
        rows = [row for row in rows if math.isfinite(row.metrics.get(goal, math.nan))]
        if results.rows and not rows:
            raise TsqError(f"none of these jobs has a finite figure for {goal}")
    for row in rows:
        console.print_lines(results.labels(row.ids if isinstance(row, Mean) else [row.id]))


def _print_table(results: Table, is_chosen: bool) -> None:
    lines, shown = result_formats.for_a_terminal(results, is_chosen, console.terminal_width())
    console.print_lines(lines)
    if hidden := results.metrics[shown:]:
        named = ", ".join(hidden[:_MOST_HIDDEN_NAMED])
        console.say(f"there is also {named}; choose with --metric, or use --csv")
    has_figures = any(row.metrics.keys() & results.metrics for row in results.rows)
    if results.rows and not (has_figures or results.remarks):
        console.say("no metrics were found; print them as loss=0.25, or use --metric NAME=REGEX")


def _named(results: Table, numbers: list[int]) -> str:
    if not results.hosts:
        return name_some_jobs(numbers)
    more = numbers[_MOST_HIDDEN_NAMED:]
    named = ", ".join(results.labels(numbers[:_MOST_HIDDEN_NAMED]))
    return f"{named} and {len(more):,} more" if more else named


def _mention_what_is_left_out(results: Table) -> None:
    means = [row for row in results.rows if isinstance(row, Mean)]
    if left_out := [job for row in means for ids in row.left_out.values() for job in ids]:
        console.say(f"the means leave out {_named(results, left_out)}: not succeeded")
    if replaced := [job for row in means for job in row.replaced]:
        console.say(f"the means leave out {_named(results, replaced)}: run again later")
    if results.only_later:
        named = ", ".join(results.only_later[:_MOST_HIDDEN_NAMED])
        console.say(f"{named} had no value at the best step; see that without --at-best")
    say_each(results.remarks[:_MOST_REMARKS])
    if more := results.remarks[_MOST_REMARKS:]:
        console.say(f"and so on for {len(more):,} more")
