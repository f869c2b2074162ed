"""Says which tasks `--once` takes to be the same."""

import json
import re

from tsq.core.job.record import Snapshot, Task, is_shell_line
from tsq.core.task.given import original_cwd

_SET_ANEW = re.compile(r"PWD|CUDA_VISIBLE_DEVICES|TSQ_.*")


def _code_of(snapshot: Snapshot | None) -> str | None:
    """Return a text that is equal for snapshots of the same code."""
    if snapshot is None:
        return None
    return snapshot.get("digest", snapshot["name"])  # An earlier release noted no digest.


def identity(task: Task) -> str:
    """Return a text that is equal for tasks with the same command, code and request.

    Limits, such as a `--timeout`, do not count: they change no result of a job that succeeds.
    """
    what = [task.argv, original_cwd(task), task.env, task.params, _code_of(task.snapshot)]
    vram = "auto" if task.vram_auto else task.vram
    cards = [task.gpus, vram, task.gpu_type, sorted(task.gpu_ids or ())]
    rest = [task.ram, task.slots_taken, task.backend, task.sbatch]
    return json.dumps([what, cards, rest], sort_keys=True)


def variables_read_by(task: Task) -> list[str]:
    """Return the variables that a shell line reads, less those that tsq or the shell sets."""
    if not is_shell_line(task.argv) or "$" not in task.argv[-1]:
        return []
    names = re.findall(r"\$\{?([A-Za-z_]\w*)", task.argv[-1])
    return [name for name in names if not _SET_ANEW.fullmatch(name) and name not in task.env]
