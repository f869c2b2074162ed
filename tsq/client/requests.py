"""Asks the daemon for something. It starts a daemon if need be, and replaces an older one."""

from __future__ import annotations

import os
import time

from tsq.client import connection
from tsq.core.errors import OutcomeUnknown, TsqError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from tsq.home.paths import Home
    from tsq.protocol.verbs import Answer, Question

# An older tsq may start its own daemon in the moment between the old one's end and ours.
_MOST_REPLACEMENTS = 3

_given_id: str | None = None


def use_id_for_next_change(request_id: str | None) -> None:
    """For `tsq api`, whose caller sends a call again, with the same id, if this process dies."""
    global _given_id
    _given_id = request_id


def given_id() -> str | None:
    return _given_id


def _new_id() -> str:
    request_id = _given_id or os.urandom(16).hex()
    use_id_for_next_change(None)
    return request_id


def ask(home: Home, question: Question[Answer], *, insist: bool = False) -> Answer:
    """Return the daemon's answer. With `insist`, start a daemon even if TSQ_AUTOSTART is 0.

    If the daemon dies, the request is sent to the next one. Its id makes that safe.
    """
    request = connection.encode(question, _new_id() if question.changes else None)
    unanswered: OutcomeUnknown | None = None
    first_failed_at: float | None = None
    replacements = 0
    while True:
        try:
            keep_waiting = connection.patience_with(home)
            answer: Answer
            answer, _ = connection.exchange(home, request, connection.PATIENCE, keep_waiting)
            return answer
        except connection.Interrupted as error:
            unanswered = error
        except OutcomeUnknown:
            if question.changes:
                raise
            raise TsqError(connection.HUNG) from None
        except connection.NoDaemon:
            _start_daemon(home, unanswered, insist)
        except connection.OlderDaemon as older:
            from tsq.client import daemon_process

            if replacements == _MOST_REPLACEMENTS:
                raise daemon_process.older_one_returns(home) from None
            daemon_process.end_older_daemon(home, older, insist)
            replacements, first_failed_at = replacements + 1, None
            continue
        if first_failed_at is None:
            first_failed_at = time.monotonic()
        elif _is_worth_waiting(home, time.monotonic() - first_failed_at, bool(unanswered)):
            time.sleep(0.005)
        else:
            raise unanswered or TsqError(connection.HUNG)


def _start_daemon(home: Home, unanswered: OutcomeUnknown | None, insist: bool) -> None:
    from tsq.client import daemon_process

    try:
        has_daemon = daemon_process.ensure_daemon(home, insist)
    except TsqError as error:
        raise OutcomeUnknown(f"{unanswered}; {error}") if unanswered else error from None
    # After a crash, something else may yet start one, as systemd does.
    if not has_daemon and not unanswered:
        raise connection.NoDaemon(
            "the daemon is not running and TSQ_AUTOSTART is 0; run tsq daemon start"
        ) from None


def _is_worth_waiting(home: Home, waited: float, has_died_of_it: bool) -> bool:
    """A daemon that has just started has no socket yet, and may first have an index to migrate."""
    if waited < connection.PATIENCE:
        return True
    from tsq.home import presence

    is_up_now = not has_died_of_it and connection.answers(home, 2)
    return is_up_now or (waited < connection.LONGEST_WORK and presence.is_at_work(home))
