"""The tsq queue that stands for one TS_SOCKET, and the little that ts keeps beside its jobs."""

import contextlib
import fcntl
import hashlib
import os
from collections.abc import Iterator
from typing import Any

from tsq.api.queue import Queue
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
    """Its queues are numbered directories. The highest is in use, and -K adds one."""

    def __init__(self) -> None:
        name = hashlib.sha256(os.fsencode(_socket_path())).hexdigest()[:12]
        self._root = f"{paths.default_home()}.ts/{name}"
        paths.Home(self._root).create()
        with self._locked():
            self._generation = max(
                (int(n) for n in os.listdir(self._root) if n.isdigit()), default=0
            )
            self.queue = Queue(f"{self._root}/{self._generation}")
            self._state_file = f"{self.queue.home.path}/ts.json"
            self.state: dict[str, Any] = files.read_json(self._state_file) or self._open()

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        with open(f"{self._root}/lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _open(self) -> dict[str, Any]:
        """What the first command's environment decides, as it does for ts's server."""
        for name in _NOT_NEEDED.keys() & os.environ.keys():
            warn(f"{name} has no effect: {_NOT_NEEDED[name]}")
        slots = max(1, abs(number(os.environ.get("TS_SLOTS", "1"))))
        ask(self.queue.home, verbs.CONFIGURE({"slots": slots, "count_from_zero": True}))
        state: dict[str, Any] = {
            "env": dict(os.environ),
            "logdir": None,
            "removed": [],
            "cleared_at": 0,
        }
        files.write_json(self._state_file, state, durable=True)
        return state

    @contextlib.contextmanager
    def changing(self) -> Iterator[dict[str, Any]]:
        with self._locked():
            self.state = files.read_json(self._state_file)
            yield self.state
            files.write_json(self._state_file, self.state, durable=True)

    def retire(self) -> None:
        """Waiting jobs are dropped, as by ts. Running jobs go on, and every log stays."""
        with self._locked():
            os.makedirs(f"{self._root}/{self._generation + 1}", mode=0o700, exist_ok=True)
        self.queue.pause()
        self.queue.kill(self.queue.ids(state=["queued", "held"]))
        ask(self.queue.home, verbs.CONFIGURE({"paused": False, "retire": True}))
