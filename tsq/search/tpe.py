"""Asks Optuna for a search's next job. The study is made anew from the runs so far."""

import contextlib
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import optuna
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from tsq.core.job.searches import Space
from tsq.core.search.space import as_text, draws

# The search's first jobs are random already, so it need only wait for a few results.
_FEWEST_RESULTS = 5
_TRIES_FOR_A_NEW_POINT = 10
_SIGMAS = 3

optuna.logging.set_verbosity(optuna.logging.ERROR)


class Trial(NamedTuple):
    """What a run tells of its parameters."""

    params: Mapping[str, str]
    state: Literal["running", "complete", "stopped", "failed", "unknown"]
    merit: float = 0  # Higher is better.
    points: int = 0  # How long it lasted, if it was stopped.


def _distribution(dimension: Any) -> Any:
    if "rows" in dimension:  # By their places, since Optuna would confuse True with 1.
        weights = dimension.get("weights") or [1] * len(dimension["rows"])
        return CategoricalDistribution([place for place, each in enumerate(weights) if each])
    kind, a, b = dimension["kind"], dimension["a"], dimension["b"]
    if kind == "randint":
        return IntDistribution(int(a), int(b))
    if kind == "beta":
        return FloatDistribution(0, 1)
    if kind in ("normal", "lognormal"):
        a, b = a - _SIGMAS * b, a + _SIGMAS * b
    if kind == "lognormal":
        a, b = math.exp(a), math.exp(b)
    return FloatDistribution(a, b, log=kind.startswith("log"))


def _value(dimension: Any, distribution: Any, params: Mapping[str, str]) -> Any:
    """Raise ValueError or KeyError if an edit has taken the job out of the space."""
    if "rows" in dimension:
        return dimension["rows"].index({key: params[key] for key in dimension["rows"][0]})
    value = min(max(float(params[dimension["key"]]), distribution.low), distribution.high)
    return int(value) if dimension["kind"] == "randint" else value


def _frozen(space: Space, distributions: dict[str, Any], trial: Trial) -> FrozenTrial:
    """Optuna ranks stopped trials below complete ones, and those with no value last of all."""
    named = zip(distributions, space, strict=True)
    params = {name: _value(each, distributions[name], trial.params) for name, each in named}
    states = {"running": TrialState.RUNNING, "complete": TrialState.COMPLETE}
    return optuna.trial.create_trial(
        state=states.get(trial.state, TrialState.PRUNED),
        params=params,
        distributions=distributions,
        value=trial.merit if trial.state == "complete" else None,
        intermediate_values={trial.points: trial.merit} if trial.state == "stopped" else {},
    )


def _point(space: Space, values: Mapping[str, Any]) -> dict[str, str]:
    point: dict[str, str] = {}
    dimension: Any
    for place, dimension in enumerate(space):
        if "rows" in dimension:
            point |= dimension["rows"][values[str(place)]]
        else:
            point[dimension["key"]] = as_text(dimension, values[str(place)])
    return point


def choose(space: Space, seed: int, trials: Sequence[Trial]) -> dict[str, str]:
    """Return parameters that promise well, and that no job of the search has had."""
    distributions = {str(place): _distribution(each) for place, each in enumerate(space)}
    # With one seed for every study, each would begin with the same points.
    seed += len(trials) + 1
    sampler = optuna.samplers.TPESampler(
        seed=seed % 2**32, n_startup_trials=_FEWEST_RESULTS, constant_liar=True
    )
    study = optuna.create_study(direction="maximize", sampler=sampler)
    for trial in trials:
        if trial.state != "unknown":
            with contextlib.suppress(ValueError, KeyError):
                study.add_trial(_frozen(space, distributions, trial))
    guided = (_point(space, study.ask(distributions).params) for _ in range(_TRIES_FOR_A_NEW_POINT))
    taken = [trial.params for trial in trials]
    candidates = itertools.chain(guided, draws(space, seed))
    return next((point for point in candidates if point not in taken), next(draws(space, seed)))
