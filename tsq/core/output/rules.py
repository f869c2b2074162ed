"""What frameworks print when they fail, as rows of data.

`tests/core/logs.py` has a log for each row, and a test fails if a row has none. Keep every
quantifier that can follow another bounded.
"""

import re
from enum import Enum, auto


class Kind(Enum):
    HARMLESS = auto()  # It reads like an error, and the program goes on.
    # Causes, which outrank the errors that follow from them.
    HOST_OOM = auto()
    GPU_OOM = auto()
    OOM = auto()  # Of the GPU, if the job has one.
    NO_ROOM = auto()  # On a disk, or in shared memory.
    NO_GPU = auto()
    DEVICE = auto()
    # What may be the cause or its effect.
    DEATH = auto()  # A process got a signal.
    PEER = auto()
    CUDA = auto()
    EXCEPTION = auto()
    ERROR_LINE = auto()
    # What only points to an earlier error.
    VAGUE = auto()
    WRAPPER = auto()


SHORTAGES = {Kind.HOST_OOM, Kind.GPU_OOM, Kind.OOM, Kind.NO_ROOM}
CAUSES = {*SHORTAGES, Kind.NO_GPU, Kind.DEVICE}

# The first row that matches a line decides. A DEATH row's group names the signal.
ROWS = [
    (Kind.HARMLESS, r"[Ff]ailed call to cuInit|Unable to register cu\w+ factory"),
    (Kind.HARMLESS, r"failed to allocate [\d.]+\w+ \(\d+ bytes\) from device"),
    (Kind.HARMLESS, r"The caller indicates that this is not a failure"),
    (Kind.HARMLESS, r"Sending process \d+ closing signal|Killing subprocess \d+"),
    (Kind.NO_ROOM, r"No space left on device|Disk quota exceeded|[Nn]ot enough (?:free )?disk"),
    (Kind.NO_ROOM, r"(?:insufficient|out of) shared memory|unable to \w+ shared memory"),
    (Kind.NO_ROOM, r"Error while (?:creating|attaching to) shared memory segment"),
    (Kind.GPU_OOM, r"MemoryError: .{0,40}(?:cuMemAlloc|out_of_memory: (?:CUDA|RMM))"),
    (Kind.HOST_OOM, r"DefaultCPUAllocator|(?<![A-Za-z])(?:Array)?MemoryError\b|\[Errno 12\]"),
    (Kind.HOST_OOM, r"OOM when allocating.{0,300}(?:device:CPU|allocator \w{0,9}(?:cpu|host))"),
    (Kind.HOST_OOM, r"cudaHostAlloc|cudaMallocHost|(?:pinned|CUDA_Host|CPU) (?:memory|buffer)\b"
                    r"(?: of size|.{0,40}out of memory)"),
    (Kind.HOST_OOM, r"[Oo]ut of (?:host memory|memory.{0,20} on (?:the )?host)|Java heap space"),
    (Kind.HOST_OOM, r"oom[-_]kill event|task \d+: Out Of Memory|node running low on memory"),
    (Kind.GPU_OOM, r"(?i:\b(?:cuda|hip|rocm|gpu|xpu)\w{0,40}\b.{0,60}\bout of memory)"),
    (Kind.GPU_OOM, r"(?i:out of (?:device|gpu) memory|out of memory.{0,30} on (?:gpu|device))"),
    (Kind.GPU_OOM, r"(?i:(?:cuda|hip)_?error_?(?:out_?of_?memory|memoryallocation))"),
    (Kind.GPU_OOM, r"(?:CU|HIP)[A-Z]{2,8}_(?:STATUS_)?\w{0,24}ALLOC(?:ATION)?_FAILED"),
    (Kind.GPU_OOM, r"OOM when allocating.{0,300}GPU|Dst tensor is not initialized"),
    (Kind.GPU_OOM, r"cupy\.\S{0,40}OutOfMemoryError|(?:cuda\.|torch\.)OutOfMemoryError"),
    (Kind.GPU_OOM, r"Free memory on device|No available memory for the cache blocks"),
    (Kind.GPU_OOM, r"larger than the (?:available KV cache|maximum number of tokens that can be)"),
    (Kind.GPU_OOM, r"Not enough memory\. Please try to increase --mem-fraction-static"),
    (Kind.GPU_OOM, r"(?:unable|failed) to allocate (?:CUDA|ROCm|Vulkan|SYCL)\d+ buffer"),
    (Kind.GPU_OOM, r"OutOfDeviceMemory|Memory not available to allocate buffer|enough GPU RAM"),
    (Kind.GPU_OOM, r"Failed to CUDA (?:host )?calloc|No executable batch size found"),
    (Kind.GPU_OOM, r"out of memory at .{0,200}\.cu\b|to allocate .{0,40} on device '?cuda"),
    (Kind.GPU_OOM, r"HSA_STATUS_ERROR_OUT_OF_RESOURCES"),
    (Kind.HOST_OOM, r"std::bad_alloc|Cannot allocate memory|cannot allocate vector of size"),
    (Kind.OOM, r"(?i:resource[_ ]exhausted: .{0,80}(?:out of memory|allocat))|OOM when allocating"),
    (Kind.OOM, r"ResourceExhaustedError: .{0,200}allocate memory|^OutOfMemoryError: "),
    (Kind.OOM, r"Failed to allocate memory for requested buffer"),
    (Kind.OOM, r"(?:^|\}\} )(?:failed to allocate memory(?: \[Op|$)|Out of memory while trying)"),
    (Kind.NO_GPU, r"No (?:CUDA|HIP) GPUs are available|no (?:CUDA|ROCm)-capable device"),
    (Kind.NO_GPU, r"CUDA_ERROR_NO_DEVICE|Found no NVIDIA driver|No visible GPU devices"),
    (Kind.NO_GPU, r"torch\.cuda\.is_available\(\) is False|No supported gpu backend found"),
    (Kind.NO_GPU, r"only supported with GPUs, no GPUs found|GPU because no GPU is"),
    (Kind.DEVICE, r"CUDA unknown error|CUDA driver initialization failed|GPU is lost"),
    (Kind.DEVICE, r"CUDA error: (?:unknown error|unspecified launch failure|initialization error)"),
    (Kind.DEVICE, r"busy or unavailable|Unable to determine the device handle|uncorrectable ECC"),
    (Kind.DEVICE, r"error from cudaGetDeviceCount|CUDA_ERROR_(?:UNKNOWN|ECC_UNC|NOT_INITIALIZED)"),
    (Kind.DEATH, r"(?:\(exitcode: |return code = |terminated with code |exit code )-(\d{1,2})\b"),
    (Kind.DEATH, r"(?:terminated with signal |died with <Signals\.)(SIG[A-Z]+)"),
    (Kind.DEATH, r"exited on signal (\d{1,2})\b"),
    (Kind.DEATH, r"(?:line \d+: +\d+|is killed by signal:|task \d+:|Fatal Python error:|^) ?"
                 r"(Killed|Segmentation fault|Bus error|Aborted|Illegal instruction)"
                 r"(?:$|\.|  | \(core)"),
    (Kind.CUDA, r"CUDA error: (?!Failed)|device-side assert triggered"),
    (Kind.CUDA, r"CUDNN_STATUS_\w{0,40}(?:FAILED|ERROR)"),
    (Kind.PEER, r"Watchdog caught collective operation timeout|Some NCCL operations have failed"),
    (Kind.PEER, r"NCCL (?:error|communicator was aborted)|nccl[A-Z]\w{1,30}Error"),
    (Kind.PEER, r"Dist(?:Backend|Store)Error"),
    (Kind.PEER, r"gloo.{0,200}Connection (?:closed|reset) by peer|Failed to recv, got 0 bytes"),
    (Kind.VAGUE, r"See (?:root cause above|stack trace (?:above|for))|look up to see its trace"),
    (Kind.VAGUE, r"^[\w.]{1,60}: .{0,20}Connection (?:closed|reset) by peer|DistNetworkError"),
    (Kind.VAGUE, r"exited unexpectedly|terminated abruptly|Caught \w+ in \w+ (?:worker|\d)"),
    (Kind.VAGUE, r"Graph execution error|root error\(s\) found|ExceptionGroup: |RayTaskError"),
    (Kind.VAGUE, r"inline_container\.cc|PytorchStreamWriter failed|^(?:EOF|BrokenPipe)Error"),
    (Kind.WRAPPER, r"ChildFailedError|CalledProcessError|Process(?:Raised|Exited)Exception"),
    (Kind.WRAPPER, r"failed \(exitcode: \d+\) local_rank|exits with return code = \d+"),
    (Kind.WRAPPER, r"^make(?:\[\d+\])?: \*\*\* \[|`conda run .{0,500}` failed"),
    (Kind.WRAPPER, r"Exited with exit code"),
    (Kind.WRAPPER, r"^Error executing job with overrides|^terminate called"),
    (Kind.EXCEPTION, r'^(?:Exception in thread "\w+" )?(?:\w+\.){0,12}'
                     r"(?:[A-Z]\w{0,60}(?:Error|Exception)|Exception|KeyboardInterrupt)(?::|$)"),
    (Kind.ERROR_LINE, r"(?i:(?:^|[:\]|-] ?|^\[)(?:fatal )?(?:error|fatal|critical|panic) ?"
                      r"(?:[:|\]]|- )(?! *[-+]?\d*\.\d))|^Error (?:in|while) |: error [a-z]"),
    (Kind.ERROR_LINE, r"[a-z] error: +[^\d\s.+-]|^(?:ERROR|FATAL) [A-Za-z]|^Check failed: "),
    (Kind.ERROR_LINE, r"^(?:In '.{1,80}': )?Could not (?:override|append to|find '|load ')"),
    (Kind.ERROR_LINE, r"(?:command )?not found$|: command not found: "),
    (Kind.ERROR_LINE, r"can't open file|: No module named |: cannot execute|^  \xd7 |^FAILED \S"),
    (Kind.ERROR_LINE, r" not found (?:at |in |\(req)|does not exist\b|^[A-Z]\w{1,60}NotFound: "),
    (Kind.ERROR_LINE, r": (?:No such file or directory|Permission denied|unbound variable)$"),
    (Kind.ERROR_LINE, r"^ *what\(\): |' panicked at |Assertion .{0,300} failed|: syntax error"),
]  # fmt: skip

