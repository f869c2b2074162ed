"""What it means when a short piece of real CUDA work on a card fails."""

from typing import Literal, NamedTuple

# "none" is no verdict: the card was busy, or there is no CUDA library to try it with.
Verdict = Literal["passed", "card", "host", "none"]
# The id in the lease that a canary holds, which no job has.
LEASE_ID = (1 << 30) - 1

_RESET = "reset it with nvidia-smi --gpu-reset, or reboot"
_RELOAD = (
    "end all CUDA programs and run sudo rmmod nvidia_uvm && sudo modprobe nvidia_uvm, or reboot"
)
_UNAVAILABLE = 46
_MPS = "check or restart nvidia-cuda-mps-control"
_CODES: dict[int, tuple[str, Verdict, str | None]] = {
    2: ("OUT_OF_MEMORY", "none", None),
    3: ("NOT_INITIALIZED", "host", _RELOAD),
    34: ("STUB_LIBRARY", "none", None),
    _UNAVAILABLE: ("DEVICE_UNAVAILABLE", "card", _RESET),
    100: ("NO_DEVICE", "card", "check that you may open /dev/nvidia*; else " + _RESET),
    101: ("INVALID_DEVICE", "card", _RESET),
    214: ("ECC_UNCORRECTABLE", "card", _RESET),
    220: ("NVLINK_UNCORRECTABLE", "card", _RESET),
    226: ("CONTAINED", "card", _RESET),
    304: ("OPERATING_SYSTEM", "host", "check that you may open /dev/nvidia-uvm; else " + _RELOAD),
    700: ("ILLEGAL_ADDRESS", "card", _RESET),
    702: ("LAUNCH_TIMEOUT", "card", _RESET),
    719: ("LAUNCH_FAILED", "card", _RESET),
    802: ("SYSTEM_NOT_READY", "host", "run sudo systemctl start nvidia-fabricmanager"),
    803: ("SYSTEM_DRIVER_MISMATCH", "host", "the driver was upgraded, so reboot"),
    804: ("COMPAT_NOT_SUPPORTED_ON_DEVICE", "host", "take cuda-compat off the library path"),
    **dict.fromkeys(range(805, 810), ("of MPS", "host", _MPS)),
    999: ("UNKNOWN", "card", f"after a suspend, {_RELOAD}"),
}


class Answer(NamedTuple):
    """The canary's last word. It names each call before it makes it, in case that hangs."""

    call: str = ""
    code: int | None = None  # None while the call has not returned.
    problem: str | None = None  # What is wrong, though every call succeeded.
    is_missing: bool = False  # The library, or a function of it.
    is_done: bool = False
    version: int | None = None


class Finding(NamedTuple):
    verdict: Verdict
    reason: str
    mend: str | None = None

    @property
    def is_failure(self) -> bool:
        return self.verdict in ("card", "host")


Ending = Literal["exited", "crashed", "timed out"]


def judge(answer: Answer, ending: Ending, is_in_use: bool) -> Finding:
    """A card that `is_in_use` may turn a newcomer away, and be none the worse."""
    if answer.is_done:
        return Finding("passed", "CUDA works")
    is_unfinished = answer.code is None and not answer.problem
    if answer.is_missing or not answer.call or (is_unfinished and ending == "exited"):
        return Finding("none", f"CUDA cannot be tried: {answer.problem or 'its test broke off'}")
    if answer.problem:
        return Finding("card", f"CUDA fails: {answer.problem}", _RESET)
    if answer.code is None:
        how = "crashes" if ending == "crashed" else "hangs"
        return Finding("card", f"CUDA {how} in {answer.call}", _RESET)
    name, verdict, mend = _CODES.get(answer.code, ("", "card", _RESET))
    if answer.code == _UNAVAILABLE and is_in_use:
        verdict, mend = "none", None
    elif (answer.call, answer.code) == ("cuInit", 999):
        verdict = "host"
    said = f"{answer.call} gives error {answer.code} {name}".rstrip()
    how = "cannot be tried" if verdict == "none" else "fails"
    return Finding(verdict, f"CUDA {how}: {said}", mend)
