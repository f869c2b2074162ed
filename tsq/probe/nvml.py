"""Scans the cards through NVML. Any call may fail, and a failure is part of the card's reading."""

import ctypes
import os
from collections.abc import Callable, Collection, Mapping
from typing import Any

import pynvml

from tsq.core.gpu.cards import SKIPPED, Reading, Scan
from tsq.core.text import inert
from tsq.linux.machine import lacks_an_nvidia_card
from tsq.probe.calls import CardProblem, describe, error_code, first_supported, optional, symptom_of
from tsq.probe.faults import EventWatch, check_flags, has_failed_remap
from tsq.probe.instances import is_partitioned, read_instances
from tsq.probe.links import link_scores
from tsq.probe.processes import processes_on

# After one of these errors, only a new process can read the cards.
_STALE_SESSION = {pynvml.NVML_ERROR_UNINITIALIZED, pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH}
_INIT_ADVICE = {
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: "; the driver was upgraded, so reboot",
    pynvml.NVML_ERROR_UNKNOWN: "; in a container, restart it",
}
_WSL_LIBRARY = "/usr/lib/wsl/lib/libnvidia-ml.so.1"


class Session:
    """Keeps NVML open between scans, so that Xids are seen and idle cards stay attached.

    It calls `say` with `count=N` once it has counted the cards, and with `touching=INDEX` before it
    touches one. Once `is_spent` is true, a new process must take over.
    """

    def __init__(self, say: Callable[..., None]) -> None:
        self._say = say
        self._is_open = False
        self.is_spent = False
        self._events = EventWatch()
        self._links_by_uuid: dict[str | None, dict[str, int]] = {}

    def scan(self, skip: Collection[int], expected: int) -> Scan:
        """Read every card but those whose indices are in `skip`.

        If there are not `expected` cards, the indices may have shifted, so none is skipped.
        """
        try:
            if not self._is_open:
                self._open()
            elif _library_was_replaced():
                # This copy would go on working while every new job failed.
                os._exit(0)
            count = pynvml.nvmlDeviceGetCount()
        except Exception as error:
            return _failed_scan(error)
        self._say(count=count)
        self._events.collect()
        if count != expected:
            skip = ()

        # Attaching takes seconds, so all cards are attached before any is read.
        handles: dict[int, Any] = {}
        attach_errors: dict[int, Exception] = {}
        for index in range(count):
            if index not in skip:
                self._say(touching=index)
                try:
                    handles[index] = pynvml.nvmlDeviceGetHandleByIndex(index)
                except Exception as error:
                    attach_errors[index] = error

        readings = []
        for index in range(count):
            if index in skip:
                readings.append(Reading(index, problem=SKIPPED))
                continue
            self._say(touching=index)
            if index in handles:
                readings += self._read(index, handles[index])
            else:
                readings.append(self._not_attached(index, attach_errors[index]))
        return Scan(self._with_links(readings, handles))

    def _open(self) -> None:
        if os.path.exists(_WSL_LIBRARY):  # A distribution's own copy would hide this one.
            ctypes.CDLL(_WSL_LIBRARY)
        pynvml.nvmlInit()
        self._is_open = True
        self._events.start()

    def _read(self, index: int, handle: Any) -> list[Reading]:
        """Read one card, and then any MIG instances of it.

        If a call fails, the reading keeps what was learnt of which card it is.
        """
        reading = Reading(index)
        try:
            reading = reading._replace(uuid=pynvml.nvmlDeviceGetUUID(handle))
            pci = optional(pynvml.nvmlDeviceGetPciInfo, handle)
            name = optional(pynvml.nvmlDeviceGetName, handle)
            reading = reading._replace(
                bus=None if pci is None else pci.busId, name=None if name is None else inert(name)
            )
            remarks = self._events.check(handle) + check_flags(handle)
            reading = reading._replace(remarks=remarks, has_failed_remap=has_failed_remap(handle))
            reading = reading._replace(mig=is_partitioned(handle))
            if reading.mig:  # Only root may ask how all of it is used.
                return [reading, *read_instances(reading, handle, _with_use)]
            return [_with_use(reading, handle)]
        except CardProblem as found:
            return [reading._replace(fault=found.symptom, problem=found.problem, mend=found.mend)]
        except Exception as error:
            return [self._with_error(reading, error)]

    def _not_attached(self, index: int, error: Exception) -> Reading:
        denied = error_code(error) == pynvml.NVML_ERROR_NO_PERMISSION
        return self._with_error(Reading(index, denied=denied), error)

    def _with_error(self, reading: Reading, error: Exception) -> Reading:
        if error_code(error) in _STALE_SESSION:
            self.is_spent = True
        return reading._replace(fault=symptom_of(error), problem=describe(error))

    def _with_links(self, readings: list[Reading], handles: Mapping[int, Any]) -> list[Reading]:
        """Add how the cards are connected. That is asked again only when the usable ones change."""
        whole = [each for each in readings if not (each.mig or each.parent)]
        usable = [each for each in whole if each.uuid and not each.problem]
        if self._links_by_uuid.keys() != {each.uuid for each in usable}:
            self._links_by_uuid = {}
            for reading in usable:
                self._say(touching=reading.index)
                self._links_by_uuid[reading.uuid] = link_scores(reading, usable, handles)
        return [each._replace(links=self._links_by_uuid.get(each.uuid, {})) for each in readings]


