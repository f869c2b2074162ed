"""Gives the placeholders that stand for several arguments, such as `{tsq.args}` or a chunk."""

import ast
import json
import re
import shlex
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from tsq.core.job.record import Forms

_Params = Mapping[str, str]

# argparse takes any other word with a dash for an option.
_NEGATIVE_NUMBER = re.compile(r"-\d*\.?\d+")
_PLAIN_FOR_HYDRA = re.compile(r"[\w/:+.$%*@?|~ -]*|[\[{].*[\]}]|'.*'|\".*\"|\$\{.*\}", re.DOTALL)


def _as_options(params: _Params, forms: Forms) -> Iterator[str]:
    """An empty value is left out, and one that is the option itself stands alone."""
    for key, value in params.items():
        if key in forms.get("chunks", ()):
            yield from (f"--{key}", *shlex.split(value))
        elif not value.startswith("-") or _NEGATIVE_NUMBER.fullmatch(value):
            yield from (f"--{key}", value) if value else ()
        elif value.replace("_", "-") in (each + key.replace("_", "-") for each in ("--", "--no-")):
            yield value
        else:
            yield f"--{key}={value}"


def _for_hydra(value: str) -> str:
    """Hydra would take `a,b` for a sweep of its own."""
    if _PLAIN_FOR_HYDRA.fullmatch(value):
        return value
    return "'" + re.sub(r"(\\*)('|$)", lambda m: 2 * m[1] + (m[2] and "\\'"), value) + "'"


def _as_overrides(params: _Params, forms: Forms) -> Iterator[str]:
    for key, value in params.items():
        if key in forms.get("chunks", ()):
            yield f"{key}=[{','.join(map(_for_hydra, shlex.split(value)))}]"
        elif value:
            yield f"{key}={_for_hydra(value)}"


def python_value(text: str) -> Any:
    """Return the number, list or constant that a text spells, or else the text."""
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return text


def typed_values(params: _Params, forms: Forms) -> dict[str, Any]:
    """Return the parameters as the config that W&B would give a script."""
    config: dict[str, Any] = {}
    for key, text in params.items():
        *outer, name = key.split(".") if key.partition(".")[0] in forms.get("nested", ()) else [key]
        within = config
        for each in outer:
            within = within.setdefault(each, {})
        within[name] = text if f"{key}={text}" in forms.get("strings", ()) else python_value(text)
    return config


def _each_as(*patterns: str) -> Callable[[_Params, Forms], Iterator[str]]:
    return lambda params, forms: (
        pattern.format(key, value)
        for key, value in typed_values(params, forms).items()
        for pattern in patterns
    )


def _with_bare_flags(params: _Params, forms: Forms) -> Iterator[str]:
    for key, value in typed_values(params, forms).items():
        if value is not False:
            yield f"--{key}" if value is True else f"--{key}={value}"


def _as_json(params: _Params, forms: Forms) -> Iterator[str]:
    yield json.dumps(typed_values(params, forms), default=str)


# Each stands for all of a job's parameters. `tsq sweep` makes the later ones of W&B's macros.
ARGUMENT_LISTS = {
    "tsq.args": _as_options,
    "tsq.overrides": _as_overrides,
    "wandb.args": _each_as("--{0}={1}"),
    "wandb.args_no_hyphens": _each_as("{0}={1}"),
    "wandb.args_no_equals": _each_as("--{0}", "{1}"),
    "wandb.args_append_hydra": _each_as("+{0}={1}"),
    "wandb.args_override_hydra": _each_as("++{0}={1}"),
    "wandb.args_no_boolean_flags": _with_bare_flags,
    "wandb.args_json": _as_json,
}


def word_lists(keys: Collection[str], params: _Params, forms: Forms) -> dict[str, list[str]]:
    """Return the arguments of those of these keys that stand for any number of them but one."""
    lists = {}
    for key in keys:
        if key in ARGUMENT_LISTS:
            lists[key] = list(ARGUMENT_LISTS[key](params, forms))
        elif params.get(key) == "":
            lists[key] = []
        elif key in params and key in forms.get("chunks", ()):
            lists[key] = shlex.split(params[key])
    return lists
