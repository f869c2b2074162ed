"""Reaches a queue through `tsq api`: on another host, or for an installation with only tsq-api.

The calls of all threads take turns on one long-lived process of that command. Only a slow call
makes the others start a second. If the process dies, the call goes to a new one with the same
`once`, so the daemon still makes a change only once.
"""

from __future__ import annotations

import atexit
import math
import os
import threading
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from tsq.api import lines
from tsq.api.channel import Channel, Died, every_channel, settings
from tsq.core.errors import CutOff, OutcomeUnknown, TsqError, Unreachable
from tsq.home.paths import Home
from tsq.linux import lineage

if TYPE_CHECKING:
    from tsq.api.hosts import Host

_TRIES = 3
# No call waits longer behind another. It may be a lease's check of whether it still has its cards.
_SLOW_CALL = 0.5
_MOST_IDLE = 2
# The daemon has no part in these, so nothing would keep a second try from doing the thing again.
_NOT_REPEATABLE = {"signal"}
_CHANGES = {
    *("add", "add_calls", "clone", "sweep_file", "edit", "retry", "rm", "clean", "signal"),
    *("kill", "cancel_waiting", "requeue", "hold", "release", "urgent"),
    *("set_paused", "slots", "switch_gpus"),
}


class _Pool:
    """The channels to one machine that are free, and those that are in the middle of a call."""

    def __init__(self) -> None:
        self._changed = threading.Condition()  # Re-entrant, so a signal handler may call too.
        self._idle: list[Channel] = []
        self._busy_since: dict[Channel, float] = {}

    def take(self, host: Host | None) -> Channel:
        """Return a free channel, or wait for one. Start a new one if every call is a slow one."""
        with self._changed:
            while not (channel := self._take_idle()):
                latest = max(self._busy_since.values(), default=-math.inf)
                if (left := latest + _SLOW_CALL - time.monotonic()) <= 0:
                    channel = Channel(host)
                    break
                self._changed.wait(left)
            self._busy_since[channel] = time.monotonic()
            return channel

    def _take_idle(self) -> Channel | None:
        while self._idle:
            if (channel := self._idle.pop()).settings == settings():
                return channel
            channel.close()
        return None

    def give_back(self, channel: Channel) -> None:
        with self._changed:
            self._release(channel)
            if len(self._idle) < _MOST_IDLE:
                self._idle.append(channel)
            else:
                channel.close()

    def discard(self, channel: Channel) -> None:
        self._release(channel)
        channel.close()

    def _release(self, channel: Channel) -> None:
        with self._changed:
            self._busy_since.pop(channel, None)
            self._changed.notify()

    def close_idle(self) -> None:
        with self._changed:
            while self._idle:
                self._idle.pop().close()


_pools: dict[tuple[str, str] | None, _Pool] = {}


def _pool_for(home: Home | Host) -> _Pool:
    key = None if isinstance(home, Home) else (home.name, home.settings.setup)
    return _pools.setdefault(key, _Pool())


def _encoded(home: Home | Host, method: str, arguments: dict[str, Any]) -> bytes:
    message: dict[str, Any] = {"method": method, "once": os.urandom(16).hex()}
    if isinstance(home, Home):
        message["home"] = home.path
    elif "lineage" in arguments:
        arguments["lineage"] = [lineage.FOREIGN + each for each in arguments["lineage"]]
    if "data" in arguments:
        message["data"] = arguments.pop("data")
    return lines.encode(message | {"arguments": arguments})


def _first_reply(
    home: Home | Host, method: str, arguments: dict[str, Any]
) -> tuple[Channel, dict[str, Any]]:
    """Send a call, and return its first reply with the channel, which the caller must give back."""
    host = None if isinstance(home, Home) else home
    pool, call = _pool_for(home), _encoded(home, method, arguments)
    if method in _NOT_REPEATABLE:
        pool.close_idle()  # One may have died unnoticed, and this call has a single try.
    may_be_done = False
    for _ in range(1 if method in _NOT_REPEATABLE else _TRIES):
        channel = pool.take(host)
        try:
            reply = channel.ask(call)
        except (Died, Unreachable) as death:
            pool.discard(channel)
            pool.close_idle()  # They have probably gone the same way.
            may_be_done |= isinstance(death, Died) and method in _CHANGES
            if isinstance(death, Unreachable) and not may_be_done:
                raise
            if host and channel.is_silent and not may_be_done:
                raise Unreachable(f"{host.name}: {death}") from None
            why = str(death).removeprefix(f"{channel.name}: ")
            last_words = f" ({why})" if why else ""
        except BaseException:  # As with Ctrl-C. Its reply would be taken for that of the next call.
            pool.discard(channel)
            raise
        else:
            if not (host and may_be_done and "error" in reply):
                return channel, reply
            # It may be refused only because the first try has done it.
            pool.give_back(channel)
            last_words = f" (and a second try was refused: {reply['error']})"
            break
    unknown = f"{last_words}, so whether this was done is unknown; check with tsq"
    if not host:
        raise OutcomeUnknown(f"{channel.name} died{unknown} list")
    if may_be_done:
        raise CutOff(f"{host.name} was lost{unknown} -H {host.name} list")
    raise Unreachable(f"{host.name} was lost{last_words}")


def _value_in(channel: Channel, reply: dict[str, Any]) -> Any:
    if channel.host and "error" in reply:
        reply["error"] = channel.explained(str(reply["error"]))
    return lines.value_in(reply)


def call(home: Home | Host, method: str, arguments: dict[str, Any]) -> Any:
    channel, reply = _first_reply(home, method, arguments)
    _pool_for(home).give_back(channel)
    return _value_in(channel, reply)


def stream(home: Home | Host, method: str, arguments: dict[str, Any]) -> Iterator[Any]:
    """Return the method's items. It has a channel to itself meanwhile, as it may follow a log."""
    items = _items(home, method, arguments)
    next(items)  # So that a refusal is raised now, and the channel is closed if nobody reads on.
    return items


def _items(home: Home | Host, method: str, arguments: dict[str, Any]) -> Iterator[Any]:
    channel, reply = _first_reply(home, method, arguments)
    pool = _pool_for(home)
    try:
        while reply.get("more"):
            yield lines.value_in(reply)
            reply = channel.next_reply()
    except Died:
        pool.discard(channel)
        if channel.host:
            raise Unreachable(f"{channel.name} was lost before the end of its answer") from None
        raise TsqError(f"{channel.name} died before the end of its answer; ask again") from None
    except BaseException:
        pool.discard(channel)
        raise
    pool.give_back(channel)
    _value_in(channel, reply)  # Raises, if the items ended in an error.


def close_idle_pipes() -> None:
    for pool in list(_pools.values()):
        pool.close_idle()


def _start_afresh_after_fork() -> None:
    _pools.clear()
    for channel in list(every_channel):
        channel.leave_to_the_parent()


os.register_at_fork(after_in_child=_start_afresh_after_fork)
# It would end by itself, but perhaps too late for a job's runner not to call it a leftover.
atexit.register(close_idle_pipes)