def _failed_scan(error: Exception) -> Scan:
    code = error_code(error)
    if code == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND:
        return Scan(error="there is no NVIDIA driver", no_driver=True)
    # As where an image or a package has brought the library. With a card, it may yet be loaded.
    if code == pynvml.NVML_ERROR_DRIVER_NOT_LOADED and lacks_an_nvidia_card():
        return Scan(error="there is no NVIDIA card", no_driver=True)
    return Scan(error=f"NVML fails: {describe(error)}{_INIT_ADVICE.get(code, '')}")


def _library_was_replaced() -> bool:
    """Tell whether the driver was upgraded after this process loaded NVML."""
    with open("/proc/self/maps", errors="replace") as maps:
        return any("libnvidia-ml" in line and line.endswith("(deleted)\n") for line in maps)


def _with_use(reading: Reading, handle: Any) -> Reading:
    """Add to a reading how the card is being used: its memory, processes, mode and energy."""
    memory = first_supported(handle, _memory_v2, pynvml.nvmlDeviceGetMemoryInfo)
    if memory and memory.total:
        reading = reading._replace(
            memory_total=memory.total, memory_used=memory.used, memory_free=memory.free
        )
    rates = optional(pynvml.nvmlDeviceGetUtilizationRates, handle)
    mode = optional(pynvml.nvmlDeviceGetComputeMode, handle)
    reading = reading._replace(processes=processes_on(handle))
    if reading.memory_total and optional(pynvml.nvmlDeviceGetNumaNodeId, handle) is not None:
        # Linux manages the memory of a GH200 or a GB200, and fills it with cache that gives way.
        used = min(reading.capacity, sum(process.memory or 0 for process in reading.processes))
        reading = reading._replace(memory_used=used, memory_free=reading.capacity - used)
    return reading._replace(
        utilization=rates.gpu if rates else None,
        exclusive=mode == pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS,
        prohibited=mode == pynvml.NVML_COMPUTEMODE_PROHIBITED,
        under_windows=_is_under_windows(handle),
        energy=optional(pynvml.nvmlDeviceGetTotalEnergyConsumption, handle),
    )


def _memory_v2(handle: Any) -> Any:
    """Ask for memory in the newer form, which does not count what the driver keeps as used."""
    return pynvml.nvmlDeviceGetMemoryInfo(handle, version=pynvml.nvmlMemory_v2)


def _is_under_windows(handle: Any) -> bool:
    # It takes both signs: older drivers lack the call, and some containers lack the device.
    model = optional(pynvml.nvmlDeviceGetCurrentDriverModel, handle)
    return model == pynvml.NVML_DRIVER_WDDM or os.path.exists("/dev/dxg")
