"""Makes NVML calls that may fail, and says what each failure means."""

from collections.abc import Callable
from typing import Any

import pynvml

from tsq.core.gpu.cards import Symptom
from tsq.core.text import inert

_CARD_IS_LOST = {
    pynvml.NVML_ERROR_GPU_IS_LOST,
    pynvml.NVML_ERROR_UNKNOWN,
    pynvml.NVML_ERROR_NOT_FOUND,
    pynvml.NVML_ERROR_GPU_NOT_FOUND,
}
_CARD_IS_UNUSABLE = {
    pynvml.NVML_ERROR_RESET_REQUIRED,
    pynvml.NVML_ERROR_INSUFFICIENT_POWER,
    pynvml.NVML_ERROR_IRQ_ISSUE,
}
_UNMISTAKABLE_FAULTS = {pynvml.NVML_ERROR_GPU_IS_LOST, *_CARD_IS_UNUSABLE}
# The card does not give this value, or the driver is too old for the call.
_NOT_SUPPORTED = {
    pynvml.NVML_ERROR_NOT_SUPPORTED,
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND,
    pynvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH,
}


class CardProblem(Exception):
    """Ends the reading of one card. Without a symptom, the card is not at fault."""

    def __init__(self, symptom: Symptom | None, problem: str, mend: str | None = None) -> None:
        self.symptom = symptom
        self.problem = problem
        self.mend = mend


def error_code(error: Exception) -> int | None:
    """Return NVML's code for an error, or None if the error is not NVML's."""
    return getattr(error, "value", None)


def describe(error: Exception) -> str:
    """Put an error into words that are safe to print, with NVML's code if it has one."""
    code = error_code(error)
    return inert(f"{error} (NVML error {code})" if code else repr(error))


def symptom_of(error: Exception) -> Symptom | None:
    """Return the fault of a card that a failed call on it shows, if it shows one."""
    code = error_code(error)
    if code in _CARD_IS_LOST:
        return "lost"
    if code in _CARD_IS_UNUSABLE:
        return "reset"
    return None


def is_unmistakably_a_fault(error: Exception) -> bool:
    return error_code(error) in _UNMISTAKABLE_FAULTS


def first_supported(handle: Any, *calls: Callable[[Any], Any]) -> Any:
    """Return the answer of the first call that the card and its driver support, or else None."""
    for call in calls:
        try:
            return call(handle)
        except pynvml.NVMLError as error:
            if error_code(error) not in _NOT_SUPPORTED:
                raise
    return None


def optional(call: Callable[..., Any], *arguments: Any) -> Any:
    """Make a call whose answer tsq can do without, and return None if it fails.

    Only an error that is unmistakably a fault of the card is raised.
    """
    try:
        return call(*arguments)
    except Exception as error:
        if is_unmistakably_a_fault(error):
            raise
        return None
