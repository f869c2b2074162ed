"""Finds the tsq queue for a TS_SOCKET, and keeps the little that ts has beside its jobs."""

import contextlib
import fcntl
import hashlib
import os
from collections.abc import Iterator
from typing import Any

from tsq.api.queue import LocalQueue
from tsq.client.requests import ask
from tsq.home import paths
from tsq.linux import files
from tsq.protocol import verbs
from tsq.ts.arguments import number
from tsq.ts.messages import warn

_NOT_NEEDED = {
    "TS_SAVELIST": "the queue is kept on disk, and outlasts its daemon",
    "TS_MAXCONN": "the queue is never full",
}


def _socket_path() -> str:
    default = f"{os.environ.get('TMPDIR') or '/tmp'}/socket-ts.{os.getuid()}"
    return os.path.realpath(os.environ.get("TS_SOCKET") or default)


class Spool:
    """What stands for one task-spooler server: a tsq queue, and a little `state`.

    Its queues are numbered directories. The highest is in use, and -K adds one.
    """

    def __init__(self) -> None:
        name = hashlib.sha256(os.fsencode(_socket_path())).hexdigest()[:12]
        self._root = f"{paths.default_home()}.ts/{name}"
        paths.Home(self._root).create()
        with self._locked():
            generations = [int(entry) for entry in os.listdir(self._root) if entry.isdigit()]
            self._generation = max(generations, default=0)
            self.queue = LocalQueue(f"{self._root}/{self._generation}")
            self._state_file = f"{self.queue.home.path}/ts.json"
            self.state: dict[str, Any] = files.read_json(self._state_file) or self._set_up()

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        with open(f"{self._root}/lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _set_up(self) -> dict[str, Any]:
        """Set up a new queue from this command's environment, as ts does for its server."""
        for name in _NOT_NEEDED.keys() & os.environ.keys():
            warn(f"{name} has no effect: {_NOT_NEEDED[name]}")
        slots = max(1, abs(number(os.environ.get("TS_SLOTS", "1"))))
        ask(self.queue.home, verbs.CONFIGURE({"slots": slots, "count_from_zero": True}))
        state: dict[str, Any] = {
            "env": dict(os.environ),
            "logdir": None,
            "removed": [],  # The ids that -r has hidden.
            "cleared_at": 0,  # -C hides the jobs that had ended by then.
        }
        files.write_json(self._state_file, state, durable=True)
        return state

    @contextlib.contextmanager
    def changing(self) -> Iterator[dict[str, Any]]:
        """Lock and reread the state, and save the changes that the caller makes to it."""
        with self._locked():
            self.state = files.read_json(self._state_file)
            yield self.state
            files.write_json(self._state_file, self.state, durable=True)

    def retire(self) -> None:
        """Leave this queue for a fresh one, as -K asks.

        Waiting jobs are dropped, as they are by ts. Running jobs go on, and every log stays.
        """
        with self._locked():
            os.makedirs(f"{self._root}/{self._generation + 1}", mode=0o700, exist_ok=True)
        self.queue.pause()
        self.queue.kill(self.queue.ids(state=["queued", "held"]))
        ask(self.queue.home, verbs.CONFIGURE({"paused": False, "retire": True}))
