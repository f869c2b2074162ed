"""Finds each request's handler, and has it carry the request out wholly or not at all."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, NamedTuple, TypeVar, get_type_hints

from tsq.core.errors import TsqError, UsageError
from tsq.core.stored import unpack
from tsq.daemon.requests import (
    add,
    claim,
    configure,
    edit,
    gpus,
    hold,
    kill,
    remove,
    retry,
    steer,
    urgent,
)
from tsq.daemon.requests.parts import Parts
from tsq.daemon.shared import NotYet, is_the_disks_fault, log
from tsq.daemon.socket import Request
from tsq.protocol import verbs
from tsq.protocol.verbs import Verb

_Asked = TypeVar("_Asked")
_Answer = TypeVar("_Answer")


class _Undone(Exception):
    """Rolls back the change of a dry run, and carries its answer."""


class _Route(NamedTuple):
    verb: Verb[Any, Any]
    handler: Callable[[Parts, Request, Any], Any]
    asked: type[Any]  # The type of its arguments.


def _route(
    verb: Verb[_Asked, _Answer], handler: Callable[[Parts, Request, _Asked], _Answer]
) -> tuple[str, _Route]:
    """Pair a verb with its handler, so that a type checker compares the two."""
    _parts, _request, asked, _answer = get_type_hints(handler).values()
    return verb.name, _Route(verb, handler, asked)


_ROUTES = dict(
    [
        _route(verbs.ADD, add.add),
        _route(verbs.EDIT, edit.edit),
        _route(verbs.KILL, kill.kill),
        _route(verbs.REQUEUE, kill.requeue),
        _route(verbs.RETRY, retry.retry),
        _route(verbs.HOLD, hold.hold),
        _route(verbs.RELEASE, hold.release),
        _route(verbs.URGENT, urgent.urgent),
        _route(verbs.SWAP, urgent.swap),
        _route(verbs.REMOVE, remove.remove),
        _route(verbs.STEER, steer.steer),
        _route(verbs.CONFIGURE, configure.configure),
        _route(verbs.CONFIGURE_GROUP, configure.configure_group),
        _route(verbs.SWITCH_GPUS, gpus.switch_gpus),
        _route(verbs.GPUS, gpus.gpus),
        _route(verbs.CLAIM, claim.claim),
        _route(verbs.PING, configure.ping),
    ]
)


def changes_jobs(request: Request) -> bool:
    assert request.message
    route = _ROUTES.get(request.message.verb)
    return route is not None and route.verb.changes_jobs


def handle(
    parts: Parts, request: Request, atomically: AbstractContextManager[None]
) -> Callable[[], None] | None:
    """Carry out the request, and return a function that sends its answer.

    Return None if it has been refused, or has to wait for a later cycle.
    """
    try:
        with atomically:
            answer = _answer_once(parts, request)
    except _Undone as undone:
        answer = undone.args[0]
    except NotYet:
        return None
    except TsqError as error:
        request.refuse(str(error), usage=isinstance(error, UsageError))
        return None
    except Exception as error:
        if is_the_disks_fault(error) or isinstance(error, OSError):
            raise
        log.exception("a bug in %s", request.message and request.message.verb)
        request.refuse(
            f"nothing was changed, as the daemon has met a bug: {error!r}; "
            f"please report it, with {parts.shared.home.daemon_log}"
        )
        return None
    return partial(request.answer, answer)


def _answer_once(parts: Parts, request: Request) -> object:
    """Return the request's answer. One that is sent a second time gets its first answer again."""
    assert request.message
    verb, arguments, request_id = request.message
    if verb not in _ROUTES:
        raise TsqError(f"the daemon has no verb {verb!r:.40}")
    _, handler, type_of_arguments = _ROUTES[verb]
    try:
        asked = unpack(type_of_arguments, arguments)
    except ValueError as error:
        raise TsqError(f"the daemon cannot read this request: {error}") from None
    if asked.get("dry_run") and _ROUTES[verb].verb.changes_jobs:
        raise _Undone(handler(parts, request, asked))
    if request_id is None:
        return handler(parts, request, asked)
    if (answer := parts.index.earlier_result(request_id)) is None:
        answer = handler(parts, request, asked)
        parts.index.remember_result(request_id, answer)
    return answer
