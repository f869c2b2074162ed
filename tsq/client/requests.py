"""Asks the daemon for something, starting one if need be."""

from __future__ import annotations

import time

from tsq.client import connection
from tsq.core.errors import OutcomeUnknown, TsqError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any, Literal, overload

    from tsq import protocol as p
    from tsq.home.paths import Home

    @overload
    def ask(home: Home, verb: Literal["add", "add_jobs"], asked: p.AddJobs) -> p.Added: ...
    @overload
    def ask(home: Home, verb: Literal["add_listed_jobs"], asked: p.AddListed) -> p.Added: ...
    @overload
    def ask(home: Home, verb: Literal["edit", "edit_jobs"], asked: p.Edit) -> p.Edited: ...
    @overload
    def ask(home: Home, verb: Literal["kill_jobs"], asked: p.Kill) -> p.Nothing: ...
    @overload
    def ask(home: Home, verb: Literal["requeue_jobs"], asked: p.Requeue) -> p.Nothing: ...
    @overload
    def ask(home: Home, verb: Literal["configure_group"], asked: p.ConfigureGroup) -> p.Nothing: ...
    @overload
    def ask(home: Home, verb: Literal["retry_jobs"], asked: p.Retry) -> p.Retried: ...
    @overload
    def ask(home: Home, verb: Literal["steer_jobs"], asked: p.Steer) -> p.Nothing: ...
    @overload
    def ask(home: Home, verb: Literal["remove_jobs"], asked: p.Remove) -> p.Removed: ...
    @overload
    def ask(home: Home, verb: Literal["swap"], asked: p.Ids) -> p.Nothing: ...
    @overload
    def ask(home: Home, verb: Literal["configure"], asked: p.Configure) -> p.Nothing: ...
    @overload
    def ask(home: Home, verb: Literal["gpus"], asked: p.Gpus) -> p.GpuReport: ...
    @overload
    def ask(home: Home, verb: Literal["switch_gpus"], asked: p.SwitchGpus) -> p.Nothing: ...
    @overload
    def ask(home: Home, verb: Literal["ping"], asked: p.Nothing) -> p.Version: ...
    @overload
    def ask(home: Home, verb: Literal["kill"], asked: p.KillIds) -> p.Nothing: ...
    @overload
    def ask(home: Home, verb: Literal["retry"], asked: p.RetryIds) -> p.Nothing: ...
    @overload
    def ask(home: Home, verb: Literal["rm"], asked: p.Ids) -> p.RemovedIds: ...
    @overload
    def ask(home: Home, verb: p.Steering, asked: p.Ids) -> p.SteeredIds: ...
    def ask(home: Home, verb: str, asked: Mapping[str, object]) -> Any: ...


def _ask(home: Home, verb: str, asked: Mapping[str, object]) -> Any:
    """A request that changes something has an id, so it is safe to send again after a crash."""
    changes = verb not in ("gpus", "ping")
    request = connection.encode(verb, asked, changes=changes)
    give_up_at, unanswered = 0.0, None
    while not give_up_at or time.monotonic() < give_up_at:
        try:
            is_alive = connection.patience_with(home)
            return connection.exchange(home, request, connection.PATIENCE, is_alive)[0]
        except connection.Interrupted as error:
            unanswered = error
        except OutcomeUnknown as error:
            raise error if changes else TsqError(connection.HUNG) from None
        except connection.NoDaemon:
            from tsq.client.daemon import ensure_daemon

            try:
                if not ensure_daemon(home) and not unanswered:
                    raise connection.NoDaemon(connection.NO_AUTOSTART) from None
            except TsqError as error:
                raise OutcomeUnknown(f"{unanswered}; {error}") if unanswered else error from None
        give_up_at = give_up_at or time.monotonic() + connection.PATIENCE
        time.sleep(0.005)
    raise unanswered or TsqError(connection.HUNG)


if not TYPE_CHECKING:
    ask = _ask
