"""Follows a job's output to tell how far its whole run is. It says nothing where it cannot tell.

A meter (a bar or a counter) measures the whole run unless it is nested, starts over, or runs within
an epoch. Then it counts only as a part of an epoch, and only if the number of epochs is known:
halfway through "Epoch 2/4", the run is 37.5% done.
"""

import re
from dataclasses import dataclass
from typing import NamedTuple

from tsq.core.output import meters
from tsq.core.output.lines import Splitter
from tsq.core.output.meters import Epoch, Meter

# A quick test that a line must pass before it is read for a meter or an epoch.
_MAY_SHOW_PROGRESS = re.compile(r"\d(?:%|/| /| of )|poch|POCH|eta:")
_MOST_TRACKS = 32
# Ranks that each print a counter are not quite in step, so it may seem to go back by this much.
_RANKS_APART = 0.02
# Two sightings of a meter must be so many seconds apart to give its pace.
_LEAST_SECONDS = 3


class Progress(NamedTuple):
    """How far the whole run is. None stands for what the output does not tell."""

    fraction: float | None = None
    seconds_left: int | None = None


class _Key(NamedTuple):
    """What makes the meters of two lines the same meter."""

    label: str | None
    total: float
    is_nested: bool


# The key of the track that follows the epochs, which no meter can have.
_EPOCHS = _Key(label=None, total=0, is_nested=False)


@dataclass
class _Track:
    """The course of one meter, or of the epochs, through time."""

    first_fraction: float
    first_seen_at: float
    fraction: float
    moved_at: float
    last_line_number: int = 0
    seconds_left: int | None = None  # As the meter itself says.
    is_whole_run: bool = True
    is_counter: bool = False  # It counts steps or epochs, and is no bar.
    epoch_number: int | None = None  # The epoch in which it was last seen.

    def progress(self) -> Progress:
        """Return its fraction, and the time left by its own word or else by its pace."""
        seconds = self.moved_at - self.first_seen_at
        gained = self.fraction - self.first_fraction
        left = self.seconds_left
        if left is None and seconds >= _LEAST_SECONDS and gained > 0:
            left = round(seconds / gained * (1 - self.fraction))
        return Progress(self.fraction, left)


