"""Whether the cluster would take a task. If it is slow to say, the task is let in."""

import shutil
from collections.abc import Sequence

from tsq.core.errors import TsqError
from tsq.core.slurm import answers
from tsq.core.slurm.translation import longest_grace
from tsq.core.units import format_duration
from tsq.daemon.backends.slurm_tools import Controller
from tsq.daemon.shared import Shared
from tsq.daemon.socket import Request

_PATIENCE = 4.0


def admit(
    shared: Shared, controller: Controller, request: Request, options: Sequence[str], grace: float
) -> list[str]:
    if not shutil.which("sbatch"):
        raise TsqError(
            "sbatch is not on the daemon's PATH; run tsq daemon restart where it is on yours"
        )
    if controller.error:
        return []
    notes, give_up_at = [], request.arrived_at + _PATIENCE
    if grace and controller.kill_wait is None:
        controller.poll()
        shared.put_off_until(give_up_at)
    if controller.kill_wait and grace > (most := longest_grace(controller.kill_wait)):
        notes.append(
            f"--grace holds when tsq stops the job; when Slurm does, it has {format_duration(most)}"
        )
    if (trial := controller.ask("sbatch", "--test-only", "--wrap=true", *options)) is None:
        shared.put_off_until(give_up_at)
    elif refusal := answers.sbatch_refusal(trial.status, trial.errors):
        if not answers.may_blame_drained_nodes(refusal):
            raise TsqError(refusal)
        if (nodes := controller.ask("sinfo", "--noheader", "--format=%t")) is None:
            shared.put_off_until(give_up_at)
        elif answers.all_nodes_are_up(nodes.output):
            raise TsqError(refusal)
        notes.append("no node that is up could run it; it fails if none that is down could")
    return notes
