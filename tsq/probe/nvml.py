"""Turns NVML's answers into readings. Any call may fail, and each failure means something."""

import ctypes
import os
import pwd
from collections.abc import Callable, Collection, Mapping
from typing import Any

import psutil
import pynvml

from tsq.core.gpu.cards import SKIPPED, GpuProcess, Reading, Scan, Symptom
from tsq.core.text import inert
from tsq.home.programs import RUNNER
from tsq.probe import links

_LOST = {
    pynvml.NVML_ERROR_GPU_IS_LOST,
    pynvml.NVML_ERROR_UNKNOWN,
    pynvml.NVML_ERROR_NOT_FOUND,
    pynvml.NVML_ERROR_GPU_NOT_FOUND,
}
_UNUSABLE = {
    pynvml.NVML_ERROR_RESET_REQUIRED,
    pynvml.NVML_ERROR_INSUFFICIENT_POWER,
    pynvml.NVML_ERROR_IRQ_ISSUE,
}
_OLD_DRIVER = {pynvml.NVML_ERROR_FUNCTION_NOT_FOUND, pynvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH}
_ABSENT = {pynvml.NVML_ERROR_NOT_SUPPORTED, *_OLD_DRIVER}
_STALE_SESSION = {pynvml.NVML_ERROR_UNINITIALIZED, pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH}
_INIT_ADVICE = {
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: "; the driver was upgraded, so reboot",
    pynvml.NVML_ERROR_UNKNOWN: "; in a container, restart it",
}

_XID_EVENT, _UNAVAILABLE_EVENT = 0x8, 0x4000
_FELL_OFF_THE_BUS = 79
# A list of the fatal ones, since condemning every Xid not known to be harmless strands good cards.
_FATAL_XIDS = {46, 48, 62, 64, 74, 95, 110, 119, 120, 136, 140, 143, 155, 156, 158}
_RECOVERY_FIELD = 230
_RECOVERY_ACTIONS = {1: "reset", 2: "reboot", 4: "reset", 6: "bus reset", 7: "reboot"}
_RECOVERY_WARNINGS = {3: "to drain peer-to-peer work", 5: "to recover IMEX"}
_PROHIBITED, _EXCLUSIVE = 2, 3
_REPLACE = "no reset or reboot clears that, so have the card replaced"
_FIRMWARE_XIDS = {119, 120}
# Stands among the Xids for the event that follows both a loss and a firmware timeout.
_UNAVAILABLE = -1
_WSL_LIBRARY = "/usr/lib/wsl/lib/libnvidia-ml.so.1"


class _Fault(Exception):
    def __init__(self, kind: Symptom | None, problem: str, mend: str | None = None) -> None:
        self.kind, self.problem, self.mend = kind, problem, mend


def _code(error: Exception) -> int | None:
    return getattr(error, "value", None)


def _words(error: Exception) -> str:
    return inert(f"{error} (NVML error {_code(error)})" if _code(error) else repr(error))


def _first_supported(handle: Any, *calls: Callable[[Any], Any]) -> Any:
    """The newest call that the driver has. None if the card does not give this reading."""
    for call in calls:
        try:
            return call(handle)
        except pynvml.NVMLError as error:
            if _code(error) not in _ABSENT:
                raise
    return None


def _optional(call: Callable[..., Any], *arguments: Any) -> Any:
    """A reading that nothing depends on. Only an unmistakable fault gets through."""
    try:
        return call(*arguments)
    except Exception as error:
        if _code(error) == pynvml.NVML_ERROR_GPU_IS_LOST or _code(error) in _UNUSABLE:
            raise
        return None


def _process_list(handle: Any, kind: str) -> list[Any]:
    calls = [getattr(pynvml, f"nvmlDeviceGet{kind}RunningProcesses_v{each}") for each in (3, 2)]
    for _ in range(3):
        try:
            return _first_supported(handle, *calls) or []
        except pynvml.NVMLError_InsufficientSize:
            continue  # The list grew between the binding's two calls.
    return _first_supported(handle, *calls) or []


def _identify(pid: int, memory: int | None, compute: bool) -> GpuProcess:
    try:
        process = psutil.Process(pid)
        uid, program = process.uids().real, inert(process.name())
        is_python = os.path.basename("".join(process.cmdline()[:1])).startswith("python")
        runner = next((each.pid for each in process.parents() if each.name() == RUNNER), None)
    except (psutil.Error, ValueError, OverflowError):
        return GpuProcess(pid, memory, compute)
    try:
        user = pwd.getpwuid(uid).pw_name
    except KeyError:
        user = str(uid)
    return GpuProcess(pid, memory, compute, uid, user, program, runner, is_python)


