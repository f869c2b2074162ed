"""Names a job's curves, and picks the one that each name stands for."""

import math
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import get_args

from tsq.core.curves.curve import Curve, Key, Kind

# These always stay in a name. Any other label does so only where it tells two metrics apart.
_TELLING_LABEL = re.compile(r"(?:^|_)(?:best|highest|lowest|ema|swa)(?:_|$)")
_ORDER_OF_KINDS = get_args(Kind)


def _label_of(key: Key) -> str:
    """Keras and `add_scalars` give several curves one tag, each in a directory of its own."""
    if key.source.kind != "tensorboard":
        return key.label
    directory = posixpath.basename(posixpath.dirname(key.source.path))
    return directory.removeprefix(key.name.replace("/", "_") + "_")


def _needs_labels(keys: Collection[Key]) -> bool:
    """Return whether these curves of one name are different quantities."""
    labels = {_label_of(key) for key in keys}
    if all(key.source.is_text for key in keys):
        return len(labels) > 1
    # Directories that differ in their numbers are those of ranks, or of one run after another.
    is_of_add_scalars = all(key.name.replace("/", "_") + "_" in key.source.path for key in keys)
    return len(labels if is_of_add_scalars else {re.sub(r"\d", "", each) for each in labels}) > 1


def _without_own_words(name: str, own_words: Collection[str]) -> str:
    """Return `acc` for `resnet18_acc` in the job with model=resnet18, so that a sweep compares."""
    for word in own_words:
        if name.startswith(f"{word}_"):
            return name.removeprefix(f"{word}_")
    return name


def names_of(keys: Iterable[Key], params: Mapping[str, str]) -> dict[Key, str]:
    """Return the name under which users know each of these curves."""
    alike = defaultdict[tuple[str, str], list[Key]](list)
    for key in keys:
        alike["text" if key.source.is_text else key.source.kind, key.name].append(key)
    names = {}
    for group in alike.values():
        needs_labels = len(group) > 1 and _needs_labels(group)
        for key in group:
            label = _label_of(key) if needs_labels or _TELLING_LABEL.search(key.label) else ""
            joint = "_" if key.source.is_text else "/"
            names[key] = f"{label}{joint}{key.name}" if label else key.name
    own_words = {value.lower() for value in params.values() if value[:1].isalpha()}
    own_words -= {"train", "val", "valid", "dev", "test", "eval", "best", "ema"}
    for key, name in names.items():
        shorter = _without_own_words(name, own_words) if key.source.is_text else name
        if shorter != name and not any(
            other != name and other.endswith(shorter) for other in names.values()
        ):
            names[key] = shorter
    return names


def _of_one_kind(curves: list[Curve]) -> list[Curve]:
    """Of files written side by side, as by ranks, keep the first. Keep all that follow it."""
    lowest_rank = min(curve.source.rank for curve in curves)
    curves = [curve for curve in curves if curve.source.rank == lowest_rank]
    kept: list[Curve] = []
    for curve in sorted(curves, key=lambda curve: curve.times[0]):
        if not kept or curve.times[0] >= kept[-1].times[-1]:
            kept.append(curve)
    return kept


def _beyond(tracked: Curve, printed: Curve) -> list[Curve]:
    """Return the end of the log's curve, if a tracker's lacks it, as after a kill it may."""
    if not (printed.seen > tracked.seen and tracked.steps[-1] in printed.steps[:-1]):
        return []
    place = printed.steps.index(tracked.steps[-1])
    if not math.isclose(printed.values[place], tracked.last, rel_tol=0.01, abs_tol=0.005):
        return []  # They count their steps differently.
    rest = printed.since(place + 1)
    rest.unit = tracked.unit
    return [rest]


def _best_source(curves: list[Curve]) -> list[Curve]:
    text = [curve for curve in curves if curve.source.is_text]
    if len(text) == len(curves):
        return _of_one_kind(text)
    kind = min((curve.source.kind for curve in curves), key=_ORDER_OF_KINDS.index)
    of_kind = _of_one_kind([curve for curve in curves if curve.source.kind == kind])
    # It is written only with a checkpoint, so the log may have gone on beyond it.
    if kind == "trainer_state" and text and max(each.seen for each in text) > of_kind[-1].seen:
        return _best_source([curve for curve in curves if curve.source.kind != kind])
    return of_kind + (_beyond(of_kind[-1], _of_one_kind(text)[-1]) if text else [])


def _by_name(curves: Mapping[Key, Curve], params: Mapping[str, str]) -> dict[str, list[Curve]]:
    """Return for each name the curves that make it up, one after the other."""
    grouped = defaultdict[str, list[Curve]](list)
    for key, name in names_of((key for key in curves if curves[key]), params).items():
        grouped[name].append(curves[key])
    return {name: _best_source(each) if each[1:] else each for name, each in grouped.items()}


def last_parts(curves: Mapping[Key, Curve], params: Mapping[str, str]) -> dict[str, Curve]:
    """Return for each name the curve that has its last value."""
    return {name: parts[-1] for name, parts in _by_name(curves, params).items()}


def choose(curves: Mapping[Key, Curve], params: Mapping[str, str]) -> dict[str, Curve]:
    """Return each metric's whole curve, by its name. `params` are those of the job."""
    chosen = {}
    for name, (whole, *later_parts) in _by_name(curves, params).items():
        for part in later_parts:
            whole = whole.followed_by(part) if part.unit == whole.unit else part
        chosen[name] = whole
    return chosen
