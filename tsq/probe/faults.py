"""Finds the faults of a card that still answers: in the driver's events, and in its own flags.

An *Xid* is the number under which the driver reports an error of a card.
"""

import ctypes
from typing import Any

import pynvml

from tsq.probe.calls import CardProblem, optional

_XID_EVENT = 0x8
_UNAVAILABLE_EVENT = 0x4000
_MOST_EVENTS_PER_SCAN = 1000

_FELL_OFF_THE_BUS = 79
# Only these are fatal. Condemning every Xid that is not known to be harmless strands good cards.
_FATAL_XIDS = {46, 48, 62, 64, 74, 95, 110, 119, 120, 136, 140, 143, 155, 156, 158}
_FIRMWARE_XIDS = {119, 120}

# This field of NVML says what the driver wants done to recover a card.
_RECOVERY_FIELD = 230
_RECOVERY_ACTIONS = {1: "reset", 2: "reboot", 4: "reset", 6: "bus reset", 7: "reboot"}
_RECOVERY_WARNINGS = {3: "to drain peer-to-peer work", 5: "to recover IMEX"}


def check_flags(handle: Any) -> list[str]:
    """Raise a CardProblem if the card says that it needs mending. Otherwise return its warnings."""
    action = _recovery_action(handle)
    if action in _RECOVERY_ACTIONS:
        raise CardProblem("reset", f"the driver asks for a {_RECOVERY_ACTIONS[action]}")
    # A newer card replaces bad memory by remapping rows, and an older one by retiring pages.
    remaps_rows = optional(pynvml.nvmlDeviceGetRemappedRows, handle)
    if not remaps_rows and optional(pynvml.nvmlDeviceGetRetiredPagesPendingStatus, handle):
        raise CardProblem("reset", "it needs a reset to retire pages of its memory")
    if action in _RECOVERY_WARNINGS:
        return [f"the driver asks {_RECOVERY_WARNINGS[action]}"]
    return []


def has_failed_remap(handle: Any) -> bool:
    """The card says so for the rest of its life, so a person may overrule this."""
    if not (remapped_rows := optional(pynvml.nvmlDeviceGetRemappedRows, handle)):
        return False
    _correctable, _uncorrectable, _is_pending, has_failed = remapped_rows
    return bool(has_failed)


def _recovery_action(handle: Any) -> int | None:
    answers = optional(pynvml.nvmlDeviceGetFieldValues, handle, [_RECOVERY_FIELD])
    if answers and answers[0].nvmlReturn == pynvml.NVML_SUCCESS:
        return int(answers[0].value.uiVal)
    return None


def _address(handle: Any) -> int | None:
    """Return a key for a card. Two handles to it compare unequal, but point to the same place."""
    return ctypes.cast(handle, ctypes.c_void_p).value


class _Events:
    """What the driver has reported of one card since the card was last checked."""

    def __init__(self) -> None:
        self.xids: list[int] = []
        self.is_unavailable = False


class EventWatch:
    """Gathers the driver's events for each card from one scan to the next."""

    def __init__(self) -> None:
        self._event_set: Any = None
        self._by_address: dict[int | None, _Events] = {}

    def start(self) -> None:
        """Ask the driver for events. If it has none to give, no card will report any."""
        self._event_set = optional(pynvml.nvmlEventSetCreate)

    def collect(self) -> None:
        """Fetch the events that are waiting, and keep each for the next check of its card."""
        if not self._by_address:
            return
        for _ in range(_MOST_EVENTS_PER_SCAN):
            try:
                event = pynvml.nvmlEventSetWait(self._event_set, 0)
            except Exception:
                return  # There are no more events, or a card is lost and its reading will say so.
            events = self._by_address.get(_address(event.device))
            if events is None:
                continue
            if event.eventType == _XID_EVENT:
                events.xids.append(event.eventData)
            else:
                events.is_unavailable = True

    def check(self, handle: Any) -> list[str]:
        """Raise a CardProblem if a card's new events show a fault. Otherwise return its Xids.

        The first check of a card begins to watch it.
        """
        address = _address(handle)
        if address not in self._by_address and self._event_set:
            self._register(handle)
        events = self._by_address.get(address, _Events())
        self._by_address[address] = _Events()

        if _FELL_OFF_THE_BUS in events.xids:
            raise CardProblem("lost", f"it fell off the bus (Xid {_FELL_OFF_THE_BUS})", "reboot")
        if fatal := _FATAL_XIDS.intersection(events.xids):
            mend = "reset it with nvidia-smi --gpu-reset" if fatal <= _FIRMWARE_XIDS else None
            raise CardProblem("damaged", f"it reported Xid {min(fatal)}", mend)
        # This event follows both a loss and a firmware timeout, so the Xids above say more.
        if events.is_unavailable:
            raise CardProblem("lost", "the driver reports it unavailable")
        return [f"Xid {xid}" for xid in dict.fromkeys(events.xids)]

    def _register(self, handle: Any) -> None:
        # One unsupported bit would fail the whole registration.
        supported = optional(pynvml.nvmlDeviceGetSupportedEventTypes, handle) or 0
        wanted = supported & (_XID_EVENT | _UNAVAILABLE_EVENT)
        optional(pynvml.nvmlDeviceRegisterEvents, handle, wanted, self._event_set)
