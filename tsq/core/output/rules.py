"""The error messages that frameworks print, as a table of patterns and their kinds.

`tests/core/logs.py` has a log for each row, and a test fails if a row has none. Put a bound on
every quantifier that can follow another, as in `.{0,40}`, so that no line takes long to match.
"""

import re
from enum import Enum, auto
from typing import NamedTuple


class Kind(Enum):
    """What sort of error a line reports."""

    HARMLESS = auto()  # It reads like an error, but the program goes on.

    # These are causes, which outrank the errors that follow from them.
    HOST_OOM = auto()
    GPU_OOM = auto()
    OOM = auto()  # It does not say which memory ran out. That is the card's, if the job has one.
    NO_ROOM = auto()  # A disk or the shared memory is full.
    NO_GPU = auto()
    DEVICE = auto()  # The card or its driver is at fault.

    # Each of these may be the cause, or its effect.
    DEATH = auto()  # A process was killed by a signal.
    PEER = auto()  # One rank lost touch with another.
    CUDA = auto()  # Any other error of CUDA or cuDNN.
    EXCEPTION = auto()
    ERROR_LINE = auto()  # A message that is no exception, such as a shell's or a compiler's.

    # These only point to an earlier error.
    VAGUE = auto()  # It says that something went wrong, but not what.
    WRAPPER = auto()  # A launcher says that its child failed.


SHORTAGES = {Kind.HOST_OOM, Kind.GPU_OOM, Kind.OOM, Kind.NO_ROOM}
CAUSES = {*SHORTAGES, Kind.NO_GPU, Kind.DEVICE}

# A signal as a shell or Python's fault handler describes it, and the signal's name.
SIGNAL_DESCRIPTIONS = {
    "Killed": "SIGKILL",
    "Segmentation fault": "SIGSEGV",
    "Bus error": "SIGBUS",
    "Aborted": "SIGABRT",
    "Illegal instruction": "SIGILL",
}
_DESCRIBED_SIGNAL = "|".join(SIGNAL_DESCRIPTIONS)