def _processes(handle: Any) -> list[GpuProcess]:
    try:
        graphics, *computing = (
            {each.pid: each.usedGpuMemory for each in _process_list(handle, kind)}
            for kind in ("Graphics", "MPSCompute", "Compute")
        )
    except pynvml.NVMLError_Unknown as error:
        # The card has just answered other calls, so it is not lost.
        raise _Fault(None, f"its processes cannot be listed: {_words(error)}") from None
    compute = computing[0] | computing[1]
    return [
        _identify(pid, memory, pid in compute)._replace(graphics=pid in graphics)
        for pid, memory in (graphics | compute).items()
    ]


def _is_under_windows(handle: Any) -> bool:
    # Older drivers lack this call, and some containers the device.
    model = _optional(pynvml.nvmlDeviceGetCurrentDriverModel, handle)
    return model == pynvml.NVML_DRIVER_WDDM or os.path.exists("/dev/dxg")


def _memory_v2(handle: Any) -> Any:
    return pynvml.nvmlDeviceGetMemoryInfo(handle, version=pynvml.nvmlMemory_v2)


def _check_health(handle: Any) -> list[str]:
    """Raises a fault, or returns warnings."""
    fields = _optional(pynvml.nvmlDeviceGetFieldValues, handle, [_RECOVERY_FIELD])
    action = fields[0].value.uiVal if fields and fields[0].nvmlReturn == 0 else 0
    if action in _RECOVERY_ACTIONS:
        raise _Fault("reset", f"the driver asks for a {_RECOVERY_ACTIONS[action]}")
    rows = _optional(pynvml.nvmlDeviceGetRemappedRows, handle)
    if rows and rows[3]:
        raise _Fault("reset", "it failed to remap a row of its memory", _REPLACE)
    if not rows and _optional(pynvml.nvmlDeviceGetRetiredPagesPendingStatus, handle):
        raise _Fault("reset", "it needs a reset to retire pages of its memory")
    return [f"the driver asks {_RECOVERY_WARNINGS[action]}"] if action in _RECOVERY_WARNINGS else []


def _address(handle: Any) -> int | None:
    """Two handles to one card compare unequal, but point to the same place."""
    return ctypes.cast(handle, ctypes.c_void_p).value


def _library_was_replaced() -> bool:
    with open("/proc/self/maps", errors="replace") as maps:
        return any("libnvidia-ml" in line and line.endswith("(deleted)\n") for line in maps)


