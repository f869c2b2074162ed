"""Joins the runs of several hosts. Each gets a number of its own, from which its id comes back."""

from collections.abc import Mapping, Sequence
from typing import Any

from tsq.client.read.results import Gathered
from tsq.core.curves.curve import LOG, Curve
from tsq.core.hosts import mapped
from tsq.core.results.table import NUMBERS_OF_A_HOST, Run
from tsq.core.scores import spelt_plainly
from tsq.core.stored import unpack


def _as_from_here(run: Run, place: int, directories: Mapping[str, str]) -> Run:
    """The same project is in another directory on each host, and that is no difference."""
    traits = {name: mapped(value, directories) for name, value in run.traits.items()}
    result = run.result._replace(id=place * NUMBERS_OF_A_HOST + run.result.id)
    return run._replace(result=result, traits=traits)


def joined(answers: Sequence[tuple[Any, Mapping[str, str]]]) -> Gathered:
    """Each host's answer comes with the directory here for each of its own."""
    parts = [unpack(Gathered, answer) for answer, _ in answers]
    runs, at_best = list[Run](), list[Run]()
    for place, (part, (_, directories)) in enumerate(zip(parts, answers, strict=True)):
        runs += [_as_from_here(run, place, directories) for run in part.runs]
        at_best += [_as_from_here(run, place, directories) for run in part.at_best]
    # A host whose jobs have no figures yet spells the goal as it was typed.
    with_figures = [part for part in parts if any(run.result.metrics for run in part.runs)]
    goals = {(part.goal, part.is_max) for part in with_figures or parts}
    if len({(goal and spelt_plainly(goal), is_max) for goal, is_max in goals}) > 1:
        goals = {(None, False)}
    remarks = list(dict.fromkeys(remark for part in parts for remark in part.remarks))
    return Gathered(runs, at_best, *min(goals), remarks)


def curve_of(fields: Mapping[str, Any]) -> Curve:
    curve = Curve(LOG, "step")
    curve.extend(fields["steps"], [0] * len(fields["steps"]), fields["values"])
    curve.unit, curve.seen = fields["unit"], fields["seen"]
    return curve
