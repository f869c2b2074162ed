"""Reads one line for a progress bar, a step counter and an epoch."""

import re
from typing import NamedTuple

from tsq.core.output.lines import plain

_N = r"\d{1,15}(?!\d)"
_CLOCK = r"(?:\d{1,4} days?, )?\d{1,6}(?::\d\d){1,2}"
_COUNT = rf"(?<![\d.])(?P<done>{_N})/(?P<total>{_N})"
_PERCENT = r"(?<![\d.])(?P<percent>\d{1,3})(?:\.\d{1,2})?%"
_BLOCKS = r"[━─╸╺ ]{0,300}"
# What stands before the match is the bar's label.
_BARS = [
    re.compile(source)
    for source in (
        # tqdm, and with ncols=0
        rf"{_PERCENT}\|[^|]{{0,400}}\|(?: *{_COUNT} )?"
        rf"(?:[^\[]{{0,40}}\[[\d:]+<(?P<left>{_CLOCK}))?",
        rf"{_PERCENT} {_COUNT} \[[\d:]+<(?P<left>{_CLOCK})?",
        # Ultralytics
        rf"{_PERCENT} [━─╸]{_BLOCKS}{_COUNT}",
        # Keras 3 and 2
        rf"^ *{_COUNT} (?:[━─]|\[[=>.]{{5}})",
        # rich, as Lightning sets it up, and as it comes
        rf"(?<![━╸╺])[━╸╺]{_BLOCKS}{_COUNT}(?: [-\d:]+ • (?P<left>{_CLOCK}))?",
        rf"(?<![━╸╺])[━╸╺]{_BLOCKS}{_PERCENT}(?: (?P<left>{_CLOCK}))?",
    )
]
_OF = r" ?(?:/|of) {0,9}"
_GROUPED = rf"(?:\d{{1,3}}(?:,\d{{3}}){{1,4}}(?!\d)|{_N})"
_COUNTERS = [
    re.compile(source, re.IGNORECASE)
    for source in (
        r"(?<![a-z])(?P<word>global[_ ]?steps?|steps?|iter(?:ation)?s?|updates?|batch(?:es)?"
        rf"|it|episodes?|rounds?|progress)(?:\(train\))?[ :=#\[]{{0,12}}(?P<done>{_GROUPED}){_OF}"
        rf"(?P<total>{_GROUPED})(?![./]\d)",
        rf"(?<![a-z])(?P<word>progress):? {{1,3}}{_PERCENT}",
        rf"^(?:\[{_N}/{_N}\])?\[ {{0,9}}(?P<done>{_N})/(?P<total>{_N})\]\W{{0,3}}(?:train\W)?loss",
    )
]
# "Step 1/3: prepare the data" is a heading.
_FEWEST_STEPS, _TITLE = 10, re.compile(r"\]?(?::| -) [A-Za-z]\D*$")
# An epoch's steps, as in [3][10/90].
_BRACKETED = re.compile(rf"\[ {{0,9}}(?P<done>{_N})/ {{0,9}}(?P<total>{_N})")
_EPOCH = re.compile(
    rf"(?i)(?<![a-z_'\"/-])(?:epoch(?:\(train\))?[ :=#\[]{{1,6}}|^train: )(?P<number>{_N})"
    rf"(?![.%]\d*(?:\d|\|)|%)(?:{_OF}(?P<total>{_N}))?"
)
# YOLO's rows begin with the epoch and the GPU's memory, and some with [1/5][50/900].
_UNNAMED_EPOCH = re.compile(rf"^[ \[]{{0,12}}(?P<number>{_N})/(?P<total>{_N})(?: +[\d.]+G |\]\[)")
# Before an epoch that is only spoken of.
_MENTION = re.compile(r"(?i)best|resum|restor|Namespace\(|(?:\b(?:per|each|every|at|from)\W|\()$")
_FOLD = re.compile(rf"(?i)(?<![a-z])fold[ :#]{{1,3}}{_N}{_OF}\d")
_ETA = re.compile(rf"(?i)\beta[:=]? {{0,3}}(?P<left>{_CLOCK})")
# Where that is the whole run's even within an epoch: mmengine, and detectron2.
_WHOLE_ETA = re.compile(r"Epoch\(train\)|Iter\(train\)|Epoch \[\d+\]\[|eta: [^|]{1,24} iter: \d")
_CHORES = re.compile(
    r"(?i)(?<![a-z])(?:(?:down|up|pre)?load|fetch|map\b|filter|tokeni[sz]|resolv|scann|extract|cach"
    r"|sav(?:e|ing)|writing|cast(?:ing)?\b|compil|captur|warm|pars(?:e|ing)|preprocess|sanity"
    r"|generating \w+ (?:split|examples)|packing|truncating|applying chat|adding (?:requests|eos)"
    r"|finding best)"
)
_BYTES = re.compile(r"[\d.?][kKMGT]?i?B/s|\d ?[kKMGT]i?B?/[\d.]+ ?[kKMGT]i?B")
_EVALUATION = re.compile(
    r"(?i)(?<![a-z])(?:val(?:id\w*)?\b|val_?step|eval|test|predict|Class +Images)"
)
_METRIC = re.compile(r"(?i)loss|acc|done|finish|complete|took")
_CURSOR_UP = "\x1b[A"


