"""Keeps an attempt's curves and its list of files up to date with what the job writes."""

import contextlib
import math
import os
import stat
import time
from collections.abc import Callable, Collection, Iterator, Mapping

from tsq.attempt.directory import Attempt, Spec, WrittenFile
from tsq.attempt.log import last_bytes
from tsq.core.curves.collection import Collection as Curves
from tsq.core.curves.curve import Source
from tsq.core.shell.redirections import redirections_in
from tsq.core.text import inert
from tsq.core.trackers.base import Damaged, OfAnotherKind
from tsq.core.units import KIB
from tsq.linux import files
from tsq.runner.scripts import shell_text
from tsq.runner.tracking import notes
from tsq.runner.tracking.claims import Claims
from tsq.runner.tracking.evidence import Evidence, Found
from tsq.runner.tracking.followers import Follower, MlflowDatabase, RedirectedOutput, tracker_for

# The seconds that reading may take: at each look, at the job's end, and at the end of a stop.
_SECONDS_OF_A_LOOK, _SECONDS_AT_THE_END, _SECONDS_AFTER_A_STOP = 0.1, 60, 5
_MOST_FOLLOWED = 500
_FILES_LISTED_A_SECOND = 100
_END_OF_OUTPUT = 128 * KIB


class Tracker:
    """`outside` turns a path in a snapshot into the work tree's. `watch` gets redirected output."""

    def __init__(
        self,
        attempt: Attempt,
        spec: Spec,
        curves: Curves,
        outside: Callable[[str], str],
        watch: Callable[[bytes], None],
    ) -> None:
        self._attempt, self._spec, self._curves = attempt, spec, curves
        self._outside, self._watch = outside, watch
        self._notes = notes.path_of(attempt, spec)
        self._evidence = Evidence(attempt.home, spec.task.cwd, self._notes)
        self._claims = Claims(attempt.home, spec.job, spec.attempt)
        self._followers: dict[str, Follower] = {}
        self._began = time.time()
        self._listed, self._list_at = 0, 0.0
        self.complaints: list[str] = []  # Why some file gives no figures.
        # When a file last had a new point or line, by the monotonic clock.
        self.active_at = -math.inf
        self.is_behind = False

    def begin(self, spec: Spec, env: Mapping[str, str]) -> None:
        """Call this just before the job starts, with its command as it is run."""
        self._spec = spec
        text = shell_text(spec.task.argv, spec.task.cwd)
        with contextlib.suppress(OSError, ValueError):
            self._evidence.expect(redirections_in(text, spec.task.cwd, env))
        self._follow_the_news()

    def _follower_for(self, found: Found) -> Follower | None:
        shown = self._outside(found.path)
        if found.is_output:
            return RedirectedOutput(
                found, Source("file", shown, found.rank), self._curves, self._watch
            )
        if found.is_a_copy or not self._spec.task.track:
            return None
        if found.is_a_database:
            tag = notes.tag_of(self._spec)
            return MlflowDatabase(found, Source("mlflow", shown), self._curves, tag, self._began)
        return tracker_for(found, shown, self._curves)

    def _follow_the_news(self) -> None:
        for found in self._evidence.news:
            if (follower := self._follower_for(found)) is None:
                continue
            if not (found.is_claimed or found.is_a_database):
                self._claims.make(found.path)
            if earlier := self._followers.pop(found.path, None):
                self._curves.forget(earlier.source)
            # A newer `trainer_state.json` takes the place of the last.
            self._followers = {
                path: each
                for path, each in self._followers.items()
                if each.source != follower.source
            }
            if len(self._followers) < _MOST_FOLLOWED:
                self._followers[found.path] = follower
        self._evidence.news.clear()

    def _give_up(self, follower: Follower, why: str | None) -> None:
        """Its last point would pass for the job's last, so none of them is kept."""
        self._curves.forget(follower.source)
        del self._followers[follower.found.path]
        if why:
            self.complaints.append(
                inert(f"no figures are taken from {follower.source.path}: {why}")
            )

    def _read(self, follower: Follower, until: float) -> bool:
        """Read what is new in one file. Return False if there is more than there was time for."""
        points_before = self._curves.points_seen
        try:
            is_done = all(time.monotonic() < until for _ in follower.read())
        except BlockingIOError:
            is_done = False
        except FileNotFoundError:
            is_done = True
        except OfAnotherKind:
            self._give_up(follower, None)
            return True
        except Exception as error:  # Whatever is in the file, it costs only itself.
            self._give_up(follower, str(error) if isinstance(error, Damaged) else repr(error))
            return True
        if follower.source.is_text or self._curves.points_seen > points_before:
            self.active_at = time.monotonic()
        if not is_done:
            follower.look_again()
        return is_done

    def _check_rivals(self, follower: Follower) -> None:
        """A rival claims a file before it writes, so call this after reading."""
        if follower.found.is_a_database or follower.found.path not in self._followers:
            return
        if rival := self._claims.rival(follower.found.path):
            had_figures = (
                self._curves.latest_time(follower.source) or follower.source.kind != "file"
            )
            self._give_up(follower, f"job {rival} writes it too" if had_figures else None)

    def _read_all(self, seconds: float) -> list[Follower]:
        """Return the followers that have more to read."""
        self._follow_the_news()
        behind = []
        changed = [each for each in self._followers.values() if each.has_changed()]
        for follower in changed:
            if not self._read(follower, until=time.monotonic() + seconds / len(changed)):
                behind.append(follower)
            self._check_rivals(follower)
        return [each for each in behind if each.found.path in self._followers]

    def look(self, pids: Collection[int]) -> None:
        self._evidence.look(pids)
        self.is_behind = bool(self._read_all(_SECONDS_OF_A_LOOK))
        files_found = len(self._evidence.files)
        if files_found > self._listed and time.monotonic() >= self._list_at:
            self._listed = files_found
            self._list_at = time.monotonic() + files_found / _FILES_LISTED_A_SECOND
            self._list_files()

    def finish(self, was_cut_off: bool) -> None:
        """Read all that is left, once the job's processes have gone."""
        self._evidence.look(pids=())
        self._evidence.look_for_native_events(self._spec.task.argv)
        seconds = _SECONDS_AFTER_A_STOP if was_cut_off else _SECONDS_AT_THE_END
        give_up_at = time.monotonic() + seconds
        while (behind := self._read_all(1)) and time.monotonic() < give_up_at:
            pass
        for follower in behind:
            self._give_up(follower, "it is too large, or too busy, to be read in time")
        for follower in list(self._followers.values()):
            with contextlib.suppress(Damaged, OfAnotherKind):
                follower.finish(is_whole=not was_cut_off)

    def has_resumed(self) -> bool:
        """Return whether the job has loaded a checkpoint that an earlier attempt wrote."""
        loaded = {self._outside(path) for path in self._evidence.loaded}
        numbers = range(1, self._spec.attempt) if loaded else ()
        earlier = (Attempt(self._attempt.home, self._spec.job, number) for number in numbers)
        return any(file.path in loaded for attempt in earlier for file in attempt.written())

    def ends_of_output(self) -> Iterator[tuple[float, bytes]]:
        """Yield the end of each file of redirected output, with the time of its last write."""
        for found in self._evidence.files.values():
            if found.is_output and not self._claims.rival(found.path):
                with contextlib.suppress(OSError):
                    status = os.stat(found.path)
                    if stat.S_ISREG(status.st_mode) and status.st_mtime_ns != found.modified_before:
                        size = min(_END_OF_OUTPUT, status.st_size - found.start)
                        yield status.st_mtime, last_bytes(found.path, size) if size > 0 else b""

    def _written(self, found: Found) -> WrittenFile | None:
        # By the job's end, a snapshot's files are in the work tree.
        for path in (os.path.realpath(found.path), self._outside(found.path)):
            with contextlib.suppress(OSError):
                status = os.stat(path)
                if not stat.S_ISREG(status.st_mode) or status.st_mtime_ns == found.modified_before:
                    return None
                rival, start = (
                    self._claims.rival(found.path),
                    found.start if found.is_output else None,
                )
                return WrittenFile(path, status.st_size, status.st_mtime_ns, rival, start)
        return None

    def _list_files(self) -> None:
        written = list(filter(None, map(self._written, self._evidence.files.values())))
        with contextlib.suppress(OSError):  # The disk is full.
            if written or self._listed:
                self._attempt.write_written(written)

    def close(self) -> None:
        """List the job's files as it leaves them, and give up its claims on them."""
        if self._evidence.files:
            self._list_files()
        for path in self._evidence.files:
            self._claims.give_up(path)
        with contextlib.suppress(OSError):
            files.remove(self._notes)
