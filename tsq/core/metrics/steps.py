"""Follows a job's epochs and steps, to say at which one each of its figures stands.

A figure takes the step of its own line, or else its epoch, or else whichever the job named last.
"""

from typing import NamedTuple

from tsq.core.curves.curve import Curve, Unit

# So many points may come before the first counter, as an evaluation before the training does.
_MOST_BEFORE_A_COUNTER = 2


class Moment(NamedTuple):
    """What one line says of where the job is."""

    epoch: float | None = None
    step: float | None = None
    done: float | None = None  # How far a bar or a pass is.
    is_provisional: bool = False  # Its figures are those of a pass so far.
    is_evaluation: bool = False
    has_bar: bool = False


class Steps:
    def __init__(self) -> None:
        self.latest: dict[Unit, float] = {"count": 0}  # The one that was named last comes last.
        self._epoch_of_last_step: float | None = None
        # Once the steps have begun again in a new epoch: the epoch before that.
        self._first_epoch: float | None = None

    def _set(self, unit: Unit, number: float) -> None:
        self.latest.pop(unit, None)
        self.latest[unit] = number

    def note(self, moment: Moment, has_figures: bool) -> None:
        if moment.epoch is not None:
            self._set("epoch", moment.epoch)
        if moment.step is None:
            return
        epoch, epoch_before = self.latest.get("epoch"), self._epoch_of_last_step
        step_before = self.latest.get("step", -1)
        begins_again = moment.step < step_before or (moment.step == step_before and has_figures)
        is_a_later_epoch = epoch is not None and epoch_before is not None and epoch > epoch_before
        if begins_again and is_a_later_epoch and self._first_epoch is None:
            self._first_epoch = epoch_before
        self._epoch_of_last_step = epoch
        self._set("step", moment.step)

    @property
    def _has_global_steps(self) -> bool:
        return self._first_epoch is None

    def is_in_a_pass(self, moment: Moment) -> bool:
        """Return whether only the last of a run of such lines counts, as of an epoch's bar."""
        return moment.is_provisional and (moment.is_evaluation or "epoch" in self.latest)

    def unit_for(self, moment: Moment) -> Unit:
        if self.is_in_a_pass(moment) and "epoch" in self.latest:
            return "epoch"
        is_a_bar_of_steps = moment.done is not None and not self.is_in_a_pass(moment)
        if moment.step is not None and self._has_global_steps:
            return "step"
        if moment.epoch is not None or not self._has_global_steps:
            return "epoch"
        return (
            "step" if is_a_bar_of_steps and moment.is_provisional else next(reversed(self.latest))
        )

    def step_for(self, curve: Curve, moment: Moment) -> float:
        """Return the step of a curve's next point. What the line shows may change its unit."""
        unit = self.unit_for(moment)
        if curve.unit == "count" != unit and curve.seen <= _MOST_BEFORE_A_COUNTER:
            curve.put_all_at(unit, 0)
        elif curve.unit == "step" and self._first_epoch is not None:
            curve.put_all_at("epoch", self._first_epoch)
        is_a_bar_of_steps = moment.is_provisional and not self.is_in_a_pass(moment)
        if (
            curve.unit == "step"
            and moment.step is None
            and moment.done is not None
            and is_a_bar_of_steps
        ):
            return moment.done
        return self.latest.get(curve.unit, curve.steps[-1] if curve else 0)
