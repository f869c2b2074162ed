"""Checks, as a task is added, whether this machine could ever run it."""

from collections.abc import Collection

from tsq.core.errors import TsqError
from tsq.core.job.record import Task
from tsq.core.schedule.peaks import CANNOT_MEASURE
from tsq.core.schedule.site_rules import objection
from tsq.core.schedule.waits import group_flag
from tsq.core.task.building import gpu_shortage
from tsq.core.text import count
from tsq.core.units import format_size
from tsq.daemon.gpus.fleet import Fleet
from tsq.daemon.shared import Shared
from tsq.daemon.socket import Request
from tsq.linux.machine import total_memory


def admit(
    shared: Shared, fleet: Fleet, request: Request, task: Task, given: Collection[str]
) -> list[str]:
    """Raise TsqError if the task could never run here, or return notes for the user who adds it."""
    _check_slots_and_memory(shared, task)
    if task.gpus and shared.settings_error:
        return [f"{shared.settings_error}; GPU jobs wait until that is mended"]
    is_inherited = "gpu_ids" not in given  # Any choice of cards is from CUDA_VISIBLE_DEVICES.
    shortage = gpu_shortage(task, fleet.cards, shared.settings, is_inherited)
    if task.gpus and shortage:
        return _refuse_if_sure(fleet, request, shortage)
    allowed = [card for card in fleet.cards if shared.settings.allows(card)]
    if why := objection(task, shared.policy.rules, allowed):
        raise TsqError(why)
    if task.vram_auto and _cannot_measure_any_card(fleet):
        return [CANNOT_MEASURE]
    return []


def _check_slots_and_memory(shared: Shared, task: Task) -> None:
    slots = shared.policy.slots_of(task.group)
    if task.slots_taken > slots:
        raise TsqError(
            f"the job needs {count(task.slots_taken, 'slot')} and "
            f"{'its group' if task.group else 'the queue'} has {slots}; "
            f"raise that with tsq slots N{group_flag(task.group)}"
        )
    if task.ram > shared.policy.ram:
        wanted, total = format_size(task.ram), format_size(shared.policy.ram)
        is_limited = shared.policy.ram < total_memory()
        has = "the queue's container or cgroup allows" if is_limited else "this machine has"
        raise TsqError(f"the job needs {wanted} of host memory and {has} {total}")


def _cannot_measure_any_card(fleet: Fleet) -> bool:
    """Return whether there are cards, and on none of them can memory be traced to a job."""
    readings = fleet.readings.values()
    return bool(readings) and all(each.under_windows or not each.memory_total for each in readings)


def _refuse_if_sure(fleet: Fleet, request: Request, shortage: str) -> list[str]:
    """Refuse a task for which the known cards are too few, or return why that is not certain."""
    survey = fleet.survey
    # What is remembered may be out of date, so nothing is refused without a new look.
    if not survey.await_reading(request.arrived_at):
        return ["NVML is slow to answer, so the GPUs were not checked"]
    if survey.scan and survey.scan.no_driver and not fleet.cards:
        raise TsqError(f"the job needs a GPU and {survey.scan.error}; use -G 0")
    if survey.trouble:
        return [f"{survey.trouble}; the job will wait"]
    raise TsqError(shortage)
