"""The whole run's progress, or none.

A bar or a counter is the whole run's unless it is nested, starts over, or runs within an epoch.
Then it counts only as a part of an epoch whose `N/M` is known.
"""

import re
from dataclasses import dataclass
from typing import NamedTuple

from tsq.core.output import meters
from tsq.core.output.lines import Splitter

# A line without one of these tells nothing.
_SIGN = re.compile(r"\d(?:%|/| /| of )|poch|POCH|eta:")
_MOST_TRACKS = 32
# Ranks that each print a counter are not quite in step.
_RANKS_APART = 0.02
# Two looks must be this far apart to give a pace.
_LEAST_SECONDS = 3

_Key = tuple[str | None, float, bool]  # A label, a total, and whether it is nested.
_EPOCHS: _Key = None, 0, False


class Progress(NamedTuple):
    fraction: float | None = None
    seconds_left: int | None = None


@dataclass
class _Track:
    """One bar or counter through time, or the epochs."""

    fraction: float
    seen: int  # The number of the line that last moved it.
    first: tuple[float, float]  # When it was first seen, and how far it was.
    last_at: float
    seconds_left: int | None = None
    is_whole: bool = True
    is_counter: bool = False
    epoch: int | None = None

    def progress(self) -> Progress:
        seconds, gained = self.last_at - self.first[0], self.fraction - self.first[1]
        left = self.seconds_left
        if left is None and seconds >= _LEAST_SECONDS and gained > 0:
            left = round(seconds / gained * (1 - self.fraction))
        return Progress(self.fraction, left)


class ProgressReader:
    def __init__(self) -> None:
        self._splitter = Splitter()
        self._lines = 0
        self._tracks: dict[_Key, _Track] = {}
        self._epoch: meters.Epoch | None = None
        self._counts_from_zero = self._is_repeating = False
        self._within_epoch = 0.0
        self._stated_left: int | None = None
        self._last_line = ""

    def read(self, data: bytes, now: float) -> None:
        for line in self._splitter.split(data):
            self._read_line(line, now)

    def skip(self) -> None:
        """Some output will not be read, so a line that was begun has no end."""
        self._splitter = Splitter()

    def _read_line(self, line: str, now: float) -> None:
        if line == self._last_line or not _SIGN.search(line):
            return
        self._lines, self._last_line = self._lines + 1, line
        meter, epoch, stated_left, is_one_of_several = meters.read_line(line)
        self._is_repeating |= is_one_of_several
        if stated_left is not None:
            self._stated_left = stated_left
        # An outer bar that is labelled with its own count.
        if meter and epoch and epoch.total == meter.total and 0 <= epoch.number - meter.done <= 1:
            epoch = None
        if epoch:
            self._begin_epoch(epoch, now)
        if meter and not (meter.is_evaluation and self._is_training):
            self._follow(meter, now)

    @property
    def _is_training(self) -> bool:
        return self._epoch is not None or any(each.is_counter for each in self._tracks.values())

    def _begin_epoch(self, epoch: meters.Epoch, now: float) -> None:
        earlier = self._epoch
        if earlier is None or epoch.number != earlier.number:
            self._within_epoch = 0
        is_less_sure = epoch.total is None or (
            self._counts_from_zero and not epoch.counts_from_zero
        )
        if earlier and earlier.total and is_less_sure and epoch.number >= earlier.number:
            epoch = epoch._replace(total=earlier.total)
        if earlier and epoch.number < earlier.number:  # Another fold, trial or stage.
            self._tracks.pop(_EPOCHS, None)
            self._stated_left, self._is_repeating = None, True
        self._epoch = epoch
        self._counts_from_zero |= epoch.counts_from_zero or epoch.number == 0
        self._advance_epoch(float(epoch.is_over), now)

    def _advance_epoch(self, fraction: float, now: float) -> None:
        assert self._epoch
        number, total = self._epoch.number, self._epoch.total
        self._within_epoch = max(self._within_epoch, fraction)
        if total and not self._is_repeating:
            whole = (number - (not self._counts_from_zero) + self._within_epoch) / total
            self._move(_EPOCHS, min(whole, 1), now).is_counter = True

    def _move(self, key: _Key, fraction: float, now: float) -> _Track:
        track = self._tracks.pop(key, None) or _Track(fraction, 0, (now, fraction), now)
        if fraction != track.fraction:
            track.fraction, track.last_at = fraction, now
        track.seen, self._tracks[key] = self._lines, track
        if len(self._tracks) > _MOST_TRACKS:
            del self._tracks[next(iter(self._tracks))]
        return track

    def _relabel(self, key: _Key, meter: meters.Meter) -> _Track | None:
        """The latest bar, if this one goes on from it under another label."""
        latest = next(reversed(self._tracks), _EPOCHS)
        is_alike = meter.is_bar and latest[1:] == key[1:]
        if is_alike and self._tracks[latest].fraction < meter.done / meter.total:
            self._tracks[key] = self._tracks.pop(latest)
        return self._tracks.get(key)

    def _follow(self, meter: meters.Meter, now: float) -> None:
        key, fraction = (meter.label, meter.total, meter.is_nested), meter.done / meter.total
        number = self._epoch.number if self._epoch else None
        earlier = self._tracks.get(key) or self._relabel(key, meter)
        if earlier is None:
            is_alone = number is None and not (meter.is_nested or self._is_repeating)
            is_next = (
                meter.is_bar
                and meter.label
                and any(each[0] == meter.label for each in self._tracks)
            )
            is_whole = not is_next and (meter.is_global or is_alone)
        elif fraction < earlier.fraction - _RANKS_APART:
            is_whole = False
        else:  # One that goes on through the end of an epoch is not the epoch's.
            goes_on = number != earlier.epoch and 0 < earlier.fraction < fraction
            is_whole = earlier.is_whole or (goes_on and not meter.is_nested)
        track = self._move(key, fraction, now)
        track.is_whole, track.epoch, track.seconds_left = is_whole, number, meter.seconds_left
        track.is_counter = not meter.is_bar
        if is_whole and number is not None:
            self._tracks.pop(_EPOCHS, None)
        elif not is_whole and self._epoch:
            self._advance_epoch(fraction, now)

    def progress(self, now: float) -> Progress:
        # A bar has no end until it is redrawn. But a line may be cut short within a number.
        self._read_line(self._splitter.unfinished.rstrip("0123456789./"), now)
        going = [each for each in self._tracks.values() if each.is_whole and each.fraction < 1]
        # A passing bar does not displace the steps or epochs that it stands among.
        best = max(going, key=lambda each: (each.is_counter, each.seen), default=None)
        fraction, left = best.progress() if best else Progress()
        return Progress(fraction, left if self._stated_left is None else self._stated_left)
