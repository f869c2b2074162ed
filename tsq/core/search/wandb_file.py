"""Reads a sweep file of Weights & Biases. What tsq cannot do as W&B would is refused by name."""

import contextlib
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import yaml

from tsq.core.job.record import Forms
from tsq.core.job.searches import Choice, Distribution, Hyperband, Search, Space
from tsq.core.search.space import checked
from tsq.core.sweep.placeholders import WANDB_JSON_FILE
from tsq.core.sweep.words import ARGUMENT_LISTS, python_value
from tsq.core.text import suggest

_METHODS = ("grid", "random", "bayes")
_KEYS = ("program", "command", "method", "metric", "parameters", "run_cap", "early_terminate")
_OF_NO_CONSEQUENCE = ("name", "description", "project", "entity", "apiVersion", "kind")
_UNSUPPORTED = ("controller", "scheduler", "job", "launch_config", "prior_runs")
_DEFAULT_COMMAND = ("${env}", "${interpreter}", "${program}", "${args}")
# By W&B's name, less any `q_`: tsq's kind, and the keys of its two numbers with their defaults.
_DISTRIBUTIONS: dict[str, tuple[Any, dict[str, float | None]]] = {
    "uniform": ("uniform", {"min": None, "max": None}),
    "int_uniform": ("randint", {"min": None, "max": None}),
    "log_uniform": ("loguniform", {"min": None, "max": None}),
    "log_uniform_values": ("loguniform", {"min": None, "max": None}),
    "inv_log_uniform": ("loguniform", {"min": None, "max": None}),
    "inv_log_uniform_values": ("loguniform", {"min": None, "max": None}),
    "normal": ("normal", {"mu": 0, "sigma": 1}),
    "log_normal": ("lognormal", {"mu": 0, "sigma": 1}),
    "beta": ("beta", {"a": 1, "b": 1}),
}
# YAML 1.1 takes this for text, although nobody means it so.
_EXPONENT = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)[eE][-+]?\d+")
_MOST_RUNGS = 40


class SweepFile(NamedTuple):
    command: list[str]
    method: str
    space: Space
    forms: Forms
    options: dict[str, Any]  # Those of `add` that it sets.
    search: Search
    notes: list[str]


