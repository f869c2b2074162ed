"""Reads the conditions of `--where`, and tests a job's parameters and metrics against them."""

import math
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tsq.core.errors import UsageError

_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "=": operator.eq,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_CONDITION = re.compile(r"\s*([^=!<>]*[^=!<>\s])\s*(==?|!=|<=?|>=?)\s*(?![=<>])(.*?)\s*", re.DOTALL)


def _number(text: str | float) -> float | None:
    try:
        return None if "_" in str(text) else float(text)  # Python would read 1_0 as ten.
    except ValueError:
        return None


class Condition(NamedTuple):
    key: str
    sign: str
    value: str

    @classmethod
    def parse(cls, text: str) -> "Condition":
        if not (match := _CONDITION.fullmatch(text)):
            raise UsageError(
                f"--where: {text!r:.60} is no condition; write lr=0.1, or 'val_acc>0.9' in quotes"
            )
        condition = cls(*match.groups())
        if condition.is_of_size and _number(condition.value) is None:
            raise UsageError(f"--where: {text!r:.60} needs a number after {condition.sign}")
        return condition

    @property
    def is_of_size(self) -> bool:
        return self.sign.startswith(("<", ">"))

    def holds_for(self, fields: Mapping[str, str | float]) -> bool:
        """A job that lacks the key meets no condition on it."""
        if self.key not in fields:
            return False
        compare, own = _COMPARISONS[self.sign], fields[self.key]
        its, wanted = _number(own), _number(self.value)
        if its is None or wanted is None:
            return not self.is_of_size and compare(str(own), self.value)
        if math.isnan(wanted):  # So `loss=nan` finds the runs that have diverged.
            return compare(math.isnan(its), True)
        return compare(its, wanted)