class ProgressReader:
    """Keeps track of the meters and epochs in output that arrives in pieces."""

    def __init__(self) -> None:
        self._splitter = Splitter()
        self._last_line = ""
        self._line_number = 0
        self._tracks: dict[_Key, _Track] = {}  # The one that was seen last comes last.
        self._epoch: Epoch | None = None
        self._fraction_of_epoch = 0.0
        self._epochs_count_from_zero = False
        self._has_several_runs = False  # Folds, trials or stages, so that none is the whole.
        self._stated_seconds_left: int | None = None  # Of the whole run, where a line says.

    def read(self, data: bytes, now: float) -> None:
        """Take the next piece of output, which may begin and end within a line."""
        for line in self._splitter.split(data):
            self._read_line(line, now)

    def skip(self) -> None:
        """Note that some output will not be read, so that the unfinished line will get no end."""
        self._splitter = Splitter()

    def progress(self, now: float) -> Progress:
        """Return how far the whole run is, by the output so far."""
        # The unfinished line counts too, since a bar has no end until it is redrawn. But a number
        # at the very end of it may be cut short.
        self._read_line(self._splitter.unfinished.rstrip("0123456789./"), now)
        going = [each for each in self._tracks.values() if each.is_whole_run and each.fraction < 1]
        progress = Progress()
        if going:
            # A passing bar does not displace the steps or epochs that it stands among.
            best = max(going, key=lambda track: (track.is_counter, track.last_line_number))
            progress = best.progress()
        if self._stated_seconds_left is not None:
            return Progress(progress.fraction, self._stated_seconds_left)
        return progress

    def _read_line(self, line: str, now: float) -> None:
        if line == self._last_line or not _MAY_SHOW_PROGRESS.search(line):
            return
        self._last_line = line
        self._line_number += 1
        meter, epoch, seconds_left, announces_a_fold = meters.read_line(line)
        if announces_a_fold:
            self._has_several_runs = True
        if seconds_left is not None:
            self._stated_seconds_left = seconds_left
        if epoch and not (meter and _counts_the_epochs(meter, epoch)):
            self._note_epoch(epoch, now)
        # An evaluation is the run's progress only in a job that does not train.
        if meter and not (meter.is_evaluation and self._is_training()):
            self._note_meter(meter, now)

    def _is_training(self) -> bool:
        return self._epoch is not None or any(each.is_counter for each in self._tracks.values())

    def _note_epoch(self, epoch: Epoch, now: float) -> None:
        earlier = self._epoch
        if earlier is None or epoch.number != earlier.number:
            self._fraction_of_epoch = 0
        if earlier and epoch.number < earlier.number:  # Another fold, trial or stage has begun.
            self._tracks.pop(_EPOCHS, None)
            self._stated_seconds_left = None
            self._has_several_runs = True
        elif earlier and earlier.total:
            # Where epochs count from 0, a line that does not show so may give a total one short.
            may_be_one_short = self._epochs_count_from_zero and not epoch.counts_from_zero
            if epoch.total is None or may_be_one_short:
                epoch = epoch._replace(total=earlier.total)
        self._epoch = epoch
        if epoch.counts_from_zero or epoch.number == 0:
            self._epochs_count_from_zero = True
        self._advance_epoch(epoch, 1.0 if epoch.is_over else 0.0, now)

    def _advance_epoch(self, epoch: Epoch, fraction: float, now: float) -> None:
        """Note that the present epoch is this far, and move the track of the epochs to match."""
        self._fraction_of_epoch = max(self._fraction_of_epoch, fraction)
        if not epoch.total or self._has_several_runs:
            return
        epochs_done = epoch.number if self._epochs_count_from_zero else epoch.number - 1
        fraction_of_run = (epochs_done + self._fraction_of_epoch) / epoch.total
        track = self._move_track(_EPOCHS, min(fraction_of_run, 1), now)
        track.is_counter = True

    def _note_meter(self, meter: Meter, now: float) -> None:
        key = _Key(meter.label, meter.total, meter.is_nested)
        fraction = meter.fraction
        if meter.is_bar and key not in self._tracks:
            self._follow_change_of_label(key, fraction)
        if earlier := self._tracks.get(key):
            is_whole_run = self._goes_on_as_whole_run(earlier, meter)
        else:
            is_whole_run = self._begins_as_whole_run(meter)

        track = self._move_track(key, fraction, now)
        track.is_whole_run = is_whole_run
        track.is_counter = not meter.is_bar
        track.seconds_left = meter.seconds_left
        track.epoch_number = self._epoch.number if self._epoch else None
        if self._epoch is None:
            return
        if is_whole_run:
            self._tracks.pop(_EPOCHS, None)  # The meter is the finer measure.
        else:
            self._advance_epoch(self._epoch, fraction, now)

    def _follow_change_of_label(self, key: _Key, fraction: float) -> None:
        """Give the latest track this key, if the new bar only goes on from it under a new label."""
        if not self._tracks:
            return
        latest = next(reversed(self._tracks))
        is_alike = latest.total == key.total and latest.is_nested == key.is_nested
        if is_alike and self._tracks[latest].fraction < fraction:
            self._tracks[key] = self._tracks.pop(latest)

    def _begins_as_whole_run(self, meter: Meter) -> bool:
        """Tell whether a meter that is seen for the first time measures the whole run."""
        is_labelled_bar = meter.is_bar and meter.label != ""
        if is_labelled_bar and any(key.label == meter.label for key in self._tracks):
            return False  # An earlier bar has started over, with another total.
        if meter.is_global:
            return True
        return self._epoch is None and not meter.is_nested and not self._has_several_runs

    def _goes_on_as_whole_run(self, earlier: _Track, meter: Meter) -> bool:
        """Tell whether a meter that was seen before measures the whole run."""
        fraction = meter.fraction
        if fraction < earlier.fraction - _RANKS_APART:
            return False  # It has started over.
        if earlier.is_whole_run:
            return True
        # One that keeps rising from one epoch into the next does not measure an epoch after all.
        is_new_epoch = self._epoch is not None and self._epoch.number != earlier.epoch_number
        return is_new_epoch and 0 < earlier.fraction < fraction and not meter.is_nested

    def _move_track(self, key: _Key, fraction: float, now: float) -> _Track:
        """Set a track's fraction and make it the latest track, creating it if it is new."""
        track = self._tracks.pop(key, None)
        if track is None:
            track = _Track(
                first_fraction=fraction, first_seen_at=now, fraction=fraction, moved_at=now
            )
        elif fraction != track.fraction:
            track.fraction = fraction
            track.moved_at = now
        track.last_line_number = self._line_number
        self._tracks[key] = track
        if len(self._tracks) > _MOST_TRACKS:
            longest_unseen = next(iter(self._tracks))
            del self._tracks[longest_unseen]
        return track


def _counts_the_epochs(meter: Meter, epoch: Epoch) -> bool:
    """Tell whether a meter is an outer one, labelled with its own count: "Epoch 3/50 ... 2/50"."""
    return epoch.total == meter.total and 0 <= epoch.number - meter.done <= 1
