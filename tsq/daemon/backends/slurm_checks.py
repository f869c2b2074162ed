"""Checks, as a task is added, whether the cluster would take it.

Where Slurm has yet to answer, `put_off_until` has the request handled again later. If Slurm is too
slow, it returns instead, and the task is let in unchecked.
"""

import shutil
from collections.abc import Collection, Mapping, Sequence

from tsq.core.errors import TsqError
from tsq.core.job.record import Task
from tsq.core.slurm import answers
from tsq.core.slurm.options import sbatch_options, sites_gpu_type
from tsq.core.slurm.translation import longest_grace
from tsq.core.units import format_duration
from tsq.daemon.backends.slurm_tools import Controller
from tsq.daemon.shared import Shared
from tsq.daemon.socket import Request

_PATIENCE_SECONDS = 4.0


def admit(
    shared: Shared,
    controller: Controller,
    request: Request,
    task: Task,
    given: Collection[str],
    env: Mapping[str, str],
) -> list[str]:
    """Raise TsqError if sbatch would refuse the task, or return notes for the user."""
    if not shutil.which("sbatch"):
        raise TsqError(
            "sbatch is not on the daemon's PATH; run tsq daemon restart where it is on yours"
        )
    give_up_at = request.arrived_at + _PATIENCE_SECONDS
    notes = _check_cluster(shared, controller, env, give_up_at)
    options = options_for(shared, task, task.gpu_type)  # This refuses what contradicts itself.
    if controller.error:
        return notes
    notes += _check_grace(shared, controller, task.grace if "grace" in given else 0, give_up_at)
    if task.gpu_type:
        nodes = controller.gres_of_nodes()
        if nodes is None:
            shared.put_off_until(give_up_at)
        if nodes is None or nodes.status:
            return notes
        options = options_for(shared, task, sites_gpu_type(task.gpu_type, nodes.output, options))
    return notes + _check_options(shared, controller, options, give_up_at)


def options_for(shared: Shared, task: Task, gpu_type: str) -> list[str]:
    """Return the options of sbatch that follow from the settings and from the task."""
    site = shared.settings.slurm
    where = {"partition": site.partition, "account": site.account}
    return [
        *(f"--{key}={value}" for key, value in where.items() if value),
        *sbatch_options(task, site.options or (), gpu_type),
    ]


def _check_cluster(
    shared: Shared, controller: Controller, env: Mapping[str, str], give_up_at: float
) -> list[str]:
    """Refuse a job that plain sbatch would send to another cluster, or say that it may be one."""
    for name in ("SLURM_CLUSTERS", "SBATCH_CLUSTERS"):
        if not env.get(name):
            continue
        if controller.kill_wait is None and not controller.error:
            controller.poll()
            shared.put_off_until(give_up_at)
        if controller.cluster is None:
            return [f"{name} is not heeded: the job goes to the cluster of this login node"]
        if env[name] != controller.cluster:
            raise TsqError(
                f"{name} is {env[name]}, but tsq submits only to the cluster of this login node; "
                "unset it, or log in to that cluster"
            )
    return []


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
        remarks = answers.sbatch_remarks(test.errors)
        return [remarks] if remarks else []
    if not answers.may_blame_drained_nodes(refusal):
        raise TsqError(refusal)
    nodes = controller.ask("sinfo", "--noheader", "--format=%t")
    if nodes is None:
        shared.put_off_until(give_up_at)
    elif answers.all_nodes_are_up(nodes.output):
        raise TsqError(refusal)
    return ["no node that is up could run it; it fails if none that is down could"]