class Meter(NamedTuple):
    label: str  # Without its numbers, so that it names the same bar from line to line.
    done: float
    total: float
    is_bar: bool
    is_nested: bool
    is_evaluation: bool
    is_global: bool
    seconds_left: int | None


class Epoch(NamedTuple):
    number: int
    total: int | None
    counts_from_zero: bool
    is_over: bool  # The line reports on it, and does not announce it.


class Reading(NamedTuple):
    meter: Meter | None = None
    epoch: Epoch | None = None
    seconds_left: int | None = None  # Of the whole run.
    is_one_of_several: bool = False  # What follows is one run of several.


def _seconds(clock: str | None) -> int | None:
    if not clock:
        return None
    days, _, time = clock.rpartition(" ")
    seconds = sum(int(part) * 60**power for power, part in enumerate(reversed(time.split(":"))))
    return seconds + 86400 * int(days.partition(" ")[0] or 0)


def _meter(
    match: re.Match[str], label: str, is_bar: bool, line: str, eta: int | None
) -> Meter | None:
    fields = match.groupdict()
    texts = (fields["done"], fields["total"]) if fields.get("total") else (fields["percent"], "100")
    done, total = (int(text.replace(",", "")) for text in texts)
    is_heading = not is_bar and total < _FEWEST_STEPS and _TITLE.match(match.string, match.end())
    if not 0 <= done <= total > 0 or is_heading:
        return None
    word = (fields.get("word") or "").lower()
    return Meter(
        re.sub(r"[\W\d_]+", " ", label).strip()[:40] if is_bar else word,
        done,
        total,
        is_bar,
        _CURSOR_UP in line[-12:],
        bool(_EVALUATION.search(label)),
        word.startswith("global") or (is_bar and label.lower().strip(" :") == "steps"),
        _seconds(fields.get("left")) if is_bar else eta,
    )


def _epoch(text: str, meter: Meter | None, is_rich: bool) -> Epoch | None:
    match = _UNNAMED_EPOCH.match(text) or _EPOCH.search(text)
    if not match or (not meter and _MENTION.search(text[: match.start()][-200:])):
        return None
    number, total = int(match["number"]), int(match["total"]) if match["total"] else None
    # Lightning's rich bar counts from 0 to one less than its number of epochs.
    is_lightnings = is_rich and total is not None
    is_over = meter is None and bool(_METRIC.search(text, match.end()))
    if total is not None and (number > total or not (total or is_lightnings)):
        return None
    return Epoch(number, None if total is None else total + is_lightnings, is_lightnings, is_over)


def read_line(line: str) -> Reading:
    text = plain(line)
    bar = next(filter(None, (each.search(text) for each in _BARS)), None)
    match = bar or next(filter(None, (each.search(text) for each in _COUNTERS)), None)
    if not match and (epoch_at := _EPOCH.search(text)):
        match = _BRACKETED.search(text, epoch_at.end(), epoch_at.end() + 60)
    label = text[: match.start()] if match else text
    subject = label if bar or not match else re.split(r"[\]|]", label)[-1]  # Not a logger's name.
    if _CHORES.search(subject[-80:]) or (bar and _BYTES.search(text)):
        return Reading()
    eta = _seconds(found["left"]) if (found := _ETA.search(text)) else None
    meter = match and _meter(match, label, bool(bar), line, eta)
    # In a bar's postfix, or as epoch=3 after the step, an epoch is a mere figure.
    is_a_figure = bar or (match and "epoch=" in text[match.end() :])
    epoch = _epoch(
        label if is_a_figure else text, meter, is_rich=bar is not None and bar[0][0] in "━╸╺"
    )
    whole_eta = eta if _WHOLE_ETA.search(text) else None
    return Reading(meter, epoch, whole_eta, not meter and bool(_FOLD.search(text)))
