"""Works out from a task what was given for it, for `show`, `edit` and `clone`."""

from typing import Any

from tsq.core import values
from tsq.core.job.record import Task
from tsq.core.options import OPTIONS
from tsq.core.stored import pack

# The options whose values go into the task as they are. The four left out are worked on first.
COPIED = OPTIONS.keys() & set(Task._fields) - {"cwd", "env", "snapshot", "search"}
# The fields of a task that an edit can change under its runner.
LIVE_FIELDS = [name for name in Task._fields if name in OPTIONS and OPTIONS[name].live]


def rebase(path: str, old: str, new: str) -> str:
    """Return the path under `new` instead of `old`, or as it is if it is not under `old`."""
    return new + path[len(old) :] if f"{path}/".startswith(f"{old}/") else path


def original_cwd(task: Task) -> str:
    """Return the directory that the task would run in without its snapshot."""
    copy = task.snapshot
    return rebase(task.cwd, copy["path"], copy["root"]) if copy else task.cwd


def options_of(task: Task) -> dict[str, Any]:
    """Return the task's options that are not at their defaults."""
    options = {name: value for name, value in pack(task).items() if name in COPIED}
    if task.has_own_grace:
        options["grace"] = task.grace
    if task.vram_auto:
        options["vram"] = values.AUTO
    return options
