"""Finds where a line names its epoch or its step, and whether it is part of a pass over data."""

import re
from typing import NamedTuple

from tsq.core.metrics.masks import Masked
from tsq.core.output.meter_patterns import EVALUATION

_INTEGER = r"\d{1,3}(?:,\d{3}){1,4}(?!\d)|\d{1,15}"
_BETWEEN = r"""(?:\((?:train|val|test)\))?['"]?[ \t:=#\[(-]{0,12}['"]?"""
_NO_MORE = r"(?![\d%]|\.\d|[a-z]{1,2}\b)"
EPOCH_WORDS = r"epoch|ep"
STEP_WORDS = (
    r"global[_ ]?steps?|steps?|iter(?:ation)?s?|it|(?:num_)?updates?|batch|episode|round|generation"
)
_EPOCHS = [
    re.compile(
        rf"(?i)(?<![a-z_/-])(?:{EPOCH_WORDS}){_BETWEEN}(?P<number>\d{{1,9}}(?:\.\d+)?){_NO_MORE}"
    ),
    # timm's `Train: 3 [`, DCGAN's `[1/5][50/900]`, and the tutorial's `[1,  2000] loss`
    re.compile(r"^ *(?:Train: |\[)(?P<number>\d{1,9})(?: \[|/\d+\]\[|, +\d+\] )"),
]
_STEPS = [
    re.compile(rf"(?i)(?<![a-z_/-])(?:{STEP_WORDS}){_BETWEEN}(?P<number>{_INTEGER}){_NO_MORE}"),
    # `[100]` or `100:` and a tab, as the boosting libraries print, or `[100/1000] loss`
    re.compile(r"^ *\[?(?P<number>\d{1,15})(?:[\]:]\t|/\d+\](?!\[))"),
]
# The place within a pass: `[ 78/79]`
_WITHIN_A_PASS = re.compile(r"[\[(] {0,9}(?P<done>\d{1,15}) ?/ {0,9}\d{1,15}(?: \( *\d+%\))?[\])]")
# Before a counter that is only spoken of: `Best so far: epoch 3`, or `resuming from step 5`
_BEFORE_A_MENTION = re.compile(
    r"(?i)(?:best|resum|restor|Namespace\()[^|]{0,60}$|\b(?:per|each|every|from|for|until)\W$"
)
# After a figure, `at epoch 3` says when that figure was reached.
_AFTER_A_FIGURE = re.compile(r"(?i)\d\.\d[^|]{0,40}(?:\b(?:at|in)\W|@ ?|\()$")


class Counters(NamedTuple):
    """The places of a line's counters."""

    epoch: slice | None = None
    step: slice | None = None
    done: slice | None = None  # How far a bar or a pass is.
    is_evaluation: bool = False
    has_bar: bool = False


def _first(patterns: list[re.Pattern[str]], text: str) -> slice | None:
    for pattern in patterns:
        for match in pattern.finditer(text):
            before = text[: match.start()]
            if not (_BEFORE_A_MENTION.search(before) or _AFTER_A_FIGURE.search(before)):
                return slice(*match.span("number"))
    return None


def counters_in(line: Masked) -> Counters:
    epoch, step = _first(_EPOCHS, line.text), _first(_STEPS, line.text)
    if line.bar:
        group = "done" if line.bar.groupdict().get("done") else "percent"
        is_evaluation = bool(EVALUATION.search(line.text, 0, line.bar.start()))
        return Counters(epoch, step, slice(*line.bar.span(group)), is_evaluation, has_bar=True)
    for place in _WITHIN_A_PASS.finditer(line.text):
        done = slice(*place.span("done"))
        if done not in (epoch, step):
            is_evaluation = bool(EVALUATION.search(line.text, 0, place.start()))
            return Counters(epoch, step, done, is_evaluation)
    # In `val step 3/10`, the step is that of the evaluation, and not of the run.
    is_out_of_a_total = step is not None and line.text[step.stop : step.stop + 1] == "/"
    if step and is_out_of_a_total and EVALUATION.search(line.text, 0, step.start):
        return Counters(epoch, None, step, is_evaluation=True)
    return Counters(epoch, step)
