"""Whether this machine could ever run a task."""

from collections.abc import Collection

from tsq.core.errors import TsqError
from tsq.core.job.record import Task
from tsq.core.schedule.peaks import CANNOT_MEASURE
from tsq.core.schedule.waits import group_flag
from tsq.core.task.building import gpu_shortage
from tsq.core.text import count
from tsq.core.units import format_size
from tsq.daemon.gpus.fleet import Fleet
from tsq.daemon.shared import Shared
from tsq.daemon.socket import Request


def admit(
    shared: Shared, fleet: Fleet, request: Request, task: Task, given: Collection[str]
) -> list[str]:
    if task.slots_taken > (slots := shared.policy.slots_of(task.group)):
        raise TsqError(
            f"the job needs {count(task.slots_taken, 'slot')} and "
            f"{'its group' if task.group else 'the queue'} has {slots}; "
            f"raise that with tsq slots N{group_flag(task.group)}"
        )
    if task.ram > shared.policy.ram:
        wanted, total = format_size(task.ram), format_size(shared.policy.ram)
        raise TsqError(f"the job needs {wanted} of host memory and this machine has {total}")
    if task.gpus and shared.settings_error:
        return [f"{shared.settings_error}; GPU jobs wait until that is mended"]
    survey, is_inherited = fleet.survey, "gpu_ids" not in given
    shortage = gpu_shortage(task, fleet.cards, shared.settings, is_inherited)
    if not (task.gpus and shortage):
        is_blind = (each.under_windows or not each.memory_total for each in fleet.readings.values())
        return [CANNOT_MEASURE] if task.vram_auto and fleet.readings and all(is_blind) else []
    # What is remembered may be out of date, so nothing is refused without a new look.
    if not survey.await_reading(request.arrived_at):
        return ["NVML is slow to answer, so the GPUs were not checked"]
    if survey.scan and survey.scan.no_driver and not fleet.cards:
        raise TsqError("the job needs a GPU and this machine has no NVIDIA driver; use -G 0")
    if survey.trouble:
        return [f"{survey.trouble}; the job will wait"]
    raise TsqError(shortage)
