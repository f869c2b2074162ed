"""Judges the answer of the canary, a process that tries a little real CUDA work on one card."""

from typing import Literal, NamedTuple

# "card" and "host" say where the fault lies. "none" is no verdict: the card was busy, or there is
# no CUDA library to try it with.
Verdict = Literal["passed", "card", "host", "none"]
# How the canary's process ended.
Ending = Literal["exited", "crashed", "timed out"]
# A canary's lease has this in place of a job's id. No job has it.
LEASE_ID = (1 << 30) - 1

_RESET = "reset it with nvidia-smi --gpu-reset, or reboot"
_RELOAD = (
    "end all CUDA programs and run sudo rmmod nvidia_uvm && sudo modprobe nvidia_uvm, or reboot"
)


class _CudaError(NamedTuple):
    """What one of CUDA's error codes means."""

    name: str
    verdict: Verdict
    mend: str | None


_DEVICE_UNAVAILABLE = 46
_UNKNOWN = 999
_MPS_CODES = range(805, 808)
_MPS_ERROR = _CudaError("of MPS", "host", "check or restart nvidia-cuda-mps-control")
_UNLISTED_ERROR = _CudaError("", "card", _RESET)
_ERRORS_BY_CODE = {
    2: _CudaError("OUT_OF_MEMORY", "none", None),
    3: _CudaError("NOT_INITIALIZED", "host", _RELOAD),
    34: _CudaError("STUB_LIBRARY", "none", None),
    _DEVICE_UNAVAILABLE: _CudaError("DEVICE_UNAVAILABLE", "card", _RESET),
    100: _CudaError("NO_DEVICE", "card", f"check that you may open /dev/nvidia*; else {_RESET}"),
    101: _CudaError("INVALID_DEVICE", "card", _RESET),
    102: _CudaError(
        "DEVICE_NOT_LICENSED", "card", "get this virtual GPU a licence; see nvidia-smi -q"
    ),
    214: _CudaError("ECC_UNCORRECTABLE", "card", _RESET),
    220: _CudaError("NVLINK_UNCORRECTABLE", "card", _RESET),
    226: _CudaError("CONTAINED", "card", _RESET),
    304: _CudaError(
        "OPERATING_SYSTEM", "host", f"check that you may open /dev/nvidia-uvm; else {_RELOAD}"
    ),
    700: _CudaError("ILLEGAL_ADDRESS", "card", _RESET),
    702: _CudaError("LAUNCH_TIMEOUT", "card", _RESET),
    719: _CudaError("LAUNCH_FAILED", "card", _RESET),
    802: _CudaError("SYSTEM_NOT_READY", "host", "run sudo systemctl start nvidia-fabricmanager"),
    803: _CudaError("SYSTEM_DRIVER_MISMATCH", "host", "the driver was upgraded, so reboot"),
    804: _CudaError(
        "COMPAT_NOT_SUPPORTED_ON_DEVICE", "host", "take cuda-compat off the library path"
    ),
    **dict.fromkeys(_MPS_CODES, _MPS_ERROR),
    808: _CudaError("MPS_MAX_CLIENTS_REACHED", "none", None),
    809: _CudaError("MPS_MAX_CONNECTIONS_REACHED", "none", None),
    _UNKNOWN: _CudaError("UNKNOWN", "card", f"after a suspend, {_RELOAD}"),
}


class Answer(NamedTuple):
    """The canary's last message. It names each call before it makes it, in case that call hangs."""

    call: str = ""
    code: int | None = None  # The error that the call returned, or None if it has returned none.
    problem: str | None = None  # What is wrong, though no call returned an error.
    is_missing: bool = False  # The library, one of its functions or the card could not be found.
    is_done: bool = False  # Everything worked.
    version: int | None = None  # Of the driver's CUDA.


class Finding(NamedTuple):
    """The verdict on a card, with the reason and the advice that a user is shown."""

    verdict: Verdict
    reason: str
    mend: str | None = None

    @property
    def is_failure(self) -> bool:
        return self.verdict in ("card", "host")


def judge(answer: Answer, ending: Ending, is_in_use: bool) -> Finding:
    """Say what a canary's last message and its ending show about the card.

    A card that `is_in_use` may turn the canary away without being at fault.
    """
    if answer.is_done:
        return Finding("passed", "CUDA works")
    # It never began, or it exited in the midst of a call, as when someone kills it.
    gave_no_result = answer.code is None and not answer.problem
    broke_off = not answer.call or (gave_no_result and ending == "exited")
    if answer.is_missing or broke_off:
        return Finding("none", f"CUDA cannot be tried: {answer.problem or 'its test broke off'}")
    if answer.problem:
        return Finding("card", f"CUDA fails: {answer.problem}", _RESET)
    if answer.code is None:
        how = "crashes" if ending == "crashed" else "hangs"
        return Finding("card", f"CUDA {how} in {answer.call}", _RESET)
    return _judge_error(answer.call, answer.code, is_in_use)


def _judge_error(call: str, code: int, is_in_use: bool) -> Finding:
    error = _ERRORS_BY_CODE.get(code, _UNLISTED_ERROR)
    details = f"{call} gives error {code} {error.name}".rstrip()
    if error.verdict == "none" or (code == _DEVICE_UNAVAILABLE and is_in_use):
        return Finding("none", f"CUDA cannot be tried: {details}")
    # cuInit starts the driver as a whole, so this error there is not about one card.
    verdict = "host" if call == "cuInit" and code == _UNKNOWN else error.verdict
    return Finding(verdict, f"CUDA fails: {details}", error.mend)
