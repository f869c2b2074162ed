"""What every part of the daemon works with."""

import contextlib
import logging
import math
import os
import sqlite3
import time
from collections import deque
from collections.abc import Callable, Iterator

from tsq.core.errors import TsqError
from tsq.core.schedule.policy import Policy
from tsq.core.schedule.site_rules import rules_of
from tsq.core.settings import Settings
from tsq.daemon.wakeups import Wakeups
from tsq.home import paths, settings
from tsq.index import facts
from tsq.index.writer import Writer
from tsq.linux.logout import Shelter
from tsq.linux.memory_limits import most_memory

log = logging.getLogger("tsq")


def is_the_disks_fault(error: Exception) -> bool:
    """Return whether SQLite has failed as a whole, and not just at one statement."""
    return type(error) in (sqlite3.OperationalError, sqlite3.DatabaseError)


def _perform(effects: list[Callable[[], object]]) -> None:
    for effect in effects:
        try:
            effect()
        except Exception as error:  # The next cycle sees what did not happen.
            log.warning("%s", error, exc_info=not isinstance(error, OSError))


def _stamp(path: str) -> object:
    """Return something that changes whenever the file does."""
    try:
        status = os.stat(path)
    except OSError as error:
        return error.errno
    return status.st_ino, status.st_ctime_ns, status.st_size


class NotYet(Exception):
    """This request cannot be answered yet, and is handled again in the next cycle."""


class Shared:
    def __init__(self, home: paths.Home, index: Writer) -> None:
        self.home = home
        self.index = index
        self.wakeups = Wakeups()
        self.settings = Settings()
        self.settings_error: str | None = None
        self.is_retiring = False
        self.shelter: Shelter | None = None  # Only for a daemon that a command has started.
        self._most_memory, self._most_memory_at = 0, -math.inf
        self._settings_stamp: object = "unread"
        self._on_commit: list[Callable[[], object]] = []
        self._chores: list[Callable[[], object]] = []
        self._cleanups = contextlib.ExitStack()
        self._logged: deque[tuple[int, str]] = deque(maxlen=256)

    @property
    def most_memory(self) -> int:
        """The host memory that all jobs could ever have. A container's may be changed."""
        if time.monotonic() > self._most_memory_at + 1:
            self._most_memory, self._most_memory_at = most_memory(), time.monotonic()
        return self._most_memory

    @property
    def policy(self) -> Policy:
        own, site = self.settings.gpu.max, self.settings.site.gpu.max
        return Policy(
            slots=self.index.fact(facts.SLOTS),
            reserve_after=self.settings.gpu.reserve_after,
            max_cards=math.inf if own is None else own,
            max_submitted=self.settings.slurm.max_submitted,
            site_max=math.inf if site is None else site,
            groups=self.index.fact(facts.GROUPS),
            ram=self.most_memory,
            keeps_order=self.settings.gpu.allow is not None,
            rules=rules_of(self.settings.site.gpu, self.index.cards()),
        )

    def retire(self) -> None:
        """Have the daemon exit once it has no work left."""
        self.is_retiring = True

    def reload_settings(self) -> None:
        stamps = _stamp(paths.settings_path()), _stamp(paths.site_settings_path())
        if stamps != self._settings_stamp:
            self._settings_stamp, self.settings_error = stamps, None
            try:
                self.settings = settings.load()
            except TsqError as error:
                self.settings_error = str(error)
                log.warning("%s", error)

    def on_commit(self, effect: Callable[[], object]) -> None:
        """Have this done after the commit: nothing is started or promised before that."""
        self._on_commit.append(effect)

    def after_cycle(self, chore: Callable[[], object]) -> None:
        """Have this done at the end of the cycle, so that no start or scan waits for it."""
        self.on_commit(lambda: self._chores.append(chore))

    def do_chores(self) -> None:
        chores, self._chores = self._chores, []
        _perform(chores)

    def log_on_commit(self, message: str, *values: object) -> None:
        self.after_cycle(lambda: log.info(message, *values))

    def put_off_until(self, moment: float) -> None:
        """Have the request that is being handled wait, unless that moment has come."""
        if (left := moment - time.monotonic()) > 0:
            self.wakeups.wake_in(left)
            raise NotYet

    def close_after_cycle(self, descriptor: int) -> int:
        """Have the descriptor closed once the effects are done, or the transaction has failed."""
        self._cleanups.callback(os.close, descriptor)
        return descriptor

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """Commit all the changes within this together, and then perform their effects."""
        self._on_commit = []
        with self._cleanups:
            with self.index.atomic():
                yield
            _perform(self._on_commit)

    @contextlib.contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """If the work within this fails, undo it and drop its effects, but not the transaction."""
        effects = len(self._on_commit)
        try:
            with self.index.atomic():
                yield
        except BaseException:
            del self._on_commit[effects:]
            raise

    def try_for(self, job: int, work: Callable[[], object]) -> str | None:
        """Do one job's work, or none of it and say why, so that no job can stop the queue."""
        try:
            with self.all_or_nothing():
                work()
        except (OSError, TsqError) as error:
            why = str(error)
        except Exception as error:
            if is_the_disks_fault(error):
                raise
            why = repr(error)
            if (job, why) not in self._logged:
                log.exception("job %d", job)
        else:
            return None
        self._logged.append((job, why))
        return why
