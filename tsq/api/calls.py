"""Submits calls of a function as jobs."""

import functools
import hashlib
import inspect
import logging
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from tsq.api import link, submitter
from tsq.api.plain import plain_options
from tsq.call import chunks, pickling, stored
from tsq.call.plain import as_params, as_shown
from tsq.core.errors import UsageError
from tsq.core.job.calls import CALL
from tsq.core.text import assignments, cut_to, inert
from tsq.home.paths import Home
from tsq.linux import lineage

if TYPE_CHECKING:
    from tsq.api.link import Place

log = logging.getLogger("tsq")

# Never a parameter. A model's own tokens, such as `eos_token`, are no secrets.
_SECRET = re.compile(
    r"(?i)(^|[._])(?<!eos_|bos_|eot_|pad_|unk_|sep_|cls_|end_)(?<!mask_|stop_)(?<!start_|image_)"
    r"(token|secret|password|api_?key)$"
)
_LONGEST_PARAMS_IN_A_NAME = 100
_MOST_SECRETS = 100

_Use = Literal["call", "lease"]


class Call(NamedTuple):
    args: Sequence[Any] = ()
    kwargs: Mapping[str, Any] = {}
    params: Mapping[str, str] | None = None  # By default, its plain arguments.


def check_options(home: "Place", given: Mapping[str, Any], use: _Use = "call") -> dict[str, Any]:
    """Refuse wrong options before anything is submitted, and return them as plain data."""
    options = plain_options(given)
    if "max_workers" in options:
        raise UsageError("max_workers: the queue decides that; see tsq slots, or give a group")
    link.call(home, "check_options", options=options, use=use)
    return options


@functools.cache
def say_once(note: str) -> None:
    log.warning("tsq: %s", note)


def name_of(function: Callable[..., Any]) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__)).strip("<>")


def _as_name(text: str) -> str:
    return inert(text).replace(",", ";")


def _positional_names(function: Callable[..., Any]) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # Many built-in functions have no signature.
        return []
    positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    return [parameter.name for parameter in parameters if parameter.kind in positional]


def _params_of(call: Call, names: Sequence[str], fixed: Mapping[str, Any]) -> dict[str, str]:
    """Return a call's plain arguments by name. `fixed` are the keywords of a `partial`."""
    params = call.params
    if params is None:
        unnamed = [f"arg{place + 1}" for place in range(len(names), len(call.args))]
        by_position = dict(zip([*names, *unnamed], call.args, strict=False))
        params = as_params({**by_position, **fixed, **call.kwargs})
    return dict(params)


def secrets_in(function: Callable[..., Any], calls: Iterable[Sequence[Any]]) -> set[str]:
    """Return the arguments that no message may show, of calls that get no parameters."""
    names = _positional_names(function)
    keywords = function.keywords if isinstance(function, functools.partial) else {}
    fixed = {key: as_shown(value) for key, value in keywords.items()}
    every = (_params_of(Call(args), names, fixed) for args in calls)
    return {value for params in every for key, value in params.items() if _SECRET.search(key)}


def _key(call: bytes) -> str:
    """Return a hash in digits, so that the calls of a function differ only in numbers."""
    return str(int.from_bytes(hashlib.blake2b(call, digest_size=8).digest()))


def _where_calls_run(home: "Place") -> tuple[str, list[str], str]:
    """Return their Python, where it looks for modules, and their queue's directory."""
    python, sys_path = sys.executable, [os.path.abspath(entry) for entry in sys.path]
    if isinstance(home, Home):
        return python, sys_path, home.path
    from tsq.api.remote import far_python

    if not home.is_twin:
        python, sys_path = far_python(home)
    return python, sys_path, link.call(home, "installation")["queue"]


def submit(
    home: "Place",
    function: Callable[..., Any],
    calls: Iterable[Call],
    options: Mapping[str, Any],
    *,
    name: str | None = None,
    use: _Use = "call",
    front_end: Mapping[str, Any] | None = None,
    kin: int | None = None,
    initialize: Callable[[], object] | None = None,  # Each job calls it first.
    secrets: Iterable[str] = (),  # Besides those among the parameters.
) -> list[int]:
    """Add one job for each call, or none at all.

    `name` stands in for the function's own, and selects the job `kin` too if that has it.
    """
    if not callable(function):
        raise TypeError(f"{function!r:.60} is not callable")
    name = cut_to(_as_name(name or name_of(function)))
    names = _positional_names(function)
    keywords = function.keywords if isinstance(function, functools.partial) else {}
    fixed = {key: as_shown(value) for key, value in keywords.items()}  # Once, as it may be large.
    whole = functools.partial(chunks.after, initialize, function) if initialize else function
    packed = pickling.pack(whole, f"the function {name}")

    arguments, members, secrets = dict[str, bytes](), [], set(secrets)
    for call in calls:
        own = pickling.pack((call.args, call.kwargs), f"an argument of {name}")
        key = _key(packed.digest + own.digest)  # Equal calls get equal commands, for `once`.
        if arguments.get(key, own.content) != own.content and not options.get("once"):
            key = _key(packed.digest + own.content)  # Such as equal sets in another order.
        arguments.setdefault(key, own.content)
        params = _params_of(call, names, fixed)
        secrets.update(params.pop(key) for key in list(params) if _SECRET.search(key))
        member: dict[str, Any] = {"params": params, "words": [key]}
        readable = {key: value for key, value in params.items() if not value.startswith("#")}
        if readable and "name" not in options:
            shown = cut_to(_as_name(assignments(readable)), _LONGEST_PARAMS_IN_A_NAME)
            member["name"] = f"{name}({shown})"
        members.append(member)
    if not members:
        return []

    inherited = submitter.describe(home)
    python, sys_path, queue = _where_calls_run(home)
    inherited["env"][stored.VARIABLE] = f"{os.urandom(8).hex()}:{queue}"
    if secrets:  # A message masks the value of any variable with such a name.
        inherited["env"]["TSQ_ARGUMENTS_SECRET"] = "\n".join(sorted(secrets)[:_MOST_SECRETS])
    sent = submitter.call_with(
        home,
        "add_calls",
        submitter.options_from_here({"name": name, **options}, default_cwd="."),
        data=stored.archive(stored.Caller(sys_path, sys.argv), packed.content, arguments),
        command=submitter.words_of([python, *CALL, name]),
        submitter=inherited,
        members=members,
        use=use,
        front_end=front_end,
        kin=kin,
        lineage=lineage.of_this_process() if use == "call" else [],
    )
    for note in sent["notes"]:
        say_once(note)
    return list(sent["ids"])
