"""How well searches do. tsq's own decisions are made on real trainings, with no daemon between."""

import importlib.util
import itertools
import json
import math
import random
import sys
from statistics import mean, median

import numpy as np
import optuna

from tests.support.harness import ROOT
from tsq.core.curves.curve import LOG, Curve
from tsq.core.search.goal import Goal
from tsq.core.search.space import draws
from tsq.core.search.stopping import Peer, why_to_stop
from tsq.search import tpe

EPOCHS, SLOTS, RUNS = 27, 4, 30
SPACE = [
    {"key": "lr", "kind": "loguniform", "a": 1e-4, "b": 1},
    {"key": "momentum", "kind": "uniform", "a": 0.5, "b": 0.99},
    {"key": "decay", "kind": "loguniform", "a": 1e-6, "b": 1e-2},
    {"key": "width", "kind": "randint", "a": 8, "b": 64},
]
LOSS, ACCURACY = Goal("val_loss", is_max=False), Goal("val_acc", is_max=True)


def digits():
    """60 runs of a small network on scikit-learn's digits, at a constant learning rate."""
    return json.loads((ROOT / "tests/fixtures/digits-curves.json").read_bytes())


def _train(params):
    """Yields the loss and the accuracy of each epoch, with a warm-up and a cosine decay."""
    if "spirals" not in sys.modules:
        spec = importlib.util.spec_from_file_location("spirals", ROOT / "docs/spirals.py")
        spec.loader.exec_module(
            sys.modules.setdefault("spirals", importlib.util.module_from_spec(spec))
        )
    np.seterr(all="ignore")
    numbers = {key: float(value) for key, value in params.items()}
    return sys.modules["spirals"].train(**numbers | {"width": int(numbers["width"])})


class Run:
    def __init__(self, params, values):
        self.params, self.values = params, iter(values)
        self.curve, self.state = Curve(LOG, "epoch"), "running"


def sweep(goal, next_run, chance, budget=math.inf, stops_early=True):
    """Plays a sweep on four slots, an epoch at a time. Returns its runs."""
    runs, running, spent = [], [], 0
    while spent < budget:
        while len(running) < SLOTS and (run := next_run(runs)):
            runs.append(run)
            running.append(run)
        if not running:
            break
        run, spent = chance.choice(running), spent + 1
        run.curve.add(len(run.curve) + 1, 0, next(run.values))
        peers = [Peer(r.curve, r.state == "complete") for r in runs if r is not run and r.curve]
        if len(run.curve) == EPOCHS:
            run.state = "complete" if math.isfinite(run.curve.last) else "failed"
        elif stops_early and why_to_stop(goal, run.curve, peers):
            run.state = "stopped" if math.isfinite(run.curve.last) else "failed"
        running = [each for each in running if each.state == "running"]
    return runs


def _best_merit(goal, runs):
    return max((goal.merit(r.curve.last) for r in runs if r.state == "complete"), default=-math.inf)


def replay(recorded, goal, seed):
    """Returns the part of the epochs that was saved, and how many better runs were lost."""
    chance = random.Random(seed)
    curves = [each[goal.name] for each in chance.sample(recorded, RUNS)]
    waiting = [Run({}, each) for each in curves]
    runs = sweep(goal, lambda _: waiting and waiting.pop(), chance)
    best = _best_merit(goal, runs)
    saved = 1 - sum(len(run.curve) for run in runs) / (RUNS * EPOCHS)
    return saved, sum(goal.merit(each[-1]) > best for each in curves)


def stopping(scale):
    spirals = []
    for params in itertools.islice(draws(SPACE, seed=0), max(RUNS, scale(120))):
        losses, accuracies = zip(*_train(params), strict=True)
        spirals.append({"val_loss": losses, "val_acc": accuracies})
    for (name, recorded), goal in itertools.product(
        {"Digits": digits(), "Spirals": spirals}.items(), (ACCURACY, LOSS)
    ):
        saved, lost = zip(
            *(replay(recorded, goal, seed) for seed in range(scale(1000))), strict=True
        )
        best, top_three = (mean(each < most for each in lost) for most in (1, 3))
        result = f"saves {mean(saved):.0%}; best {best:.1%}; one of three {top_three:.1%}"
        yield f"Stopping early: {name}, by {goal.name}", result, "50%; 99%"


def _with_tsq(seed, budget, is_guided, stops_early):
    at_random = draws(SPACE, seed)

    def next_run(runs):
        params = next(at_random)
        if is_guided and len(runs) >= 10:
            merits = (LOSS.merit(run.curve.last) if run.curve else 0 for run in runs)
            trials = [
                tpe.Trial(run.params, run.state, merit, len(run.curve))
                for run, merit in zip(runs, merits, strict=True)
            ]
            params = tpe.choose(SPACE, seed, trials)
        return Run(params, (loss for loss, _ in _train(params)))

    return -_best_merit(LOSS, sweep(LOSS, next_run, random.Random(seed), budget, stops_early))


def _with_optuna(seed, budget, pruner):
    """One trial at a time, which gives it more to learn from than four at once would."""
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed), pruner=pruner)
    best, left = math.inf, budget
    while left > 0:
        trial, params = study.ask(), {}
        for each in SPACE:
            suggest = trial.suggest_int if each["kind"] == "randint" else trial.suggest_float
            is_log = each["kind"] == "loguniform"
            params[each["key"]] = suggest(each["key"], each["a"], each["b"], log=is_log)
        for epoch, (loss, _) in enumerate(itertools.islice(_train(params), left), 1):
            left -= 1
            trial.report(loss, epoch)
            if epoch < EPOCHS and trial.should_prune():
                break
        if epoch == EPOCHS and math.isfinite(loss):
            study.tell(trial, loss)
            best = min(best, loss)
        else:
            study.tell(trial, state=optuna.trial.TrialState.PRUNED)
    return best


def beside_optuna(scale):
    budget = max(8, scale(20)) * EPOCHS
    for label, search in {
        "tsq, random": lambda seed: _with_tsq(seed, budget, False, False),
        "tsq, random with `--stop-early`": lambda seed: _with_tsq(seed, budget, False, True),
        "tsq, `--search tpe`": lambda seed: _with_tsq(seed, budget, True, False),
        "tsq, `--search tpe --stop-early`": lambda seed: _with_tsq(seed, budget, True, True),
        "Optuna, TPE": lambda seed: _with_optuna(seed, budget, optuna.pruners.NopPruner()),
        "Optuna, TPE with its median pruner": lambda seed: _with_optuna(seed, budget, None),
    }.items():
        losses = [search(seed) for seed in range(scale(10))]
        result = f"{median(losses):.4f}, from {min(losses):.4f} to {max(losses):.4f}"
        yield f"The best loss after 540 epochs: {label}", result, "None"
