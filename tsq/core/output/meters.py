"""Reads one line for an epoch, and for a *meter*: a progress bar or a counter of steps."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from tsq.core.output import meter_patterns as patterns
from tsq.core.output.lines import plain
from tsq.core.units import DAY

# With fewer steps than this, "Step 1/3: prepare the data" is a heading and not a counter.
_FEWEST_STEPS = 10
_LONGEST_LABEL = 40
_NOT_LETTERS = re.compile(r"[\W\d_]+")
_END_OF_A_PREFIX = re.compile(r"[\]|]")
# After it draws an inner bar, tqdm moves the cursor back up to the outer one.
_CURSOR_UP = "\x1b[A"

# How many characters are searched for each of these.
_CURSOR_UP_WITHIN = 12  # At the end of the line.
_STEPS_WITHIN = 60  # After the epoch.
_MENTION_WITHIN = 200  # Before the epoch.
_CHORE_WITHIN = 80  # Before the meter.


class Meter(NamedTuple):
    """A progress bar or a counter of steps, as one line shows it."""

    label: str  # It has no numbers, so that it names the same meter from line to line.
    done: float
    total: float
    is_bar: bool
    is_nested: bool  # It is drawn below another bar.
    is_evaluation: bool
    is_global: bool  # Its name says that it counts the steps of the whole run.
    seconds_left: int | None

    @property
    def fraction(self) -> float:
        return self.done / self.total


class Epoch(NamedTuple):
    """An epoch that a line names."""

    number: int
    total: int | None  # How many epochs the run has.
    counts_from_zero: bool  # False where the line does not tell.
    is_over: bool  # The line reports on the epoch, and does not announce it.


class LineProgress(NamedTuple):
    """All that one line says about progress."""

    meter: Meter | None = None
    epoch: Epoch | None = None
    seconds_left: int | None = None  # Of the whole run.
    announces_a_fold: bool = False  # So what follows is one run of several.


def read_line(line: str) -> LineProgress:
    """Return what a line says about progress. The line must still have its escape codes."""
    text = plain(line)
    bar = _first_match(patterns.BARS, text)
    match = bar or _find_counter(text)
    if _is_a_chore(text, match, is_bar=bar is not None):
        return LineProgress()

    eta = patterns.ETA.search(text)
    eta_seconds = _seconds(eta["left"]) if eta else None
    meter = None
    if bar:
        meter = _bar(bar, line)
    elif match:
        meter = _counter(match, line, eta_seconds)

    # In a bar's postfix, or as "epoch=3" after the step, an epoch is just one more figure.
    if match and (bar or "epoch=" in text[match.end() :]):
        text_for_epoch = text[: match.start()]
    else:
        text_for_epoch = text
    has_rich_bar = bar is not None and text[bar.start()] in patterns.RICH_BLOCKS
    return LineProgress(
        meter,
        epoch=_epoch(text_for_epoch, has_meter=meter is not None, has_rich_bar=has_rich_bar),
        seconds_left=eta_seconds if patterns.HAS_ETA_OF_WHOLE_RUN.search(text) else None,
        announces_a_fold=meter is None and bool(patterns.FOLD.search(text)),
    )


def _first_match(choices: Iterable[re.Pattern[str]], text: str) -> re.Match[str] | None:
    for pattern in choices:
        if match := pattern.search(text):
            return match
    return None


def _find_counter(text: str) -> re.Match[str] | None:
    if counter := _first_match(patterns.COUNTERS, text):
        return counter
    if epoch := patterns.EPOCH.search(text):
        return patterns.STEPS_IN_BRACKETS.search(text, epoch.end(), epoch.end() + _STEPS_WITHIN)
    return None


def _is_a_chore(text: str, meter: re.Match[str] | None, is_bar: bool) -> bool:
    """Tell whether a line is about loading, saving or the like, and not the job's real work."""
    subject = text
    if meter:
        subject = text[: meter.start()]
        if not is_bar:  # In "[loader] step 1/90", the word is only a logger's name.
            subject = _END_OF_A_PREFIX.split(subject)[-1]
    if patterns.CHORE.search(subject[-_CHORE_WITHIN:]):
        return True
    return is_bar and bool(patterns.BYTES.search(text))


def _seconds(clock: str) -> int:
    """Return the seconds in a time such as "00:30", "1:36:05" or "2 days, 0:00:05"."""
    days, _, time = clock.rpartition(" ")
    seconds = 0
    for part in time.split(":"):
        seconds = 60 * seconds + int(part)
    if days:
        seconds += DAY * int(days.split(" ")[0])
    return seconds


def _done_and_total(groups: dict[str, str]) -> tuple[int, int]:
    if groups.get("total"):
        return int(groups["done"].replace(",", "")), int(groups["total"].replace(",", ""))
    return int(groups["percent"]), 100


def _bar(match: re.Match[str], line: str) -> Meter | None:
    """Make a meter of a bar that a pattern matched, unless its numbers make no sense."""
    groups = match.groupdict()
    done, total = _done_and_total(groups)
    if total == 0 or done > total:
        return None
    label = match.string[: match.start()]
    left = groups.get("left")
    return Meter(
        label=_NOT_LETTERS.sub(" ", label).strip()[:_LONGEST_LABEL],
        done=done,
        total=total,
        is_bar=True,
        is_nested=_CURSOR_UP in line[-_CURSOR_UP_WITHIN:],
        is_evaluation=bool(patterns.EVALUATION.search(label)),
        is_global=label.lower().strip(" :") == "steps",
        seconds_left=_seconds(left) if left else None,
    )


def _counter(match: re.Match[str], line: str, seconds_left: int | None) -> Meter | None:
    """Make a meter of a counter that a pattern matched, unless it is a heading or nonsense."""
    groups, text = match.groupdict(), match.string
    done, total = _done_and_total(groups)
    is_a_heading = total < _FEWEST_STEPS and patterns.TITLE.match(text, match.end())
    if total == 0 or done > total or is_a_heading:
        return None
    word = groups.get("word", "").lower()
    return Meter(
        label=word,
        done=done,
        total=total,
        is_bar=False,
        is_nested=_CURSOR_UP in line[-_CURSOR_UP_WITHIN:],
        is_evaluation=bool(patterns.EVALUATION.search(text[: match.start()])),
        is_global=word.startswith("global"),
        seconds_left=seconds_left,
    )


def _epoch(text: str, has_meter: bool, has_rich_bar: bool) -> Epoch | None:
    """Return the epoch that a line announces or reports on, but not one that it only mentions."""
    match = patterns.UNNAMED_EPOCH.match(text) or patterns.EPOCH.search(text)
    if not match:
        return None
    if not has_meter and patterns.BEFORE_A_MENTION.search(text[: match.start()][-_MENTION_WITHIN:]):
        return None
    number = int(match["number"])
    is_over = not has_meter and bool(patterns.REPORT_ON_AN_EPOCH.search(text, match.end()))
    if not match["total"]:
        return Epoch(number, None, counts_from_zero=False, is_over=is_over)
    total = int(match["total"])
    if number > total:
        return None
    if has_rich_bar:  # Lightning shows ten epochs as "Epoch 0/9" to "Epoch 9/9".
        return Epoch(number, total + 1, counts_from_zero=True, is_over=is_over)
    if total == 0:
        return None
    return Epoch(number, total, counts_from_zero=False, is_over=is_over)
