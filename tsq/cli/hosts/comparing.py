"""`results` and `plot` of several hosts."""

import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from tsq import console
from tsq.api import link
from tsq.api.hosts import Host
from tsq.api.queue import Queue
from tsq.cli.commands import plot as plotting
from tsq.cli.commands import results as tabling
from tsq.cli.hosts.asking import Answers, Named
from tsq.client.read import several
from tsq.client.read.results import Gathered, Question, tabulate
from tsq.core.curves.curve import Curve
from tsq.core.errors import TsqError
from tsq.core.job.states import UNFINISHED
from tsq.core.results.table import NUMBERS_OF_A_HOST
from tsq.core.text import json_safe


def _directories(host: Host) -> dict[str, str]:
    """Return the directory here for each that stands for one there."""
    return {
        link.call(host, "directory", path=there, must_exist=False): os.path.expanduser(here)
        for here, there in {"~": "~", **host.settings.paths}.items()
    }


def _gather(hosts: Sequence[Host], jobs: Named, asked: Question) -> tuple[Gathered, Answers[Any]]:
    def ask(host: Host) -> Any:
        runs = link.call(host, "runs", jobs=jobs.on(host), **asked._asdict())
        return runs, _directories(host)

    answers = Answers(hosts, ask)
    answers.refuse_if_all_do()
    if not answers.of:
        raise TsqError("; ".join(answers.troubles()))
    return several.joined(list(answers.of.values())), answers


def results(hosts: Sequence[Host], jobs: Named, **values: Any) -> int:
    asked, form = tabling.question_and_form(**values)
    gathered, answers = _gather(hosts, jobs, asked)
    tabling.print_results(
        tabulate(gathered, asked, [host.name for host in answers.of]), asked, form
    )
    return answers.status()


def plot(
    hosts: Sequence[Host],
    jobs: Named,
    follow: bool,
    output: str | None,
    as_json: bool,
    log: bool,
    are_named: bool,
    metric: list[str] | None,
    mean_over: list[str] | None,
    where: list[str] | None,
) -> int:
    from tsq.client.read import plot as drawing  # It loads NumPy.

    asked = Question(metric or (), mean_over or (), where=where or ())
    answers: Answers[Any] | None = None

    def curves_of(numbers: Collection[int]) -> dict[int, dict[str, Curve]]:
        assert answers
        places = {host: place for place, host in enumerate(answers.of)}

        def ask(host: Host) -> Any:
            own = (divmod(number, NUMBERS_OF_A_HOST) for number in numbers)
            ids = [job for place, job in own if place == places[host]]
            return link.call(host, "curves", ids=ids, metric=asked.metric) if ids else []

        found, curves = Answers(list(places), ask), defaultdict[int, dict[str, Curve]](dict)
        answers.errors |= found.errors
        for host, rows in found.of.items():
            for row in rows:
                number = places[host] * NUMBERS_OF_A_HOST + row["id"]
                curves[number][row["name"]] = several.curve_of(row)
        return curves

    def panels(best_only: int | None) -> Any:
        nonlocal answers
        gathered, answers = _gather(hosts, jobs, Question(where=asked.where))
        names = [host.name for host in answers.of if are_named]
        return drawing.panels_of(gathered, asked, curves_of, best_only, names)

    def goes_on() -> bool:
        def unfinished(host: Host) -> list[int]:
            return Queue(host=host).ids(jobs.on(host), state=UNFINISHED)

        return follow and any(Answers(hosts, unfinished).of.values())

    def draw(**how: Any) -> str:
        kind = None if output is None else output.rpartition(".")[2]
        drawn = drawing.drawn(panels, log=log, kind=kind, **how)
        if isinstance(drawn, bytes):
            with open(str(output), "wb") as file:
                file.write(drawn)
        return drawn if isinstance(drawn, str) else ""

    plotting.check(as_json, output, follow)
    if as_json:
        console.print_json(json_safe(drawing.rows_of(panels(None))))
    else:
        plotting.keep_drawing(draw, goes_on, follow, output)
    return answers.status() if answers else 1