class _Loader(yaml.SafeLoader):
    """Reads `1e-4` as a number, and a date as text."""


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(f"{_EXPONENT.pattern}$"), list("-+.0123456789")
)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def _section(value: object, name: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{name} must have keys with values")
    return {str(key): each for key, each in value.items()}


def _number(spec: Mapping[str, Any], key: str, default: float | None = None) -> float:
    value = spec.get(key, default)
    if isinstance(value, str):
        value = python_value(value)
    if type(value) not in (int, float) or not math.isfinite(value):
        raise ValueError(f"it needs a number as {key}")
    return value  # type: ignore[no-any-return]


def _distribution(key: str, spec: Mapping[str, Any]) -> Distribution:
    name = spec.get("distribution")
    if name is None:
        are_whole = all(type(_number(spec, bound)) is int for bound in ("min", "max"))
        name = "int_uniform" if are_whole else "uniform"
    plain_name = str(name).removeprefix("q_")
    if plain_name not in _DISTRIBUTIONS:
        raise ValueError(f"there is no distribution {name}{suggest(plain_name, _DISTRIBUTIONS)}")
    kind, numbers = _DISTRIBUTIONS[plain_name]
    a, b = (_number(spec, each, default) for each, default in numbers.items())
    if plain_name in ("log_uniform", "inv_log_uniform"):  # Their bounds are logarithms.
        exponents = (a, b) if plain_name == "log_uniform" else (-b, -a)
        a, b = (math.exp(min(each, 700)) for each in exponents)
    distribution: Distribution = {"key": key, "kind": kind, "a": a, "b": b}
    if name != plain_name:
        distribution["step"] = _number(spec, "q", 1)
    return distribution


def _choice(key: str, values: list[Any], weights: object, forms: Forms) -> Choice:
    if not values:
        raise ValueError("it has no values")
    strings = (each for each in values if isinstance(each, str))
    forms["strings"] += [f"{key}={each}" for each in strings if python_value(each) != each]
    choice: Choice = {"rows": [{key: str(each)} for each in values]}
    if weights is not None:
        numbers = weights if isinstance(weights, list) else []
        are_valid = all(type(each) in (int, float) and 0 <= each <= 1 for each in numbers)
        if len(numbers) != len(values) or not are_valid or not sum(numbers):
            raise ValueError("it needs one probability for each value")
        choice["weights"] = numbers
    return choice


def _dimension(key: str, spec: Mapping[str, Any], forms: Forms) -> Distribution | Choice:
    if "value" in spec:
        return _choice(key, [spec["value"]], None, forms)
    if "values" in spec:
        values = spec["values"] if isinstance(spec["values"], list) else [spec["values"]]
        return _choice(key, values, spec.get("probabilities"), forms)
    if not spec.keys() & {"distribution", "min", "max"}:
        raise ValueError("it needs a value, values, a min and a max, or a distribution")
    distribution = _distribution(key, spec)
    if distribution["a"] == distribution["b"] and distribution["kind"].endswith("uniform"):
        return _choice(key, [distribution["a"]], None, forms)
    return checked(distribution)


def _space(parameters: object, forms: Forms, prefix: str = "") -> Iterator[Distribution | Choice]:
    for name, spec in _section(parameters, f"{prefix}parameters").items():
        key = prefix + name
        if isinstance(spec, dict) and "parameters" in spec:
            forms["nested"] += [] if prefix else [name]
            yield from _space(spec["parameters"], forms, f"{key}.")
            continue
        if not isinstance(spec, dict):  # The schema forbids it, but it is plain what is meant.
            spec = {"values": spec}
        try:
            yield _dimension(key, spec, forms)
        except ValueError as error:
            raise ValueError(f"the parameter {key}: {error}") from None


def _command(file: Mapping[str, Any], env: Mapping[str, str]) -> Iterator[str]:
    def variable(match: re.Match[str]) -> str:
        if match[1] not in env:
            raise ValueError(f"its command has {match[0]}, and that variable is not set")
        return env[match[1]]

    words = file.get("command") or _DEFAULT_COMMAND
    for word in map(str, words if isinstance(words, list | tuple) else [words]):
        macro = word[2:-1] if re.fullmatch(r"\$\{\w+\}", word) else None
        if macro == "program" and not file.get("program"):
            raise ValueError("it names no program; add one, as in program: train.py")
        if macro in ("interpreter", "program"):
            yield str(file["program"]) if macro == "program" else "python"
        elif f"wandb.{macro}" in (*ARGUMENT_LISTS, WANDB_JSON_FILE):
            yield f"{{wandb.{macro}}}"
        elif macro is None:
            yield re.sub(r"\$\{envvar:(\w+)\}", variable, word)
        elif macro != "env":  # tsq itself finds the program on the PATH.
            raise ValueError(f"its command has {word}, which is no macro that tsq knows")


def _hyperband(spec: Mapping[str, Any]) -> Hyperband:
    if spec.get("type", "hyperband") != "hyperband":
        raise ValueError(f"the type {spec['type']} is not supported; use hyperband")
    eta = _number(spec, "eta", 3)
    if not 1 < eta < 1000:
        raise ValueError("its eta must be above 1")
    if "min_iter" in spec:
        first, last = max(1, _number(spec, "min_iter")), spec.get("max_iter") or 1e9
        rungs = [first * eta**n for n in range(_MOST_RUNGS)]
        rungs = [rung for rung in rungs if rung <= _number({"max_iter": last}, "max_iter")]
    else:
        brackets = range(1, min(int(_number(spec, "s")), _MOST_RUNGS) + 1)
        rungs = [_number(spec, "max_iter") / eta**n for n in brackets]
    whole = sorted({int(rung) for rung in rungs if rung >= 1})
    return {"rungs": whole, "eta": eta, "is_strict": spec.get("strict") is True}


@contextlib.contextmanager
def _within(section: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{section}: {error}") from None


def _read_metric(spec: Mapping[str, Any], options: dict[str, Any], search: Search) -> None:
    goal = str(spec.get("goal", "minimize")).lower()
    if not (spec.get("name") and goal.startswith(("max", "min"))):
        raise ValueError("it needs a name, and minimize or maximize as its goal")
    if spec.get("impute", "worst") != "worst":
        raise ValueError(f"impute: {spec['impute']} is not supported; a failed run counts as worst")
    options["maximize" if goal.startswith("max") else "minimize"] = str(spec["name"])
    if spec.get("target") is not None:
        search["target"] = _number(spec, "target")


def _load(text: str) -> dict[str, Any]:
    try:
        tokens = yaml.scan(text, _Loader)
        if sum(isinstance(token, yaml.AliasToken) for token in tokens) > 50:
            raise ValueError("it has over 50 aliases")  # A few more could fill the memory.
        return _section(yaml.load(text, _Loader), "it")
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"it is no YAML: {' '.join(str(error).split())}") from None


def read_sweep_file(text: str, env: Mapping[str, str]) -> SweepFile:
    """Raise ValueError to say what is wrong. `env` has the variables that its command may name."""
    file = _load(text)
    for key in _UNSUPPORTED:
        if key in file and file[key] != {"type": "local"}:  # That is what tsq is.
            raise ValueError(f"{key} is not supported")
    method = str(file.get("method", "")).lower().replace("bayesian", "bayes")
    if method not in _METHODS:
        raise ValueError(
            f"the method {method or '(none)'} is not supported; use grid, random or bayes"
        )
    forms: Forms = {"strings": [], "nested": []}
    space = list(_space(file.get("parameters"), forms))
    if not space:
        raise ValueError("it has no parameters")
    options: dict[str, Any] = {}
    search: Search = {}
    if file.get("metric"):
        metric = file["metric"]
        with _within("metric"):
            _read_metric(metric if isinstance(metric, dict) else {"name": metric}, options, search)
    if file.get("early_terminate"):
        with _within("early_terminate"):
            search["hyperband"] = _hyperband(_section(file["early_terminate"], "it"))
        options["stop_early"] = True
    if file.get("run_cap") is not None:
        options["samples"] = int(_number(file, "run_cap"))
    if file.get("name"):
        options["name"] = str(file["name"])
    unknown = file.keys() - {*_KEYS, *_OF_NO_CONSEQUENCE, *_UNSUPPORTED}
    notes = [f"{key} is ignored, as W&B would{suggest(key, _KEYS)}" for key in sorted(unknown)]
    return SweepFile(list(_command(file, env)), method, space, forms, options, search, notes)
