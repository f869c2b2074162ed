"""How runs are told apart, ranked, folded and chosen."""

import math

import pytest

from tsq.core.errors import UsageError
from tsq.core.job.record import Task
from tsq.core.results import table, traits
from tsq.core.results.means import means
from tsq.core.results.table import Result, Run
from tsq.core.results.where import Condition


def run(number, metrics, state="succeeded", version="", **params):
    params = {key: str(value) for key, value in params.items()}
    return Run(Result(number, state, params, metrics, None), params, version, started_at=number + 1)


def grid(*metrics):
    return [run(n, each, width=n // 2, seed=n % 2) for n, each in enumerate(metrics)]


def traits_of(*commands, **env):
    tasks = (Task(argv=each, cwd="/w", context="c", env=env) for each in commands)
    return [traits.traits_of(task, {}) for task in tasks]


def test_default_columns_are_the_scores_first_and_no_timing_counter_or_parameter():
    noise = "epoch train_runtime eval_samples_per_second global_step grad_norm v_num lr model.width"
    names = ["kl", "loss", "test_acc", "val_acc", *noise.split()]
    runs = grid(*({"beta": 0.9, **dict.fromkeys(names, n)} for n in range(2)))
    assert table.default_metrics(runs) == ["val_acc", "test_acc", "loss", "kl"]
    assert table.default_metrics(runs[:1]) == ["val_acc", "test_acc", "loss"]
    assert "loss" in table.default_metrics([run(1, {"loss": 1}, loss="mse")])


@pytest.mark.parametrize(("is_max", "order"), [(True, [3, 2, 1, 4, 0]), (False, [2, 3, 1, 4, 0])])
def test_what_is_not_finite_sorts_after_every_number(is_max, order):
    runs = grid({}, {"a": math.nan}, {"a": -1}, {"a": 5}, {"a": math.inf})
    assert [row.id for row in table.best_first([r.result for r in runs], "a", is_max)] == order


def test_means_fold_the_runs_that_succeeded():
    runs = grid({"a": 1}, {"a": 3}, {"a": 5}, {}, {"a": 1}, {"a": math.nan})
    runs[3] = run(3, {"a": 99}, "failed", width=1, seed=1)
    first, second, third = means(runs, ["seed"])
    assert first[:4] == ([0, 1], {"width": "0"}, {"a": 2}, {"a": pytest.approx(2**0.5)})
    assert second[:4] == ([2], {"width": "1"}, {"a": 5}, {"a": None})
    assert second.left_out == {"failed": [3]}
    assert math.isnan(third.metrics["a"])
    (same,) = means(grid(*[{"a": 0.905}] * 3, {}), ["seed", "width"])
    assert (same.metrics, same.stdev, same.runs) == ({"a": 0.905}, {"a": 0}, {"a": 3})


def test_a_repeated_seed_counts_once_by_its_latest_run():
    (row,) = means([run(n, {"a": n}, seed=seed) for n, seed in enumerate([1, 2, 1])], ["seed"])
    assert (row.ids, row.replaced, row.metrics) == ([1, 2], [0], {"a": 1.5})


def test_a_mean_says_which_runs_it_lacks_and_which_versions_it_mixes():
    runs = [run(1, {}, version="a", lr=1, seed=1), run(2, {}, version="b", lr=1, seed=2)]
    whole, short = means([*runs, run(3, {}, version="a", lr=2, seed=1)], ["seed"])
    assert (whole.versions, whole.missing) == (["a", "b"], [])
    assert (short.versions, short.missing) == (["a"], ["seed=2"])


@pytest.mark.parametrize(
    ("one", "other", "differences"),
    [
        ("a.py --lr 1", "a.py --lr=2", {"lr": "2"}),
        ("a.py --sizes 1 2", "a.py --sizes 1 3", {"sizes": "1 3"}),
        ("a.py", "a.py --amp", {"amp": "yes"}),
        ("a.py model=x", "a.py +model=y", {"model": "y"}),
        ("a.py --eos_token a", "a.py --eos_token b", {"eos_token": "b"}),
        ("a.py", "b.py", {"command": "python b.py"}),
    ],
)
def test_an_argument_sets_a_run_apart_in_a_command_and_in_a_line(one, other, differences):
    for as_argv in (str.split, lambda line: ["sh", "-c", line]):
        found = traits_of(as_argv(f"python {one}"), as_argv(f"python {other}"))
        assert {name: found[1][name] for name in traits.telling(found, [])} == differences


def test_a_secret_sets_a_run_apart_without_being_shown():
    one, other = traits_of(
        ["a", "--api-key", "hunter2hunter2"], ["a", "--api-key", "hunter3hunter3"]
    )
    assert one != other
    assert "hunter" not in str([one, other])


@pytest.mark.parametrize(
    ("option", "groups"),
    [
        ("--out=runs/lr{lr}_s{seed}", 2),
        ("--out=runs/{seed}-3-{lr}", 2),
        ("--data=splits/seed{seed}.json", 2),
        ("--config=configs/exp{seed}.yaml", 6),
        ("--model=llama-{seed}-7b", 6),
        ("--layers={seed}", 6),
    ],
)
def test_only_what_repeats_the_seed_is_no_difference(option, groups):
    runs = [(lr, seed) for lr in ("1e-3", "3e-4") for seed in "123"]
    commands = (["a", "--lr", lr, "--seed", n, option.format(lr=lr, seed=n)] for lr, n in runs)
    rests = traits.apart_from(traits_of(*commands), ["seed"])
    assert len(set(map(repr, rests))) == groups


def test_lines_that_read_different_files_differ():
    one, other = traits_of(["sh", "-c", "a < 1.txt"], ["sh", "-c", "a < 2.txt"])
    assert one != other


@pytest.mark.parametrize(
    ("text", "holds"),
    [
        ("lr=1e-3", True),
        ("lr = 0.0010", True),
        ("lr!=0.001", False),
        ("lr<2e-3", True),
        ("model=vit", True),
        ("model!=vit", False),
        ("model>1", False),
        ("acc>=0.5", True),
        ("acc>0.5", False),
        ("loss<9", False),
        ("loss=nan", True),
        ("absent!=1", False),
    ],
)
def test_a_condition_compares_numbers_as_numbers(text, holds):
    fields = {"lr": "0.001", "model": "vit", "acc": 0.5, "loss": math.nan}
    assert Condition.parse(text).holds_for(fields) is holds


@pytest.mark.parametrize("text", ["", "acc", "=1", "acc>high", "acc=>1"])
def test_what_is_no_condition_is_refused(text):
    with pytest.raises(UsageError, match="--where"):
        Condition.parse(text)
