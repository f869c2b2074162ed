"""Checks, as a task is added, whether the cluster would take it.

Where Slurm has yet to answer, `put_off_until` has the request handled again later. If Slurm is too
slow, it returns instead, and the task is let in unchecked.
"""

import shutil
from collections.abc import Sequence

from tsq.core.errors import TsqError
from tsq.core.slurm import answers
from tsq.core.slurm.translation import longest_grace
from tsq.core.units import format_duration
from tsq.daemon.backends.slurm_tools import Controller
from tsq.daemon.shared import Shared
from tsq.daemon.socket import Request

_PATIENCE_SECONDS = 4.0


def admit(
    shared: Shared, controller: Controller, request: Request, options: Sequence[str], grace: float
) -> list[str]:
    """Raise TsqError if sbatch would refuse these options, or return notes for the user.

    `grace` is the `--grace` that the user typed, or 0.
    """
    if not shutil.which("sbatch"):
        raise TsqError(
            "sbatch is not on the daemon's PATH; run tsq daemon restart where it is on yours"
        )
    if controller.error:
        return []
    give_up_at = request.arrived_at + _PATIENCE_SECONDS
    notes = _check_grace(shared, controller, grace, give_up_at)
    return notes + _check_options(shared, controller, options, give_up_at)


def _check_grace(
    shared: Shared, controller: Controller, grace: float, give_up_at: float
) -> list[str]:
    """Return a note if Slurm would kill the job before its grace is over."""
    if grace and controller.kill_wait is None:
        controller.poll()
        shared.put_off_until(give_up_at)
    if not controller.kill_wait:
        return []
    most = longest_grace(controller.kill_wait)
    if grace <= most:
        return []
    return [
        f"--grace holds when tsq stops the job; when Slurm does, it has {format_duration(most)}"
    ]


def _check_options(
    shared: Shared, controller: Controller, options: Sequence[str], give_up_at: float
) -> list[str]:
    """Try the options with `sbatch --test-only`, and raise TsqError if they could never work."""
    test = controller.ask("sbatch", "--test-only", "--wrap=true", *options)
    if test is None:
        shared.put_off_until(give_up_at)
        return []
    refusal = answers.sbatch_refusal(test.status, test.errors)
    if not refusal:
        return []
    if not answers.may_blame_drained_nodes(refusal):
        raise TsqError(refusal)
    nodes = controller.ask("sinfo", "--noheader", "--format=%t")
    if nodes is None:
        shared.put_off_until(give_up_at)
    elif answers.all_nodes_are_up(nodes.output):
        raise TsqError(refusal)
    return ["no node that is up could run it; it fails if none that is down could"]
