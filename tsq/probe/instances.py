"""Finds the MIG instances of a partitioned card. None of these calls needs root.

A *GPU instance* has memory of its own. It holds one or more *compute instances*, which are what
NVML lists and what CUDA opens. Those of one GPU instance share its memory, and so count as one.
"""

from collections.abc import Callable, Iterator
from typing import Any

import pynvml

from tsq.core.gpu.cards import Reading
from tsq.core.text import inert
from tsq.probe.calls import (
    CardProblem,
    describe,
    error_code,
    first_supported,
    is_unmistakably_a_fault,
    optional,
)

# The slot is empty, or holds an instance that this container lacks.
_NOTHING_THERE = {
    pynvml.NVML_ERROR_NOT_FOUND,
    pynvml.NVML_ERROR_INVALID_ARGUMENT,
    pynvml.NVML_ERROR_NO_PERMISSION,
}

_AddUse = Callable[[Reading, Any], Reading]


def is_partitioned(handle: Any) -> bool | None:
    """Return None if the card fails to say."""
    try:
        modes = first_supported(handle, pynvml.nvmlDeviceGetMigMode)
    except pynvml.NVMLError as error:
        if is_unmistakably_a_fault(error):
            raise
        return None
    current, _pending = modes or (None, None)
    return bool(current == pynvml.NVML_DEVICE_MIG_ENABLE)


def read_instances(card: Reading, handle: Any, add_use: _AddUse) -> list[Reading]:
    """Return a reading for each GPU instance. Handles get reused, so none is kept.

    One that is left out counts as removed, and its job is stopped. So no error may leave one out.
    """
    by_gpu_instance: dict[int, Reading] = {}
    try:
        for slot, instance in _handles(handle):
            gpu_instance = pynvml.nvmlDeviceGetGpuInstanceId(instance)
            reading = _read(_identified(card, slot, instance), instance, add_use)
            if first := by_gpu_instance.get(gpu_instance):
                by_pid = {each.pid: each for each in (*first.processes, *reading.processes)}
                problem = first.problem or reading.problem
                reading = first._replace(processes=list(by_pid.values()), problem=problem)
            by_gpu_instance[gpu_instance] = reading
    except pynvml.NVMLError as error:
        if is_unmistakably_a_fault(error):
            raise
        raise CardProblem(None, f"its instances cannot be read: {describe(error)}") from None
    return list(by_gpu_instance.values())


def _handles(handle: Any) -> Iterator[tuple[int, Any]]:
    for slot in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(handle)):
        try:
            yield slot, pynvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, slot)
        except pynvml.NVMLError as error:
            if error_code(error) not in _NOTHING_THERE:
                raise


def _read(reading: Reading, instance: Any, add_use: _AddUse) -> Reading:
    try:
        return add_use(reading, instance)
    except CardProblem as found:
        return reading._replace(problem=found.problem)
    except pynvml.NVMLError as error:
        if is_unmistakably_a_fault(error):
            raise
        return reading._replace(problem=describe(error))


def _identified(card: Reading, slot: int, instance: Any) -> Reading:
    """Its name is its card's and then its profile, as in "NVIDIA A100-SXM4-40GB MIG 1g.5gb"."""
    name = optional(pynvml.nvmlDeviceGetName, instance) or f"{card.name} MIG"
    uuid = pynvml.nvmlDeviceGetUUID(instance)
    return Reading(card.index, uuid, card.bus, inert(name), parent=card.uuid, instance=slot)
