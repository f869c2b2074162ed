"""The table of what `Queue` can call, in this process or through `tsq api`.

Each method is a function that takes the queue's `Home`, and then plain data by keyword. It returns
plain data, bytes, or an iterator of those.

A `tsq-api` of any earlier version may call these. So a method keeps its name, its arguments and the
fields of its result for ever, and may only gain optional ones.
"""

from __future__ import annotations

from tsq.core.errors import TsqError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# The module of each, under `tsq.client`. It is imported only when its method is called.
METHODS = {
    "add": "add.new",
    "clone": "add.clone",
    "sweep_file": "add.sweep_file",
    "add_calls": "add.calls",
    "check_options": "add.calls",
    "edit": "change.edit",
    "kill": "change.kill",
    "cancel_waiting": "change.kill",
    "requeue": "change.kill",
    "signal": "change.signal",
    "retry": "change.retry",
    "hold": "change.hold",
    "release": "change.hold",
    "urgent": "change.hold",
    "rm": "change.remove",
    "clean": "change.remove",
    "set_paused": "change.configure",
    "slots": "change.configure",
    "groups": "change.configure",
    "switch_gpus": "change.configure",
    "select": "selection",
    "find": "read.find",
    "job": "read.jobs",
    "jobs": "read.jobs",
    "show": "read.show",
    "log": "read.logs",
    "tail": "read.logs",
    "tail_each": "read.many_logs",
    "grep": "read.many_logs",
    "results": "read.results",
    "metrics": "read.curves",
    "plot": "read.plot",
    "files": "read.files",
    "space": "read.files",
    "report": "read.report",
    "gpus": "read.gpus",
    "returned": "read.calls",
    "held_sweeps": "read.calls",
    "lease": "read.calls",
    "plan_exec": "beside",
    "has_ended_exec": "beside",
    "seconds": "wait",
    "look": "wait",
    "begin_bare_wait": "wait",
    "note_answered": "wait",
    "daemon_trouble": "wait",
    "in_progress": "read.waits",
    "failures": "read.waits",
    "first_to_end": "read.waits",
    "on_names": "read.advice",
    "after_a_retry": "read.advice",
    "directory_of": "read.files",
    "content": "read.files",
    "follow": "read.logs",
    "follow_each": "read.many_logs",
    "directory": "remote.login",
    "python": "remote.login",
    "installation": "remote.login",
    "list_tree": "remote.trees",
    "lacking_contents": "remote.trees",
    "store_contents": "remote.trees",
    "receive_snapshot": "remote.trees",
    "discard_snapshot": "remote.trees",
    "outlook": "remote.placing",
    "runs": "remote.comparing",
    "curves": "remote.comparing",
}


def find_method(name: str) -> Callable[..., Any]:
    if name not in METHODS:
        raise TsqError(f"this tsq command cannot {name}, as it is older than tsq-api; upgrade it")
    module = __import__(f"tsq.client.{METHODS[name]}", fromlist=[name])
    method: Callable[..., Any] = getattr(module, name)
    return method
