"""The daemon's loop. Each cycle takes in all that has happened, commits, and only then acts."""

import contextlib
import functools
import os
import signal
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence

from tsq.core.backends import BackendName
from tsq.core.errors import TsqError
from tsq.daemon.backends.base import Backend
from tsq.daemon.backends.local import LocalBackend
from tsq.daemon.backends.slurm import SlurmBackend
from tsq.daemon.controller import Controller
from tsq.daemon.dispatch import Dispatcher
from tsq.daemon.gpu_use import GpuUseWatch
from tsq.daemon.gpus.crowding import Crowding
from tsq.daemon.gpus.fleet import Fleet
from tsq.daemon.hooks import Hooks
from tsq.daemon.lifecycle import Lifecycle
from tsq.daemon.reconcile import reconcile
from tsq.daemon.requests import handlers, unfinished
from tsq.daemon.requests.parts import Parts
from tsq.daemon.shared import Shared, log
from tsq.daemon.socket import Listener, Request
from tsq.daemon.systemd import Supervision
from tsq.home import presence
from tsq.home.paths import Home
from tsq.index import facts
from tsq.index.access import DamagedIndex, translate
from tsq.index.writer import Writer
from tsq.linux import files
from tsq.linux.logout import Shelter
from tsq.linux.process import SignalPipe, give_back_memory
from tsq.protocol import verbs
from tsq.version import __version__

_STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT}
_LONGEST_TROUBLE = 500
# Both in seconds.
_FIRST_REQUEST_WITHIN = 1
_LARGE_CYCLE = 0.2


def _is_unanswered(request: Request) -> bool:
    """One that an earlier failure in this cycle has refused must not be carried out after all."""
    return request.awaits_reply


