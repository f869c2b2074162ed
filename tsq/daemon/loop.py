"""The daemon's loop. Each turn takes in all that has happened, commits once, and then acts."""

import os
import signal
import sqlite3
from functools import partial

from tsq import __version__
from tsq.core.backends import BackendName
from tsq.core.errors import TsqError
from tsq.daemon.backends.base import Backend
from tsq.daemon.backends.local import LocalBackend
from tsq.daemon.backends.slurm import SlurmBackend
from tsq.daemon.dispatch import Dispatcher
from tsq.daemon.gpu_use import GpuUseWatch
from tsq.daemon.gpus.fleet import Fleet
from tsq.daemon.hooks import Hooks
from tsq.daemon.lifecycle import Lifecycle
from tsq.daemon.orders import Orders
from tsq.daemon.reconcile import reconcile
from tsq.daemon.requests.add import Admission
from tsq.daemon.requests.edit import Edits
from tsq.daemon.requests.gpus import GpuRequests
from tsq.daemon.requests.handlers import Handlers, needs_news
from tsq.daemon.requests.jobs import JobRequests
from tsq.daemon.shared import Shared, log
from tsq.daemon.socket import Request, Server
from tsq.daemon.systemd import Supervision
from tsq.home import presence
from tsq.home.paths import Home
from tsq.index.access import DamagedIndex, translate
from tsq.linux import files
from tsq.linux.machine import host_name
from tsq.linux.process import SignalPipe

_STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT}
_STORED = "; this change has begun, and will be finished once that is mended"


class Daemon:
    def __init__(self, home: Home, lock: int) -> None:
        self._home, self._lock = home, lock
        self._supervision = Supervision()
        self._shared = shared = Shared(home)
        self._index_file = os.stat(home.index)
        for directory in (home.jobs, home.contexts, home.waiters):
            os.makedirs(directory, exist_ok=True)
        files.remove(home.stop_marker)
        self._signals = SignalPipe(signal.SIGCHLD, signal.SIGHUP, *_STOP_SIGNALS)
        shared.events.watch(self._signals.descriptor, self._on_signals)
        self._stopping = False
        self._status: dict[str, object] = {}
        self._hooks = Hooks(shared)
        self._fleet = Fleet(shared, self._hooks)
        local = LocalBackend(shared, self._fleet)
        self._backends: dict[BackendName, Backend] = {"local": local, "slurm": SlurmBackend(shared)}
        self._lifecycle = lifecycle = Lifecycle(shared, self._fleet, self._hooks, self._backends)
        self._gpu_use = GpuUseWatch(shared, self._fleet, lifecycle)
        self._dispatcher = Dispatcher(shared, self._fleet, lifecycle, self._backends, local)
        self._orders = orders = Orders(shared, lifecycle)
        admission = Admission(shared, self._fleet, self._backends)
        self._handlers = Handlers(
            shared,
            admission,
            Edits(shared, admission, lifecycle, orders),
            orders,
            JobRequests(shared, lifecycle, orders),
            GpuRequests(shared, self._fleet),
            local,
        )
        self._has_caught_up = False
        self._server = Server(home, shared.events)
        self._fleet.survey.want()
        self._report(None)

    def _on_signals(self) -> None:
        self._stopping |= bool(_STOP_SIGNALS.intersection(self._signals.read()))

    def serve(self) -> None:
        log.info("tsq %s serves %s", __version__, self._home.path)
        self._supervision.tell(f"READY=1\nSTATUS=Serving {self._home.path!a}")
        while True:
            self._shared.events.sleep()
            if self._stopping:
                break
            self._check_index_is_there()
            self._turn_or_say_why_not(self._server.requests())
            self._supervision.keep_up(self._shared.events)
            if self._handlers.is_retiring and not self._shared.index.has_work():
                break
        self._dispatcher.neighbourhood.withdraw()
        presence.mark_stopped(self._home)
        self._supervision.tell("STOPPING=1")
        log.info("stopped; running jobs go on")

    def _check_index_is_there(self) -> None:
        """SQLite would go on writing to a deleted file."""
        index = self._home.index
        if not (os.path.exists(index) and os.path.samestat(os.stat(index), self._index_file)):
            raise DamagedIndex(self._home, "it was deleted or replaced")

    def _turn(self, requests: list[Request]) -> None:
        self._shared.reload_settings()
        if not self._has_caught_up:
            self._lifecycle.catch_up()
            self._orders.catch_up()
            self._shared.on_commit(partial(setattr, self, "_has_caught_up", True))
        for backend in self._backends.values():
            backend.begin_turn(any(map(needs_news, requests)))
        if self._fleet.collect():
            self._gpu_use.review()
        self._fleet.collect_trials()
        reconcile(self._shared, self._backends, self._lifecycle, self._dispatcher)
        for request in requests:
            self._handlers.handle(request)
        self._orders.advance()
        if not self._orders.is_busy:
            self._lifecycle.skip_what_cannot_run()
            self._dispatcher.dispatch()
        self._fleet.keep_up_trials(self._dispatcher.gpus_in_use)
        self._hooks.keep_up()
        for backend in self._backends.values():
            self._shared.on_commit(backend.end_turn)

    def _turn_or_say_why_not(self, requests: list[Request]) -> None:
        try:
            with self._shared.turn():
                self._turn(requests)
            trouble = self._dispatcher.trouble
        except Exception as error:
            trouble = self._explain(error)
            self._shared.index.free_wal()
            self._shared.events.wake_in(1)
            for request in requests:
                if request.verb != "claim":
                    request.refuse(trouble + _STORED * self._orders.is_stored(request))
        self._fleet.survey.keep_up(self._fleet.cards, self._dispatcher.gpus_in_use)
        self._shared.do_chores()
        self._report(trouble)

    def _explain(self, error: Exception) -> str:
        if isinstance(damage := translate(self._home, error), DamagedIndex):
            raise damage from None
        if isinstance(error, sqlite3.Error | OSError):
            return f"cannot write to {self._home.path}: {error}"
        # A daemon that exited would be started again, and meet the same bug.
        trouble = f"the daemon has met a bug: {error!r}"[:500]
        if trouble != self._status.get("trouble"):
            log.error("a turn failed", exc_info=error)
        return trouble

    def _report(self, trouble: str | None) -> None:
        status = {
            "version": __version__,
            "host": host_name(),
            "next_id": self._shared.index.fact("next_id"),
            "trouble": trouble and trouble[:500],
        }
        if status != self._status:
            if trouble and trouble != self._status.get("trouble"):
                log.warning("%s", trouble)
            presence.write_status(self._lock, status)
            self._status = status

    def refuse_all(self, error: TsqError) -> None:
        for request in self._server.requests():
            request.refuse(str(error))
