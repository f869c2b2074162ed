"""Turns a `CUDA_VISIBLE_DEVICES=0` in a command into `--gpu-ids 0`.

Left as it is, such a *pin* would put the job on a card that the queue has given to another.
"""

import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tsq.core import values
from tsq.core.errors import UsageError
from tsq.core.job.record import SETUP_BEGINS, SETUP_ENDS, Task
from tsq.core.shell.commands import (
    Command,
    commands_of_line,
    place_of_line,
    places_that_set,
    simple_commands,
    unquoted,
)
from tsq.core.text import count

_NAME = "CUDA_VISIBLE_DEVICES"
_PIN = f"{_NAME}="
_EXPANSION = re.compile(r"\$(?P<bare>\w+)|\$\{(?P<braced>\w+)(?::?-(?P<default>[^}]*))?\}")
# What is left of these after the pins are out sets the variable out of reach, or unsets it.
_STILL_LEAVES = re.compile(
    rf"""(?:^|[\s"'(`=])({_PIN}["']?\d[\d,]*)|\b(unset {_NAME}|-u {_NAME})\b"""
)
# To these it is only text, or it is about the cards of a container or of another host.
_MAY_MENTION_IT = {"echo", "printf", "grep", "sed", "ssh", "docker", "podman"}
_LEAVE_IT_OUT = "leave it out, and use -G or --gpu-ids"

Cards = tuple[str, ...]
Variables = Mapping[str, str | None]


def may_have_a_pin(argv: Iterable[str]) -> bool:
    return any(_NAME in word for word in argv)


def _expanded(text: str, variables: Variables) -> str:
    """Expand the variables whose values are known, or that have a default."""

    def value(found: re.Match[str]) -> str:
        return variables.get(found["bare"] or found["braced"]) or found["default"] or found[0]

    return _EXPANSION.sub(value, text)


def _cards_of(pin: str, variables: Variables) -> Cards | None:
    """Return the cards that a pin names, or None if it hides all or passes on the job's own."""
    value = _expanded(pin.removeprefix(_PIN), variables)
    if value in ("", "-1") or _NAME in value or "{tsq.gpus}" in value:
        return None
    try:
        return tuple(values.gpu_list(value.removesuffix(",")))
    except ValueError:
        raise UsageError(f"{pin:.60} would leave the job's own cards; {_LEAVE_IT_OUT}") from None


def _note_assignments(command: Command, variables: dict[str, str | None]) -> None:
    for word in command.variables_set:
        name, _, value = unquoted(word.text).partition("=")
        if name != _NAME:
            variables[name] = _expanded(value, variables)


def _pins_of(command: Command, variables: Variables) -> dict[int, Cards | None]:
    """Return the cards of each pin in a simple command, by the place of its word."""
    words = [unquoted(word.text) for word in command.words]
    return {place: _cards_of(words[place], variables) for place in places_that_set(_PIN, words)}


def _unpin_line(line: str, env: Variables) -> tuple[str, set[Cards]]:
    """Return a shell line without its pins, and those that are in force for any of its programs."""
    variables = dict(env)
    exported: Cards | None = None
    in_force: set[Cards | None] = set()
    removals = []  # Where each begins and ends, and what takes its place.
    setup_ends = line.find(SETUP_ENDS) if line.startswith(SETUP_BEGINS) else 0
    for command in commands_of_line(line):
        pins = _pins_of(command, variables)
        _note_assignments(command, variables)
        for word in (command.words[place] for place, cards in pins.items() if cards):
            if command.variables_set:  # Without its word, the command would be another.
                removals.append((word.start, word.end, f"{_PIN}${_NAME}"))
            else:
                removals.append((word.start, word.end + line.startswith(" ", word.end), ""))
        if command.variables_set:
            exported = [exported, *pins.values()][-1]
        elif pins:
            in_force.update(pins.values())
        elif command.end > setup_ends:  # A `cd` that comes before the last export needs no card.
            in_force.add(exported)
    for start, end, text in reversed(removals):
        line = line[:start] + text + line[end:]
    return line, {cards for cards in in_force if cards}