class Session:
    """NVML, kept open so that Xids are seen and idle cards need not be attached again."""

    def __init__(self, say: Callable[..., None]) -> None:
        self._say = say
        self._ready = False
        self.is_spent = False
        self._events: Any = None
        self._links: dict[str | None, dict[str, int]] = {}
        self._watched: dict[int | None, list[int]] = {}

    def scan(self, skip: Collection[int], expected: int) -> Scan:
        """`skip` holds indices, which mean something only while there are `expected` cards."""
        try:
            if not self._ready:
                if os.path.exists(_WSL_LIBRARY):  # A distribution's own copy would hide it.
                    ctypes.CDLL(_WSL_LIBRARY)
                pynvml.nvmlInit()
                self._ready = True
                self._events = _optional(pynvml.nvmlEventSetCreate)
            elif _library_was_replaced():
                # This copy would go on working while every new job failed.
                os._exit(0)
            count = pynvml.nvmlDeviceGetCount()
        except Exception as error:
            if _code(error) == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND:
                return Scan(error="there is no NVIDIA driver", no_driver=True)
            return Scan(error=f"NVML fails: {_words(error)}{_INIT_ADVICE.get(_code(error), '')}")
        self._say(count=count)
        self._collect_xids()
        # Attaching takes seconds, so all cards are attached before any is read.
        wanted = [index for index in range(count) if index not in skip or count != expected]
        handles = {index: self._attach(index) for index in wanted}
        readings = [
            self._read(index, handles[index])
            if index in wanted
            else Reading(index, problem=SKIPPED)
            for index in range(count)
        ]
        return Scan(self._with_links(readings, handles))

    def _with_links(self, readings: list[Reading], handles: Mapping[int, Any]) -> list[Reading]:
        """They are asked for once, since wiring does not change."""
        well = [each for each in readings if each.uuid and not (each.problem or each.mig)]
        if self._links.keys() != {each.uuid for each in well}:
            self._links = {}
            for reading in well:
                self._say(touching=reading.index)
                self._links[reading.uuid] = links.of(reading, well, handles)
        return [each._replace(links=self._links.get(each.uuid, {})) for each in readings]

    def _attach(self, index: int) -> Any:
        self._say(touching=index)
        try:
            return pynvml.nvmlDeviceGetHandleByIndex(index)
        except Exception as error:
            return error

    def _collect_xids(self) -> None:
        for _ in range(1000 if self._watched else 0):
            try:
                event = pynvml.nvmlEventSetWait(self._events, 0)
            except Exception:
                return  # No more events; or a lost card, which the readings will name.
            xid = event.eventData if event.eventType == _XID_EVENT else _UNAVAILABLE
            self._watched.get(_address(event.device), []).append(xid)

    def _take_xids(self, handle: Any) -> list[str]:
        if _address(handle) not in self._watched and self._events:
            # One unsupported bit would fail the whole registration.
            supported = _optional(pynvml.nvmlDeviceGetSupportedEventTypes, handle) or 0
            wanted = supported & (_XID_EVENT | _UNAVAILABLE_EVENT)
            _optional(pynvml.nvmlDeviceRegisterEvents, handle, wanted, self._events)
        xids, self._watched[_address(handle)] = self._watched.get(_address(handle), []), []
        if _FELL_OFF_THE_BUS in xids:
            raise _Fault("lost", f"it fell off the bus (Xid {_FELL_OFF_THE_BUS})", "reboot")
        if fatal := _FATAL_XIDS.intersection(xids):
            mend = "reset it with nvidia-smi --gpu-reset" if fatal <= _FIRMWARE_XIDS else None
            raise _Fault("damaged", f"it reported Xid {min(fatal)}", mend)
        if _UNAVAILABLE in xids:
            raise _Fault("lost", "the driver reports it unavailable")
        return [f"Xid {xid}" for xid in dict.fromkeys(xids)]

    def _read(self, index: int, handle: Any) -> Reading:
        self._say(touching=index)
        reading = Reading(index)
        try:
            if isinstance(handle, Exception):
                raise handle
            reading = reading._replace(uuid=pynvml.nvmlDeviceGetUUID(handle))
            pci = _optional(pynvml.nvmlDeviceGetPciInfo, handle)
            name = _optional(pynvml.nvmlDeviceGetName, handle)
            reading = reading._replace(bus=pci and pci.busId, name=name and inert(name))
            remarks = self._take_xids(handle) + _check_health(handle)
            if (_optional(pynvml.nvmlDeviceGetMigMode, handle) or [0])[0] == 1:
                return reading._replace(mig=True)
            return self._measure(handle, reading._replace(remarks=remarks))
        except _Fault as fault:
            return reading._replace(fault=fault.kind, problem=fault.problem, mend=fault.mend)
        except Exception as error:
            kind: Symptom | None = (
                "lost" if _code(error) in _LOST else "reset" if _code(error) in _UNUSABLE else None
            )
            self.is_spent |= _code(error) in _STALE_SESSION
            denied = error is handle and _code(error) == pynvml.NVML_ERROR_NO_PERMISSION
            return reading._replace(fault=kind, problem=_words(error), denied=denied)

    def _measure(self, handle: Any, reading: Reading) -> Reading:
        memory = _first_supported(handle, _memory_v2, pynvml.nvmlDeviceGetMemoryInfo)
        if memory and memory.total:
            reading = reading._replace(
                memory_total=memory.total, memory_used=memory.used, memory_free=memory.free
            )
        rates = _optional(pynvml.nvmlDeviceGetUtilizationRates, handle)
        mode = _optional(pynvml.nvmlDeviceGetComputeMode, handle)
        return reading._replace(
            processes=_processes(handle),
            utilization=rates.gpu if rates else None,
            exclusive=mode == _EXCLUSIVE,
            prohibited=mode == _PROHIBITED,
            under_windows=_is_under_windows(handle),
            energy=_optional(pynvml.nvmlDeviceGetTotalEnergyConsumption, handle),
        )
