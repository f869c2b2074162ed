"""Finds and fills placeholders, such as the `{lr}` in a command.

A placeholder's key is a parameter of a sweep, or something that tsq knows only later, as `tsq.id`.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tsq.core.sweep.words import ARGUMENT_LISTS
from tsq.core.text import suggest

PLACEHOLDER = re.compile(r"(?<!\$)\{([\w.]+(?:-[\w.]+)*)\}")  # `${HOME}` is the shell's.
PARENT_ID = "tsq.parent_id"
CHECKPOINT = "tsq.checkpoint"
# The files in which a job of `tsq sweep` finds its parameters.
WANDB_CONFIG_FILE, WANDB_JSON_FILE = WANDB_FILES = "wandb.config_file", "wandb.args_json_file"
# These are filled in as each attempt starts. The values of the first are plain words to a shell.
_WORDS_AT_START = ("tsq.id", "tsq.attempt", "tsq.port", "tsq.gpus", "tsq.server_port")
AT_START = (*_WORDS_AT_START, CHECKPOINT, *WANDB_FILES)
OF_TSQ = (*AT_START, PARENT_ID, *ARGUMENT_LISTS)
_MOST_KEYS_CHECKED = 100  # The search for a like name is slow.
_MOST_WARNINGS = 3


def keys_in(templates: Iterable[str | None]) -> set[str]:
    """Return the key of every placeholder in these texts."""
    keys: set[str] = set()
    for template in templates:
        if template and "{" in template:
            keys.update(PLACEHOLDER.findall(template))
    return keys


def keys_used(templates: Iterable[str | None], params: Iterable[str]) -> set[str]:
    """Like `keys_in`, where `{tsq.args}` and its like use all of these parameters."""
    keys = keys_in(templates)
    return keys if keys.isdisjoint([*ARGUMENT_LISTS, *WANDB_FILES]) else keys.union(params)


def keys_of_add(commands: Iterable[Sequence[str]], options: Mapping[str, Any]) -> set[str]:
    """Return the keys that an `add` names in the places that are filled as an attempt starts.

    Those are its commands, the values of its `--env`, and the values of its `--param`.
    """
    keys = keys_in(word for argv in commands for word in argv)
    keys |= keys_in(options.get("env", {}).values())
    for values in options.get("param", {}).values():
        keys |= keys_in(values)
    return keys


def misspelt(keys: Iterable[str], params: Iterable[str]) -> list[str]:
    """Return warnings for unknown keys that begin with `tsq.`, or that look like a parameter.

    They are not errors, since `f"{tsq.name}"` may be a line of Python.
    """
    known = (*OF_TSQ, *params)
    unknown = sorted(set(keys) - set(known))
    warnings = []
    for key in unknown[:_MOST_KEYS_CHECKED]:
        hint = suggest(key, known)
        is_like_a_parameter = bool(hint) and "tsq." not in hint and "wandb." not in hint
        if key.startswith("tsq.") or is_like_a_parameter:
            warnings.append("{" + key + "} is left as it is" + hint)
    return warnings[:_MOST_WARNINGS]


def fill(template: str, params: Mapping[str, str]) -> str:
    """Replace each placeholder with its value. One whose key is unknown is left as it is."""
    if "{" not in template:
        return template
    return PLACEHOLDER.sub(lambda match: params.get(match[1], match[0]), template)
