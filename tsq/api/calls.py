"""Submits calls of a function as jobs, and fetches what they gave back."""

import functools
import hashlib
import inspect
import logging
import os
import pickle
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tsq import protocol
from tsq.api.arguments import plain
from tsq.api.records import Job
from tsq.attempt.directory import Attempt
from tsq.call import pickling, stored
from tsq.call.plain import as_params
from tsq.client.add.listed import Listed
from tsq.client.add.submission import Submission
from tsq.client.connection import UnknownVerb
from tsq.core.errors import JobError, OutcomeUnknown, TsqError, UsageError
from tsq.core.job.record import CALL, Context, is_call
from tsq.core.options import NO_GPU_HINT, OPTIONS, parse_options
from tsq.core.text import assignments, cut_to, inert
from tsq.home import contexts
from tsq.home.paths import Home

log = logging.getLogger("tsq")

NOT_FOR_CALLS = ("shell", "param", "from_file", "after_each")
# With any other cause, an exception is only how the function took being stopped.
_THE_FUNCTIONS_OWN = (None, "cuda_oom", "fatal_output")
_NO_GPU = "these jobs get no GPU; give gpus=1 for one, or gpus=0 to silence this"
_OLD_DAEMON = "the daemon is from an earlier tsq, so these jobs have no params; upgrade it"
# Other users of the machine see the names of GPU jobs.
_SECRET = re.compile(r"(?i)(\b|_)(token|secret|password|api_?key)$")


class Call(NamedTuple):
    args: Sequence[Any] = ()
    kwargs: Mapping[str, Any] = {}
    params: Mapping[str, str] | None = None  # By default, its plain arguments.


class RemoteTraceback(Exception):
    """The cause of an exception that was raised in a job."""


def check_options(given: Mapping[str, Any]) -> dict[str, Any]:
    options = {key: value for key, value in plain(given).items() if value is not None}
    if unfit := [OPTIONS[key].flag for key in NOT_FOR_CALLS if key in options]:
        raise UsageError(f"{unfit[0]} is for commands, and does not apply to a function")
    if "max_workers" in options:
        raise UsageError("max_workers: the queue decides that; see tsq slots, or give a group")
    parse_options({**options, "at": None})  # That one is read at each submission.
    return options


def _name_of(function: Callable[..., Any]) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__)).strip("<>")


def _as_name(text: str) -> str:
    return inert(text).replace(",", ";")


def _params_of(
    signature: inspect.Signature | None, fixed: Mapping[str, Any], call: Call
) -> dict[str, str]:
    positional = [
        each.name
        for each in (signature.parameters.values() if signature else ())
        if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
    ]
    names = [*positional, *(f"arg{at + 1}" for at in range(len(positional), len(call.args)))]
    return as_params({**dict(zip(names, call.args, strict=False)), **fixed, **call.kwargs})


def _signature(function: Callable[..., Any]) -> inspect.Signature | None:
    try:
        return inspect.signature(function)
    except ValueError:  # Many built-in ones have none.
        return None


def _key(call: bytes) -> str:
    """In digits, so that all the calls of a function are one family."""
    return str(int.from_bytes(hashlib.blake2b(call, digest_size=8).digest()))


@functools.cache
def say_once(note: str) -> None:
    log.warning("tsq: %s", note)


class _CallSubmission(Listed):
    def _ask(self, home: Home, asked: protocol.AddJobs) -> protocol.Added:
        try:
            return super()._ask(home, asked)
        except UnknownVerb:
            commands = [[*self.commands[0], *each.words] for each in self.members]
            added = Submission._ask(self, home, {**asked, "commands": commands, "front_end": None})
            added["notes"] += [_OLD_DAEMON] * any(each.params for each in self.members)
            return added


def submit(
    home: Home,
    function: Callable[..., Any],
    calls: Iterable[Call],
    options: Mapping[str, Any],
    *,
    name: str | None = None,
    front_end: protocol.FrontEnd | None = None,
) -> Sequence[int]:
    """One job for each call, or none at all. `name` stands in for the function's own."""
    if not callable(function):
        raise TypeError(f"{function!r:.60} is not callable")
    name, signature = cut_to(_as_name(name or _name_of(function))), _signature(function)
    fixed = function.keywords if isinstance(function, functools.partial) else {}
    packed = pickling.pack(function, f"the function {name}")
    arguments, members = dict[str, bytes](), list[protocol.Member]()
    for call in calls:
        own = pickling.pack((call.args, call.kwargs), f"an argument of {name}")
        key = _key(packed.digest + own.digest)  # Equal calls get equal commands, for `once`.
        if arguments.get(key, own.content) != own.content and not options.get("once"):
            key = _key(packed.digest + own.content)  # Such as equal sets in another order.
        params = _params_of(signature, fixed, call) if call.params is None else call.params
        params = {key: value for key, value in params.items() if not _SECRET.search(key)}
        arguments.setdefault(key, own.content)
        members.append({"params": params, "words": [key]})
        if params and "name" not in options:
            members[-1]["name"] = f"{name}({cut_to(_as_name(assignments(params)), 100)})"
    if not members:
        return []
    command = [sys.executable, *CALL, name]
    submission = _CallSubmission(command, {"name": name, **options}, members, is_sweep=True)
    submission.context["env"][stored.VARIABLE] = f"{os.urandom(8).hex()}:{home.path}"
    context = contexts.name_of(Context(**submission.context))
    caller = stored.Caller([os.path.abspath(entry) for entry in sys.path], sys.argv)
    with stored.storing(home, context, caller, packed.content, arguments):
        try:
            ids = submission.send(home, front_end=front_end)
        except TsqError as error:
            if not isinstance(error, OutcomeUnknown):
                stored.discard(home, context)
            raise
        stored.discard(home, context)  # If `once` has left out every job.
    for note in submission.notes:
        say_once(_NO_GPU if note == NO_GPU_HINT else note)
    return ids


def job_error(job: Job, why: str | None = None) -> JobError:
    cause = f" ({job.cause})" if job.cause else ""
    error = JobError(f"job {job.id} {job.state}{cause}: {why or job.reason}")
    error.job = job
    return error


def _exception(job: Job, returned: stored.Returned) -> BaseException:
    try:
        error = pickle.loads(returned.pickled)
    except Exception:  # Many a class cannot be built again from its `args`.
        error = job_error(job, (returned.traceback or "").strip().rpartition("\n")[2])
    assert isinstance(error, BaseException)
    error.__cause__ = RemoteTraceback(f"in job {job.id}:\n{returned.traceback}".rstrip())
    return error


def value_of(home: Home, job: Job) -> Any:
    """What the call of a finished job returned. Raises what it raised, or else `JobError`."""
    attempt = Attempt(home, job.id, job.attempt)
    attempt.refresh()
    has_run_its_course = job.state in ("succeeded", "failed") and job.cause in _THE_FUNCTIONS_OWN
    returned = stored.load_returned(attempt.value_file) if has_run_its_course else None
    if returned and returned.traceback is not None:
        raise _exception(job, returned)
    if job.state != "succeeded":
        raise job_error(job)
    if returned is None:
        raise job_error(
            job, "it exited before it returned" if is_call(job.argv) else "it is no Python call"
        )
    try:
        return pickle.loads(returned.pickled)
    except Exception as error:
        raise TsqError(f"the value of job {job.id} cannot be unpickled here: {error!r}") from error
