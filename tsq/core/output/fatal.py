"""Whether a job that is still running has printed an error that it will not get over.

A traceback is fatal whatever follows it, since one dead worker can leave the others printing for
ever, unless its form shows that it was caught. A lone error line is fatal only if no work follows.
"""

import math
import re
from collections.abc import Sequence

from tsq.core.output.errors import Caught, ErrorReader, Finding
from tsq.core.output.lines import Splitter, plain
from tsq.core.output.rules import Kind

# How long a lone error line waits for a sign of work.
PATIENCE = 5.0
_FATAL_LINES = {Kind.GPU_OOM, Kind.OOM, Kind.NO_GPU, Kind.DEVICE, Kind.CUDA, Kind.PEER}
_LAUNCHER = re.compile(r"failed \(exitcode: |exits with return code")
# In lower case, every fatal form holds one of these. Most output is passed over without them, so
# none may be a word that a trainer prints at each step, as "memory" is.
_SIGNS = (
    *("traceback", "out of mem", "out of dev", "out of gpu", "outof", "out_of_", "to allocate"),
    *("alloc_fail", "allocation_fail", "allocating", "calloc", "memoryalloc", "memory on dev"),
    *("no available mem", "enough ", "larger than", "dst tensor", "executable batch", "exhausted"),
    *("cuda e", "cuda_e", "cuda un", "cuda dr", "cudaget", "cudnn_s", "hiperror", "cumemalloc"),
    *("no cuda", "no hip", "no rocm", "no nvidia", "gpu is", "gpu devices", "gpu backend"),
    *("no gpus", "is_available", "unavailable", "device handle", "uncorrectable", "device-side"),
    *("nccl e", "nccl op", "nccl comm", "ncclin", "ncclsys", "ncclun", "ncclrem", "watchdog"),
    *("distbackend", "diststore", "by peer", "to recv", "exitcode", "return code"),
)
# After a sign, so many lines are read in full, to see a traceback out.
_ATTENTION = 200


def signs_in(lines: Sequence[str]) -> list[str]:
    text = "\n".join(lines).lower()
    return [sign for sign in _SIGNS if sign in text]


def is_fatal_line(finding: Finding) -> bool:
    if finding.traceback or finding.line.is_remark or finding.is_survived:
        return False
    return finding.kind in _FATAL_LINES or bool(_LAUNCHER.search(finding.line.text))


class FatalWatch:
    def __init__(self) -> None:
        self._splitter, self._reader = Splitter(), ErrorReader()
        self._attention, self._passed_over = 0, ""
        self._found: Finding | None = None
        self.fatal_at = math.inf

    def read(self, data: bytes, now: float) -> None:
        lines = self._splitter.split(data)
        signs = signs_in(lines)
        for line in lines:
            if self._found and self._found.traceback:
                return
            if signs and any(map(line.lower().__contains__, signs)):
                self._read_line(self._passed_over, now)  # It may say that this one was caught.
                self._attention, self._passed_over = _ATTENTION, ""
            elif self._attention:
                self._attention -= 1
            elif not (signs or self._found):
                self._passed_over = next(filter(None, reversed(lines)), "")
                return
            elif not self._found:
                self._passed_over = line or self._passed_over
                continue
            self._read_line(line, now)

    def _read_line(self, line: str, now: float) -> None:
        reader, lone = self._reader, self._found
        finding = reader.read(plain(line))
        if reader.uncaught:
            self.fatal_at = min(self.fatal_at, now)
            if finding and finding.traceback and finding.traceback.caught is Caught.NO:
                self._found = finding
            return
        if lone and reader.work + reader.others > lone.work + lone.others:
            self._found, self.fatal_at = None, math.inf
        if finding and not self._found and is_fatal_line(finding):
            self._found, self.fatal_at = finding, now + PATIENCE

    @property
    def error(self) -> str | None:
        """What is fatal, or will be at `fatal_at`."""
        return (
            self._found.words if self._found else "a traceback" if self._reader.uncaught else None
        )
