"""Turns a `CUDA_VISIBLE_DEVICES=0` in a command into `--gpu-ids 0`.

Left as it is, such a *pin* would put the job on a card that the queue has given to another.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tsq.core import values
from tsq.core.errors import UsageError
from tsq.core.job.record import SETUP_BEGINS, SETUP_ENDS, Task
from tsq.core.shell.commands import (
    commands_of_line,
    place_of_line,
    places_that_set,
    simple_commands,
    unquoted,
)
from tsq.core.text import count

_PIN = "CUDA_VISIBLE_DEVICES="
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)\}")
_LEAVE_IT_OUT = "leave it out, and use -G or --gpu-ids"

Cards = tuple[str, ...]


def may_have_a_pin(argv: Iterable[str]) -> bool:
    return any(_PIN in word for word in argv)


def _expanded(text: str, variables: Mapping[str, str | None]) -> str:
    return _VARIABLE.sub(lambda found: variables.get(found[1] or found[2]) or found[0], text)


def _cards_of(pin: str, variables: Mapping[str, str | None]) -> Cards | None:
    """Return the cards that a pin names, or None if it hides all or passes on the job's own."""
    value = _expanded(pin.removeprefix(_PIN), variables)
    if value in ("", "-1") or "CUDA_VISIBLE_DEVICES" in value or "{tsq.gpus}" in value:
        return None
    try:
        return tuple(values.gpu_list(value.removesuffix(",")))
    except ValueError:
        raise UsageError(f"{pin:.60} would leave the job's own cards; {_LEAVE_IT_OUT}") from None


def _unpin_line(line: str, env: Mapping[str, str | None]) -> tuple[str, set[Cards]]:
    """Return a shell line without its pins, and those that are in force for any of its programs."""
    variables = dict(env)
    exported: Cards | None = None
    in_force: set[Cards] = set()
    pieces, copied_up_to = [], 0
    setup_ends = line.find(SETUP_ENDS) if line.startswith(SETUP_BEGINS) else 0
    for command in commands_of_line(line):
        words = [unquoted(word.text) for word in command.words]
        own = exported
        for place in places_that_set(_PIN, words):
            own = _cards_of(words[place], variables)
            if own is None:
                continue
            pin = command.words[place]
            pieces.append(line[copied_up_to : pin.start])
            copied_up_to = pin.end
            if command.variables_set:  # Without its word, the command would be another.
                pieces.append(_PIN + "$CUDA_VISIBLE_DEVICES")
            elif line.startswith(" ", pin.end):
                copied_up_to += 1
        for word in command.variables_set:
            name, _, value = unquoted(word.text).partition("=")
            variables[name] = _expanded(value, variables)
        if command.variables_set:
            exported = own
        elif own and command.end > setup_ends:
            in_force.add(own)
    return "".join([*pieces, line[copied_up_to:]]), in_force


def _unpin(argv: Sequence[str], env: Mapping[str, str | None]) -> tuple[list[str], set[Cards]]:
    line_at = place_of_line(argv)
    words, pins = list(argv), set[Cards]()
    if line_at is not None:
        words[line_at], pins = _unpin_line(argv[line_at], env)
    for place in reversed(list(places_that_set(_PIN, argv[:line_at]))):
        if cards := _cards_of(argv[place], {}):
            pins = pins or {cards}
            del words[place]
    for command in simple_commands(words):  # Any that is left is in a shell within the shell.
        for place in places_that_set(_PIN, command):
            if _cards_of(command[place], env):
                raise UsageError(f"{command[place]:.60} would leave its cards; {_LEAVE_IT_OUT}")
    return words, pins


def with_pin_as_option(task: Task, typed: Mapping[str, Any]) -> Task:
    """Return the task with any pin of its command as its request. `typed` has the given options."""
    if not may_have_a_pin(task.argv):
        return task
    argv, pins = _unpin(task.argv, task.env)
    if len(pins) > 1:
        raise UsageError(
            "one job sets CUDA_VISIBLE_DEVICES to several values; make a job of each part, or "
            "pick from the job's own $CUDA_VISIBLE_DEVICES"
        )
    if not pins:
        return task._replace(argv=argv)
    (cards,) = pins
    pin = _PIN + ",".join(cards)
    is_as_its_original = task.gpus and set(task.gpu_ids or ()) == set(cards)
    gpus = typed.get("gpus", task.gpus if is_as_its_original else len(cards))
    if not 0 < gpus <= len(cards):
        raise UsageError(f"{pin} names {count(len(cards), 'GPU')}, and -G asks for {gpus}")
    if not set(cards).issubset(typed.get("gpu_ids", cards)):
        raise UsageError(f"{pin} names other cards than --gpu-ids; leave one of them out")
    if not task.traits.uses_this_machine:  # Its backend chooses the cards.
        return task._replace(argv=argv, gpus=gpus)
    return task._replace(argv=argv, gpus=gpus, gpu_ids=list(cards))


def note_on_a_pin(task: Task) -> str:
    """Say what has become of the pin that this task had."""
    if task.gpu_ids:
        cards = ",".join(task.gpu_ids)
        taken = f"{_PIN}{cards} is taken as -G {task.gpus} --gpu-ids {cards}"
        return f"{taken}; without it, a job could have any card"
    return f"a {_PIN}... is taken as -G {task.gpus}, since {task.traits.title} chooses the cards"
