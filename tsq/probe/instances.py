"""Finds the MIG instances of a partitioned card. None of these calls needs root.

A *GPU instance* has memory of its own. It holds one or more *compute instances*, which are what
NVML lists and what CUDA opens. Those of one GPU instance share its memory, and so count as one.
"""

from collections.abc import Callable
from typing import Any

import pynvml

from tsq.core.gpu.cards import Reading
from tsq.core.text import inert
from tsq.probe.calls import CardProblem, describe, error_code, is_unmistakably_a_fault, optional

# The slot is empty, was emptied a moment ago, or holds an instance that this container lacks.
_NOTHING_THERE = {
    pynvml.NVML_ERROR_NOT_FOUND,
    pynvml.NVML_ERROR_INVALID_ARGUMENT,
    pynvml.NVML_ERROR_NO_PERMISSION,
}

_AddUse = Callable[[Reading, Any], Reading]


def is_partitioned(handle: Any) -> bool:
    modes = optional(pynvml.nvmlDeviceGetMigMode, handle)
    if not modes:
        return False
    current, _pending = modes
    return bool(current == pynvml.NVML_DEVICE_MIG_ENABLE)


def read_instances(card: Reading, handle: Any, add_use: _AddUse) -> list[Reading]:
    """Return a reading for each GPU instance. Handles get reused, so none is kept."""
    by_gpu_instance: dict[int, Reading] = {}
    for slot in range(optional(pynvml.nvmlDeviceGetMaxMigDeviceCount, handle) or 0):
        try:
            instance = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, slot)
            gpu_instance = pynvml.nvmlDeviceGetGpuInstanceId(instance)
            reading = add_use(_identified(card, slot, instance), instance)
        except pynvml.NVMLError as error:
            if error_code(error) in _NOTHING_THERE:
                continue
            if is_unmistakably_a_fault(error):
                raise
            raise CardProblem(None, f"its instances cannot be read: {describe(error)}") from None
        if first := by_gpu_instance.get(gpu_instance):
            by_pid = {each.pid: each for each in (*first.processes, *reading.processes)}
            reading = first._replace(processes=list(by_pid.values()))
        by_gpu_instance[gpu_instance] = reading
    return list(by_gpu_instance.values())


def _identified(card: Reading, slot: int, instance: Any) -> Reading:
    """Its name is its card's and then its profile, as in "NVIDIA A100-SXM4-40GB MIG 1g.5gb"."""
    name = optional(pynvml.nvmlDeviceGetName, instance) or f"{card.name} MIG"
    uuid = pynvml.nvmlDeviceGetUUID(instance)
    return Reading(card.index, uuid, card.bus, inert(name), parent=card.uuid, instance=slot)
