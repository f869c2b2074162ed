"""From a task back to what was given for it. `show` and `edit` need no more than this."""

from typing import Any

from tsq.core import values
from tsq.core.job.record import Task
from tsq.core.options import OPTIONS
from tsq.core.stored import pack

COPIED = OPTIONS.keys() & set(Task._fields) - {"cwd", "env", "snapshot"}


def rebase(path: str, old: str, new: str) -> str:
    return new + path[len(old) :] if f"{path}/".startswith(f"{old}/") else path


def original_cwd(task: Task) -> str:
    copy = task.snapshot
    return rebase(task.cwd, copy["path"], copy["root"]) if copy else task.cwd


def options_of(task: Task) -> dict[str, Any]:
    """Those that are not at their defaults."""
    options = {key: value for key, value in pack(task).items() if key in COPIED}
    return options | {"vram": values.AUTO} if task.vram_auto else options