# What comes just before a traceback that the program has caught.
CAUGHT = re.compile(
    r"Exception ignored (?:in|on|while)|--- Logging error ---|Error in atexit"
    r"|Trial \d+ failed (?!with value)|fits failed with the following error|Thread-auto_conversion"
    r"|most recent call last\):  File "  # NumPy's warning of a module built for another version.
    r"|Exception occurred during processing of request|Exception in ASGI application"
    r"|exception was never retrieved|^future: <|Error processing line \d+ of"
)
# The same, though a real crash may happen to follow such a line.
RECOVERS = re.compile(
    r"(?i)\b(?:retry|retrying|skipping|skipped|ignoring|ignored|falling back|continuing|caught"
    r"|(?:reduc|halv|lower|decreas)ing (?:the )?batch|trying (?:\d+|again|with|a|batch))\b"
)
# A logger's line that says the traceback below it is the end.
GIVES_UP = re.compile(
    r"^ERROR: |(?i:fatal|critical|uncaught|unhandled|exit(?:ing|code)|abort|crash|\bdied)"
)
# A traceback that starts here was printed by the handler of a cleanup's error.
CAUGHT_AT = re.compile(r"multiprocessing/(?:util|resource_tracker|resource_sharer)\.py|in __del__$")
# One that starts here was printed by a dataset that passes over a bad sample.
PROBABLY_CAUGHT_AT = re.compile(r"in __getitem__$")
COMPLAINS = re.compile(
    r"Error\b|(?i:\b(?:error\b(?![ =:]+\d*\.\d)|exception|warn|fail|retry|timed? ?out|waiting"
    r"|could not|unable|abort))"
)
WORK = re.compile(
    r"(?i)(?:epoch|step|iter|batch|trial|loss|acc)\w{0,9}\W{1,4}\d|\d(?:it/s|s/it|ms/step)"
)
# What trails an error, and shows no work going on.
AFTERMATH = re.compile(
    r"^(?:\s|#\d|frame #|wandb:|[-=*│╭╰]|\[\d+\]:|Root Cause|Failures:|Last error)|0x[0-9a-f]{6}"
    r"|CUDA_LAUNCH_BLOCKING|TORCH_USE_CUDA_DSA|FAILED$|^Search for|^Set the environment"
)

_COMPILED = [(kind, re.compile(source)) for kind, source in ROWS]


def classify(text: str) -> tuple[Kind, re.Match[str]] | None:
    for kind, pattern in _COMPILED:
        if match := pattern.search(text):
            return kind, match
    return None