# The first row that matches a line decides its kind, so a narrow row stands above a wide one.
# A row that is more than plain words has an example of what it matches above it.
ROWS = [
    # TensorFlow prints these as errors, and goes on.
    (Kind.HARMLESS, r"[Ff]ailed call to cuInit|Unable to register cu\w+ factory"),
    # `failed to allocate 1.5G (1610612736 bytes) from device`
    (Kind.HARMLESS, r"failed to allocate [\d.]+\w+ \(\d+ bytes\) from device"),
    (Kind.HARMLESS, r"The caller indicates that this is not a failure"),
    # A launcher stops the other ranks.
    (Kind.HARMLESS, r"Sending process \d+ closing signal|Killing subprocess \d+"),

    (Kind.NO_ROOM, r"No space left on device|Disk quota exceeded|[Nn]ot enough (?:free )?disk"),
    (Kind.NO_ROOM, r"(?:insufficient|out of) shared memory|unable to \w+ shared memory"),
    (Kind.NO_ROOM, r"Error while (?:creating|attaching to) shared memory segment"),

    # The next row would take this for the host's memory: `MemoryError: cuMemAlloc failed`
    (Kind.GPU_OOM, r"MemoryError: .{0,40}(?:cuMemAlloc|out_of_memory: (?:CUDA|RMM))"),

    # `numpy._core._exceptions._ArrayMemoryError: Unable to allocate 74.5 GiB`
    (Kind.HOST_OOM, r"DefaultCPUAllocator|(?<![A-Za-z])(?:Array)?MemoryError\b|\[Errno 12\]"),
    # `OOM when allocating tensor with shape[8] by allocator cpu`
    (Kind.HOST_OOM, r"OOM when allocating.{0,300}(?:device:CPU|allocator \w{0,9}(?:cpu|host))"),
    # `cudaHostAlloc failed`, or `failed to allocate CUDA_Host buffer of size 4096`
    (Kind.HOST_OOM, r"cudaHostAlloc|cudaMallocHost"
                    r"|(?:pinned|CUDA_Host|CPU) (?:memory|buffer)\b"
                    r"(?: of size|.{0,40}out of memory)"),
    # `RESOURCE_EXHAUSTED: Out of host memory`
    (Kind.HOST_OOM, r"[Oo]ut of (?:host memory|memory.{0,20} on (?:the )?host)|Java heap space"),
    # Slurm and Ray: `slurmstepd: error: Detected 2 oom-kill event(s)`
    (Kind.HOST_OOM, r"oom[-_]kill event|task \d+: Out Of Memory|node running low on memory"),

    # `CUDA out of memory`, or `cudaMalloc failed: out of memory`
    (Kind.GPU_OOM, r"(?i:\b(?:cuda|hip|rocm|gpu|xpu)\w{0,40}\b.{0,60}\bout of memory)"),
    # `Out of memory error on GPU 0`
    (Kind.GPU_OOM, r"(?i:out of (?:device|gpu) memory|out of memory.{0,30} on (?:gpu|device))"),
    # `CUDA_ERROR_OUT_OF_MEMORY`, or `cudaErrorMemoryAllocation`
    (Kind.GPU_OOM, r"(?i:(?:cuda|hip)_?error_?(?:out_?of_?memory|memoryallocation))"),
    # `CUBLAS_STATUS_ALLOC_FAILED`
    (Kind.GPU_OOM, r"(?:CU|HIP)[A-Z]{2,8}_(?:STATUS_)?\w{0,24}ALLOC(?:ATION)?_FAILED"),
    # TensorFlow: `OOM when allocating tensor with shape[8] on /device:GPU:0`
    (Kind.GPU_OOM, r"OOM when allocating.{0,300}GPU|Dst tensor is not initialized"),
    # `cupy.cuda.memory.OutOfMemoryError`, or `torch.OutOfMemoryError`
    (Kind.GPU_OOM, r"cupy\.\S{0,40}OutOfMemoryError|(?:cuda\.|torch\.)OutOfMemoryError"),
    # vLLM and SGLang, when the model leaves too little for the cache.
    (Kind.GPU_OOM, r"Free memory on device|No available memory for the cache blocks"),
    (Kind.GPU_OOM, r"larger than the (?:available KV cache|maximum number of tokens that can be)"),
    (Kind.GPU_OOM, r"Not enough memory\. Please try to increase --mem-fraction-static"),
    # llama.cpp: `failed to allocate CUDA0 buffer`
    (Kind.GPU_OOM, r"(?:unable|failed) to allocate (?:CUDA|ROCm|Vulkan|SYCL)\d+ buffer"),
    (Kind.GPU_OOM, r"OutOfDeviceMemory|Memory not available to allocate buffer|enough GPU RAM"),
    (Kind.GPU_OOM, r"Failed to CUDA (?:host )?calloc|No executable batch size found"),
    # bitsandbytes: `Error out of memory at line 380 in file /src/csrc/ops.cu`
    (Kind.GPU_OOM, r"out of memory at .{0,200}\.cu\b|to allocate .{0,40} on device '?cuda"),
    (Kind.GPU_OOM, r"HSA_STATUS_ERROR_OUT_OF_RESOURCES"),

    # These are the host's memory only if no row above has found a word for the card's.
    (Kind.HOST_OOM, r"std::bad_alloc|Cannot allocate memory|cannot allocate vector of size"),

    # JAX: `RESOURCE_EXHAUSTED: Failed to allocate 4GiB`
    (Kind.OOM, r"(?i:resource[_ ]exhausted: .{0,80}(?:out of memory|allocat))|OOM when allocating"),
    # TensorFlow: `ResourceExhaustedError: {{function_node a}} failed to allocate memory`
    (Kind.OOM, r"ResourceExhaustedError: .{0,200}allocate memory|^OutOfMemoryError: "),
    (Kind.OOM, r"Failed to allocate memory for requested buffer"),
    # The message of a TensorFlow graph: `Out of memory while trying to allocate 9 bytes.`
    (Kind.OOM, r"(?:^|\}\} )(?:failed to allocate memory(?: \[Op|$)|Out of memory while trying)"),

    (Kind.NO_GPU, r"No (?:CUDA|HIP) GPUs are available|no (?:CUDA|ROCm)-capable device"),
    (Kind.NO_GPU, r"CUDA_ERROR_NO_DEVICE|Found no NVIDIA driver|No visible GPU devices"),
    (Kind.NO_GPU, r"torch\.cuda\.is_available\(\) is False|No supported gpu backend found"),
    (Kind.NO_GPU, r"only supported with GPUs, no GPUs found|GPU because no GPU is"),

    (Kind.DEVICE, r"CUDA unknown error|CUDA driver initialization failed|GPU is lost"),
    (Kind.DEVICE, r"CUDA error: (?:unknown error|unspecified launch failure|initialization error)"),
    (Kind.DEVICE, r"busy or unavailable|Unable to determine the device handle|uncorrectable ECC"),
    (Kind.DEVICE, r"error from cudaGetDeviceCount|CUDA_ERROR_(?:UNKNOWN|ECC_UNC|NOT_INITIALIZED)"),

    # Each of these rows has a group named "signal".
    # torchrun and DeepSpeed: `failed (exitcode: -9) local_rank: 3`
    (Kind.DEATH, r"(?:\(exitcode: |return code = |terminated with code |exit code )"
                 r"-(?P<signal>\d{1,2})\b"),
    # `process 1 terminated with signal SIGSEGV`, or `died with <Signals.SIGKILL: 9>`
    (Kind.DEATH, r"(?:terminated with signal |died with <Signals\.)(?P<signal>SIG[A-Z]+)"),
    # mpirun: `rank 0 on node a exited on signal 9 (Killed).`
    (Kind.DEATH, r"exited on signal (?P<signal>\d{1,2})\b"),
    # `run.sh: line 2:  71 Segmentation fault      (core dumped) ./a`, or just `Killed`
    (Kind.DEATH, r"(?:line \d+: +\d+|is killed by signal:|task \d+:|Fatal Python error:|^) ?"
                 rf"(?P<signal>{_DESCRIBED_SIGNAL})"
                 r"(?:$|\.|  | \(core)"),

    # `CUDA error: an illegal memory access was encountered`
    (Kind.CUDA, r"CUDA error: (?!Failed)|device-side assert triggered"),
    # `CUDNN_STATUS_EXECUTION_FAILED`
    (Kind.CUDA, r"CUDNN_STATUS_\w{0,40}(?:FAILED|ERROR)"),

    (Kind.PEER, r"Watchdog caught collective operation timeout|Some NCCL operations have failed"),
    # `ncclSystemError: System call failed`
    (Kind.PEER, r"NCCL (?:error|communicator was aborted)|nccl[A-Z]\w{1,30}Error"),
    (Kind.PEER, r"Dist(?:Backend|Store)Error"),
    # `[gloo/transport/tcp/pair.cc:5] Connection closed by peer`
    (Kind.PEER, r"gloo.{0,200}Connection (?:closed|reset) by peer|Failed to recv, got 0 bytes"),

    (Kind.VAGUE, r"See (?:root cause above|stack trace (?:above|for))|look up to see its trace"),
    # `ConnectionResetError: [Errno 104] Connection reset by peer`
    (Kind.VAGUE, r"^[\w.]{1,60}: .{0,20}Connection (?:closed|reset) by peer|DistNetworkError"),
    # `Caught OSError in DataLoader worker process 1.`
    (Kind.VAGUE, r"exited unexpectedly|terminated abruptly|Caught \w+ in \w+ (?:worker|\d)"),
    (Kind.VAGUE, r"Graph execution error|root error\(s\) found|ExceptionGroup: |RayTaskError"),
    (Kind.VAGUE, r"inline_container\.cc|PytorchStreamWriter failed|^(?:EOF|BrokenPipe)Error"),

    (Kind.WRAPPER, r"ChildFailedError|CalledProcessError|Process(?:Raised|Exited)Exception"),
    # torchrun and DeepSpeed: `failed (exitcode: 1) local_rank: 3`
    (Kind.WRAPPER, r"failed \(exitcode: \d+\) local_rank|exits with return code = \d+"),
    # `make: *** [Makefile:2: all] Error 1`
    (Kind.WRAPPER, r"^make(?:\[\d+\])?: \*\*\* \[|`conda run .{0,500}` failed"),
    (Kind.WRAPPER, r"Exited with exit code"),
    (Kind.WRAPPER, r"^Error executing job with overrides|^terminate called"),

    # `ValueError: bad shape`, or Java's `Exception in thread "main" java.io.IOException: full`
    (Kind.EXCEPTION, r'^(?:Exception in thread "\w+" )?'
                     r"(?:\w+\.){0,12}"
                     r"(?:[A-Z]\w{0,60}(?:Error|Exception)|Exception|KeyboardInterrupt)"
                     r"(?::|$)"),

    # The word as a label: `a.c:1:2: error: expected ';'`, or `train - ERROR - no data`
    (Kind.ERROR_LINE, r"(?i:(?:^|[:\]|-] ?|^\[)"
                      r"(?:fatal )?(?:error|fatal|critical|panic) ?"
                      r"(?:[:|\]]|- )"
                      r"(?! *[-+]?\d*\.\d))"  # With a fraction after it, the word names a metric.
                      # `Error in library(x)`, or `ffmpeg: error while loading shared libraries`
                      r"|^Error (?:in|while) |: error [a-z]"),
    # `Flags parsing error: Unknown command line flag 'lr'`
    (Kind.ERROR_LINE, r"[a-z] error: +[^\d\s.+-]|^(?:ERROR|FATAL) [A-Za-z]|^Check failed: "),
    # Hydra: `In 'config': Could not find 'model/tiny'`
    (Kind.ERROR_LINE, r"^(?:In '.{1,80}': )?Could not (?:override|append to|find '|load ')"),
    # `sh: 1: pythn: not found`
    (Kind.ERROR_LINE, r"(?:command )?not found$|: command not found: "),
    # `python3: No module named trian`. uv begins an error with a cross, and pytest with "FAILED".
    (Kind.ERROR_LINE, r"can't open file|: No module named |: cannot execute|^  \xd7 |^FAILED \S"),
    # `Dataset not found at /data`
    (Kind.ERROR_LINE, r" not found (?:at |in |\(req)|does not exist\b|^[A-Z]\w{1,60}NotFound: "),
    (Kind.ERROR_LINE, r": (?:No such file or directory|Permission denied|unbound variable)$"),
    # C++, Rust, C and shells: `thread 'main' panicked at src/main.rs:2:5:`
    (Kind.ERROR_LINE, r"^ *what\(\): |' panicked at |Assertion .{0,300} failed|: syntax error"),
]  # fmt: skip

_COMPILED_ROWS = [(kind, re.compile(source)) for kind, source in ROWS]


class Classified(NamedTuple):
    """The kind of error that a line reports, and the part of the line that shows it."""

    kind: Kind
    match: re.Match[str]


def classify(text: str) -> Classified | None:
    """Apply the first row that matches this line. Return None if the line reports no error."""
    for kind, pattern in _COMPILED_ROWS:
        if match := pattern.search(text):
            return Classified(kind, match)
    return None