class Daemon:
    def __init__(self, home: Home, lock: int, shelter: Shelter | None = None) -> None:
        self._home, self._lock = home, lock
        self._supervision = Supervision()
        note_migration = functools.partial(presence.note_migration, lock)
        index = Writer(
            home, while_busy=self._supervision.give_sign_of_life, note_migration=note_migration
        )
        note_migration(None)
        self._shared = shared = Shared(home, index)
        shared.shelter = shelter
        self._index_file = os.stat(home.index)
        for directory in (home.jobs, home.contexts, home.waiters):
            os.makedirs(directory, exist_ok=True)
        files.remove(home.stop_marker)
        self._signals = SignalPipe(signal.SIGCHLD, signal.SIGHUP, *_STOP_SIGNALS)
        shared.wakeups.watch(self._signals.descriptor, self._on_signals)

        self._hooks = Hooks(shared)
        self._fleet = fleet = Fleet(shared, self._hooks)
        local = LocalBackend(shared, fleet)
        self._backends: dict[BackendName, Backend] = {"local": local, "slurm": SlurmBackend(shared)}
        self._lifecycle = lifecycle = Lifecycle(shared, fleet, self._hooks, self._backends)
        self._crowding = crowding = Crowding(shared, fleet)
        self._gpu_use = GpuUseWatch(shared, fleet, lifecycle, crowding)
        self._dispatcher = Dispatcher(shared, fleet, lifecycle, self._backends, local, crowding)
        self._controller = Controller(shared, lifecycle)
        self._parts = Parts(shared, fleet, lifecycle, self._backends, local)

        self._is_stopping = self._has_taken_over = False
        self._trouble: str | None = None  # Why the last cycle could not do its work.
        self._status: dict[str, object] = {}
        self._listener = Listener(home, shared.wakeups)
        fleet.survey.want()
        self._report()

    def _on_signals(self) -> None:
        if _STOP_SIGNALS.intersection(self._signals.read()):
            self._is_stopping = True

    def serve(self) -> None:
        log.info("tsq %s serves %s", __version__, self._home.path)
        self._supervision.tell(f"READY=1\nSTATUS=Serving {self._home.path!a}")
        self._await_first_request()
        while not self._is_stopping:
            self._check_index_is_there()
            began = time.monotonic()
            self.cycle(self._listener.requests())
            if time.monotonic() > began + _LARGE_CYCLE:
                give_back_memory()
            self._supervision.keep_up(self._shared.wakeups)
            if self._shared.is_retiring and not self._shared.index.has_work():
                break
            self._shared.wakeups.sleep()
        self._dispatcher.neighbourhood.withdraw()
        self._fleet.accounts.post()
        presence.mark_stopped(self._home)
        self._supervision.tell("STOPPING=1")
        log.info("stopped; running jobs go on")

    def _await_first_request(self) -> None:
        """Start no job before the request for which this daemon was started. It may be a `kill`."""
        give_up_at = time.monotonic() + _FIRST_REQUEST_WITHIN
        while not (self._is_stopping or self._listener.requests() or time.monotonic() > give_up_at):
            self._shared.wakeups.wake_in(give_up_at - time.monotonic())
            self._shared.wakeups.sleep()

    def refuse_all(self, error: TsqError) -> None:
        for request in self._listener.requests():
            request.refuse(str(error))

    def _check_index_is_there(self) -> None:
        """SQLite would go on writing to a deleted file."""
        index = self._home.index
        if not (os.path.exists(index) and os.path.samestat(os.stat(index), self._index_file)):
            raise DamagedIndex(self._home, "it was deleted or replaced")

    def cycle(self, requests: Sequence[Request]) -> None:
        """Do all that there is to do now.

        That is one transaction. But a change to jobs may touch 100,000 of them, and takes three
        times as long in a savepoint, so each such change gets its own transaction beforehand.
        """
        self._trouble = None
        self._shared.reload_settings()
        if not self._has_taken_over:
            with self._transaction_for(()):
                self._take_over()
        changes = list(filter(handlers.changes_jobs, requests))
        others = [request for request in requests if request not in changes]
        with self._refusing_on_failure(requests):
            for backend in self._backends.values():
                backend.begin_cycle(must_be_current=bool(changes))
        replies = self._make_changes(changes) if changes else []
        with self._transaction_for(others):
            self._do_the_rest(others)
        # Only now, so that the client finds what has followed from its change, such as a start.
        for reply in replies:
            reply()
        self._fleet.survey.keep_up(self._fleet.cards, self._dispatcher.gpus_in_use)
        self._shared.do_chores()
        self._report()

    def _take_over(self) -> None:
        """Finish what the last daemon may have been cut off in."""
        self._lifecycle.resend_limits()
        self._fleet.accounts.open_if_new()
        unfinished.finish(self._parts)
        self._shared.on_commit(lambda: setattr(self, "_has_taken_over", True))

    def _reconcile(self) -> None:
        reconcile(self._shared, self._backends, self._lifecycle, self._dispatcher, self._crowding)

    def _make_changes(self, requests: Sequence[Request]) -> list[Callable[[], None]]:
        """Carry out requests that change jobs, and return the replies that are yet to be sent."""
        with self._transaction_for(requests):
            self._reconcile()
        replies = []
        for request in filter(_is_unanswered, requests):
            with self._refusing_on_failure([request]):
                if reply := handlers.handle(self._parts, request, self._shared.transaction()):
                    replies.append(reply)
        return replies

    def _do_the_rest(self, requests: Sequence[Request]) -> None:
        shared = self._shared
        if self._fleet.collect():
            self._gpu_use.review()
        self._fleet.collect_trials()
        self._reconcile()
        for request in filter(_is_unanswered, requests):
            if reply := handlers.handle(self._parts, request, shared.all_or_nothing()):
                shared.on_commit(reply)
        if self._has_taken_over:  # Or it might start what a half-done `kill` has yet to reach.
            self._lifecycle.skip_what_cannot_run()
            self._dispatcher.dispatch()
            self._controller.keep_up(self._dispatcher.to_decide)
        self._fleet.keep_up_trials(self._dispatcher.gpus_in_use)
        self._fleet.accounts.keep_up()
        self._hooks.keep_up()
        for backend in self._backends.values():
            shared.on_commit(backend.end_cycle)

    @contextlib.contextmanager
    def _transaction_for(self, requests: Sequence[Request]) -> Iterator[None]:
        with self._refusing_on_failure(requests), self._shared.transaction():
            yield

    @contextlib.contextmanager
    def _refusing_on_failure(self, requests: Sequence[Request]) -> Iterator[None]:
        """If the work within this fails, as on a full disk, tell these clients and carry on."""
        try:
            yield
        except Exception as error:
            self._trouble = self._explain(error)
            self._shared.index.free_wal()
            self._shared.wakeups.wake_in(1)
            for request in requests:
                # A `tsq run` keeps its place in the queue until the trouble is over.
                if request.message and request.message.verb != verbs.CLAIM.name:
                    request.refuse(self._trouble)

    def _explain(self, error: Exception) -> str:
        if isinstance(damage := translate(self._home, error), DamagedIndex):
            raise damage from None
        if isinstance(error, sqlite3.Error | OSError):
            return f"cannot write to {self._home.path}: {error}"
        # A daemon that exited would be started again, and meet the same bug.
        trouble = f"the daemon has met a bug: {error!r}"[:_LONGEST_TROUBLE]
        if trouble != self._status.get("trouble"):
            log.error("a cycle failed", exc_info=error)
        return trouble

    def _report(self) -> None:
        """Publish the daemon's status, if it has changed."""
        trouble = self._trouble or self._dispatcher.trouble
        status = {
            "version": __version__,
            "next_id": self._shared.index.fact(facts.NEXT_ID),
            "trouble": trouble[:_LONGEST_TROUBLE] if trouble else None,
            "refusal": None,
        }
        if status != self._status:
            if trouble and status["trouble"] != self._status.get("trouble"):
                log.warning("%s", trouble)
            presence.update_status(self._lock, status)
            self._status = status