def _check_none_is_left(argv: Sequence[str]) -> None:
    for words in simple_commands(argv):
        if _MAY_MENTION_IT.isdisjoint(map(posixpath.basename, words)):
            for found in _STILL_LEAVES.finditer(" ".join(words)):
                what = found[1] or found[2]
                raise UsageError(f"{what} would leave the job's own cards; {_LEAVE_IT_OUT}")


def _unpin(argv: Sequence[str], env: Variables) -> tuple[list[str], set[Cards]]:
    line_at = place_of_line(argv)
    words, pins = list(argv), set[Cards]()
    if line_at is not None:
        words[line_at], pins = _unpin_line(argv[line_at], env)
    for place in reversed(list(places_that_set(_PIN, argv[:line_at]))):
        if cards := _cards_of(argv[place], {}):
            pins = pins or {cards}
            del words[place]
    _check_none_is_left(words)
    return words, pins


def _gpus_for(cards: Cards, typed: Mapping[str, Any], usual: int) -> int:
    """Return how many of a pin's cards the job gets, or refuse options that contradict the pin."""
    pin, gpus = _PIN + ",".join(cards), typed.get("gpus", usual)
    if not 0 < gpus <= len(cards):
        raise UsageError(f"{pin} names {count(len(cards), 'GPU')}, and -G asks for {gpus}")
    if not set(cards).issubset(typed.get("gpu_ids", cards)):
        raise UsageError(f"{pin} names other cards than --gpu-ids; leave one of them out")
    return int(gpus)


def with_pin_as_option(task: Task, typed: Mapping[str, Any], inherited: Variables) -> Task:
    """Return the task with any pin of its command as its request.

    `typed` has the options that were given, and `inherited` the submitter's variables.
    """
    if not may_have_a_pin(task.argv):
        return task
    # With cards of its own, a job has no use for the default in `${CUDA_VISIBLE_DEVICES:-0}`.
    variables = {**inherited, **task.env, _NAME: _NAME if task.gpus else None}
    argv, pins = _unpin(task.argv, variables)
    if len(pins) > 1:
        raise UsageError(
            f"one job sets {_NAME} to several values; make a job of each part, or "
            f"pick from the job's own ${_NAME}"
        )
    if not pins:
        return task._replace(argv=argv)
    (cards,) = pins
    is_as_its_original = task.gpus and set(task.gpu_ids or ()) == set(cards)
    gpus = _gpus_for(cards, typed, task.gpus if is_as_its_original else len(cards))
    if not task.traits.uses_this_machine:  # Its backend chooses the cards.
        return task._replace(argv=argv, gpus=gpus)
    return task._replace(argv=argv, gpus=gpus, gpu_ids=list(cards))


def options_for_a_script(text: str, typed: Mapping[str, Any], env: Variables) -> dict[str, Any]:
    """Return the options that give a job all the cards that its script pins, if it pins any.

    A script is run as it is, so its job must have just those. Only plain pins count.
    """
    variables, cards = {**env, _NAME: _NAME if typed.get("gpus") else None}, set[str]()
    for command in commands_of_line(text):
        try:
            cards.update(*filter(None, _pins_of(command, variables).values()))
        except UsageError:
            continue
        _note_assignments(command, variables)
    if not cards:
        return {}
    if _gpus_for(tuple(sorted(cards)), typed, len(cards)) < len(cards):
        pin = _PIN + ",".join(sorted(cards))
        raise UsageError(
            f"the script sets {pin}, so it needs -G {len(cards)}; or take that out of it"
        )
    return {"gpus": len(cards), "gpu_ids": sorted(cards)}


def note_on_a_pin(gpus: int, gpu_ids: Sequence[str] | None) -> str:
    """Say what request a pin has become."""
    if not gpu_ids:
        return f"a {_PIN}... is taken as -G {gpus}, since its backend chooses the cards"
    taken = f"{_PIN}{','.join(gpu_ids)} is taken as -G {gpus} --gpu-ids {','.join(gpu_ids)}"
    return f"{taken}; without it, a job could have any card"
