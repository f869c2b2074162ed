"""Decides whether a job that is still running has printed an error that it will not get over.

A traceback is fatal whatever follows it, since one dead worker can leave the others printing for
ever, unless its form shows that it was caught. A lone error line is fatal only if no work follows.
"""

import math
import re
from collections.abc import Sequence

from tsq.core.output.errors import ErrorReader, Finding
from tsq.core.output.lines import Splitter, plain
from tsq.core.output.rules import Kind

# A lone error line becomes fatal if the job has not gone on within so many seconds.
PATIENCE = 5.0
_FATAL_KINDS = {Kind.GPU_OOM, Kind.OOM, Kind.NO_GPU, Kind.DEVICE, Kind.CUDA, Kind.PEER}
# From torchrun or DeepSpeed: `failed (exitcode: 1) local_rank: 3`
_RANK_FAILED = re.compile(r"failed \(exitcode: |exits with return code")

# In lower case, every fatal line holds one of these signs. Output without them is passed over,
# which is far quicker than trying the rules. So no sign may be a word that a trainer prints at
# each step, as "memory" is.
_SIGNS = (
    "traceback",
    # Memory ran out.
    "out of mem", "out of dev", "out of gpu", "outof", "out_of_", "to allocate",
    "alloc_fail", "allocation_fail", "allocating", "calloc", "memoryalloc", "memory on dev",
    "no available mem", "enough ", "larger than", "dst tensor", "executable batch", "exhausted",
    # CUDA failed, or the card is missing or broken.
    "cuda e", "cuda_e", "cuda un", "cuda dr", "cudaget", "cudnn_s", "hiperror", "cumemalloc",
    "no cuda", "no hip", "no rocm", "no nvidia", "gpu is", "gpu devices", "gpu backend",
    "no gpus", "is_available", "unavailable", "device handle", "uncorrectable", "device-side",
    # Another rank failed.
    "nccl e", "nccl op", "nccl comm", "ncclin", "ncclsys", "ncclun", "ncclrem", "watchdog",
    "distbackend", "diststore", "by peer", "to recv", "exitcode", "return code",
)  # fmt: skip
# So many lines after a sign are read in full, to follow a traceback to its end.
_LINES_AFTER_A_SIGN = 200


def signs_in(lines: Sequence[str]) -> list[str]:
    """Return the signs of a fatal error that these lines hold. Without any, no line is fatal."""
    text = "\n".join(lines).lower()
    return [sign for sign in _SIGNS if sign in text]


def _has_a_sign(line: str, signs: Sequence[str]) -> bool:
    lowered = line.lower()
    for sign in signs:  # noqa: SIM110 (this runs for every line, and any() is slower)
        if sign in lowered:
            return True
    return False


def is_fatal_line(finding: Finding) -> bool:
    """Tell whether this is a lone error line that is fatal unless the job goes on after it."""
    if finding.traceback or finding.line.is_remark or finding.is_survived:
        return False
    return finding.kind in _FATAL_KINDS or bool(_RANK_FAILED.search(finding.line.text))


class FatalWatch:
    """Watches a running job's output for `--fail-fast`.

    `fatal_at` is the time from which the job counts as failed. It is infinite while all is well,
    and becomes so again if the job goes on after a lone error line.
    """

    def __init__(self) -> None:
        self._splitter = Splitter()
        self._reader = ErrorReader()
        self._lines_to_read_in_full = 0
        self._last_passed_over = ""
        self._fatal: Finding | None = None
        self.fatal_at = math.inf

    def read(self, data: bytes, now: float) -> None:
        """Take the next piece of output, which may begin and end within a line."""
        lines = self._splitter.split(data)
        signs = signs_in(lines)
        for line in lines:
            if self._fatal and self._fatal.traceback:
                return  # Nothing that follows can change the verdict.
            if signs and _has_a_sign(line, signs):
                # The line before a traceback may say that it was caught.
                self._read_line(self._last_passed_over, now)
                self._last_passed_over = ""
                self._read_line(line, now)
                self._lines_to_read_in_full = _LINES_AFTER_A_SIGN
            elif self._lines_to_read_in_full:
                self._lines_to_read_in_full -= 1
                self._read_line(line, now)
            elif self._fatal:
                self._read_line(line, now)  # It may show that the job went on.
            elif signs:
                self._last_passed_over = line or self._last_passed_over
            else:  # No later line of this piece has a sign either, so pass over them all.
                not_blank = (each for each in reversed(lines) if each)
                self._last_passed_over = next(not_blank, self._last_passed_over)
                return

    def _read_line(self, line: str, now: float) -> None:
        finding = self._reader.read(plain(line))
        if self._reader.uncaught_tracebacks:
            self.fatal_at = min(self.fatal_at, now)
            if finding and finding.ends_uncaught_traceback:
                self._fatal = finding
            return
        if self._fatal and self._went_on_after(self._fatal):
            self._fatal = None
            self.fatal_at = math.inf
        if finding and not self._fatal and is_fatal_line(finding):
            self._fatal = finding
            self.fatal_at = now + PATIENCE

    def _went_on_after(self, error: Finding) -> bool:
        reader = self._reader
        return reader.work_lines > error.work_lines or reader.other_lines > error.other_lines

    @property
    def error(self) -> str | None:
        """The error that is fatal, or that will be at `fatal_at`, in words for the user."""
        if self._fatal:
            return self._fatal.words
        if self._reader.uncaught_tracebacks:
            return "a traceback"  # Its exception has not come yet.
        return None
