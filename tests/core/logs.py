"""What programs print when they fail, in the forms that they use; model-written and model-labelled.

Each case is the output, the cause, and text that the reason must hold. The job has a GPU.
"""

OOM = "CUDA out of memory. Tried to allocate 20.00 MiB. GPU 0 has a total capacity of 23.64 GiB"
WORK = "".join(f"step {step} loss 0.{step}\n" for step in range(40))
CHAINED = "\nDuring handling of the above exception, another exception occurred:\n\n"
BAR = "\rEpoch 3:  41%|████      | 41/100 [00:04<00:05,  9.91it/s, loss=0.2, v_num=1]"
WATCHDOG = "[Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=4)"


def raised(error, prefix="", file="run.py", code="go()"):
    lines = ["Traceback (most recent call last):", f'  File "{file}", line 3, in <module>']
    return "".join(f"{prefix}{line}\n" for line in [*lines, f"    {code}", *error.split("\n")])


def torchrun(code):
    where = "torch/distributed/elastic/multiprocessing/api.py"
    return (
        f"W1225 09:00:01.5 77 {where}:1012] Sending process 78 closing signal SIGTERM\n"
        f"E1225 09:00:01.9 77 {where}:986] failed (exitcode: {code}) local_rank: 3 (pid: 79)\n"
    ) + raised(
        "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: \n====\na FAILED"
    )


def graph_error(name, message):
    frames = '  File "a.py", line 3, in fit\n\n' * 40
    return raised(f"tensorflow.python.framework.errors_impl.{name}: Graph execution error:") + (
        f"\nDetected at node dense/Relu defined at (most recent call last):\n{frames}"
        f"{message}\n\t [[{{{{node dense/Relu}}}}]] [Op:__inference_train_function_1]\n"
    )


PIN_THREAD = "Exception in thread Thread-3 (_pin_memory_loop):\n" + raised("FileNotFoundError: x")
GPU_OOM = {
    "a graph": (graph_error("ResourceExhaustedError", "failed to allocate memory"), "failed to"),
    "XLA in a graph": (
        graph_error("ResourceExhaustedError", "Out of memory while trying to allocate 9 bytes."),
        "9 bytes",
    ),
    "bitsandbytes": ("Error out of memory at line 380 in file /src/csrc/ops.cu\n", "ops.cu"),
    "ROCm's runtime": (
        "Queue aborting with error : HSA_STATUS_ERROR_OUT_OF_RESOURCES\n",
        "HSA_STATUS",
    ),
    "PyCUDA": (
        raised("pycuda._driver.MemoryError: cuMemAlloc failed: out of memory"),
        "cuMemAlloc",
    ),
    "Vulkan": (
        "ggml_vulkan: vk::Device::allocateMemory: ErrorOutOfDeviceMemory\nmain: error: no model\n",
        "OutOf",
    ),
    "above a binding's error": (
        "cudaMalloc failed: out of memory\n" + raised("ValueError: Failed to load model"),
        "cudaMalloc",
    ),
    "before a thread's error": (raised(f"RuntimeError: {OOM}") + PIN_THREAD, OOM),
    "Optuna gives up": (
        "[W 2026-12-25 09:00:00,1] Trial 0 failed with value None.\n"
        + raised(f"RuntimeError: {OOM}"),
        OOM,
    ),
    "torch": (raised(f"torch.OutOfMemoryError: {OOM}"), OOM),
    "torch, on a bar": (BAR + raised(f"RuntimeError: {OOM}") + WORK[:60], OOM),
    "HIP": (raised("RuntimeError: HIP out of memory. Tried to allocate 2.00 GiB"), "HIP out of"),
    "HIP's runtime": ("hipMalloc returned hipErrorOutOfMemory\n", "hipErrorOutOfMemory"),
    "numba": (
        raised("numba.CudaAPIError: [2] cuMemAlloc results in CUDA_ERROR_OUT_OF_MEMORY"),
        "cuMem",
    ),
    "cuSPARSE": (raised("RuntimeError: CUSPARSE_STATUS_ALLOC_FAILED"), "CUSPARSE"),
    "cuDNN 9": (
        raised("RuntimeError: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"),
        "CUDNN",
    ),
    "CuPy": (raised("cupy.cuda.memory.OutOfMemoryError: allocating 8 bytes"), "allocating 8"),
    "Paddle": (
        raised(
            "RuntimeError: ResourceExhaustedError:\n\nOut of memory error on GPU 0. Cannot allocate"
        ),
        "on GPU 0",
    ),
    "TensorFlow 2": (
        raised("errors_impl.ResourceExhaustedError: Graph execution error:\n\nDetected at node 'a'")
        + '    File "run.py", line 3, in <module>\n' * 60
        + "OOM when allocating tensor with shape[8] on /device:GPU:0 by allocator GPU_0_bfc\n",
        "OOM when allocating",
    ),
    "TensorFlow's input": (
        raised("errors_impl.InternalError: Dst tensor is not initialized."),
        "Dst",
    ),
    "TensorFlow, eager": (
        raised("errors_impl.ResourceExhaustedError: {{function_node a}} failed to allocate memory"),
        "failed to allocate",
    ),
    "JAX": (
        raised("jax.errors.JaxRuntimeError: RESOURCE_EXHAUSTED: Failed to allocate 4GiB"),
        "4GiB",
    ),
    "ONNX Runtime": (
        raised("state.Fail: Failed to allocate memory for requested buffer"),
        "buffer",
    ),
    "vLLM": (
        raised("ValueError: No available memory for the cache blocks.", "(EngineCore pid=9) ")
        + raised("RuntimeError: Engine core initialization failed. See root cause above."),
        "cache blocks",
    ),
    "vLLM's context": (
        raised(
            "ValueError: 16 GiB is needed, which is larger than the available KV cache memory",
            "ERROR 12-25 09:00:00 [core.py:70] ",
        ),
        "ValueError: 16 GiB",
    ),
    "SGLang": (
        raised("RuntimeError: Not enough memory. Please try to increase --mem-fraction-static."),
        "Not enough memory",
    ),
    "llama.cpp": (
        "load_tensors: failed to allocate ROCm0 buffer\nmain: error: no model\n",
        "ROCm0",
    ),
    "accelerate": (raised("RuntimeError: No executable batch size found, reached zero."), "zero"),
    "NCCL's warning": (
        "host:7:7 [0] include/alloc.h:1 NCCL WARN Cuda failure 'out of memory'\n"
        + raised("torch.distributed.DistBackendError: NCCL error in: a.cpp:1, unhandled cuda error")
        + torchrun(1),
        "Cuda failure",
    ),
    "one rank of two": (
        raised(f"torch.OutOfMemoryError: {OOM}", "[rank1]: ")
        + raised("KeyboardInterrupt", "[rank0]: ")
        + torchrun(1),
        OOM,
    ),
    "in a cleanup's way": (raised(f"RuntimeError: {OOM}") + CHAINED + raised("NameError: x"), OOM),
    "in Ray": (
        raised(
            f"ray.exceptions.RayTaskError(OutOfMemoryError): ray::f()\ntorch.OutOfMemoryError: {OOM}"
        ),
        OOM,
    ),
}
OTHER = {
    "silence": ("all is well\n", "exited with code 1"),
    "a metric named error": ("epoch 1 error: 0.25\n", "exited with code 1"),
    "survived": (raised(f"RuntimeError: {OOM}") + WORK, "exited with code 1"),
    "survived alone": (f"{OOM}\n{WORK[:100]}\n", "exited with code 1"),
    "caught just before": (f"caught {OOM}, halving the batch\n" + raised("KeyError: 'x'"), "KeyError"),
    "TensorFlow on the host": (
        raised("errors_impl.ResourceExhaustedError: OOM when allocating tensor by allocator cpu"),
        "out of host memory",
    ),
    "TensorFlow's chatter": (
        "E0000 00:00:1798214645.85 7 cuda_dnn.cc:83] Unable to register cuDNN factory\n"
        "E a.cc:1] failed to allocate 1.5G (1610612736 bytes) from device: CUDA_ERROR_OUT_OF_MEMORY\n"
        "Allocator (GPU_0_bfc) ran out of memory. The caller indicates that this is not a failure\n",
        "exited with code 1",
    ),
    "Python's memory": (raised("MemoryError"), "MemoryError"),
    "pinned memory": ("cudaHostAlloc failed: out of memory\n", "cudaHostAlloc"),
    "XLA on the host": (raised("a.XlaRuntimeError: RESOURCE_EXHAUSTED: Out of host memory"), "host"),
    "C++": ("terminate called after throwing an instance of 'std::bad_alloc'\n", "std::bad_alloc"),
    "Slurm's OOM": ("slurmstepd: error: Detected 2 oom-kill event(s)\n", "out of host memory"),
    "a full disk": (
        raised("OSError: [Errno 122] Disk quota exceeded")
        + CHAINED
        + raised("RuntimeError: [enforce fail at inline_container.cc:659] . unexpected pos 6 vs 5"),
        "Disk quota exceeded",
    ),
    "shared memory": (
        "ERROR: Unexpected bus error. This might be caused by insufficient shared memory (shm).\n"
        + raised("RuntimeError: DataLoader worker (pid(s) 7) exited unexpectedly"),
        "insufficient shared memory",
    ),
    "NCCL's shared memory": (
        raised("ncclSystemError: failed\nLast error:\nError while creating shared memory segment"),
        "shared memory segment",
    ),
    "no device": (raised("RuntimeError: No CUDA GPUs are available"), "No CUDA GPUs"),
    "no driver": (raised("RuntimeError: Found no NVIDIA driver on your system."), "driver"),
    "Lightning's no GPU": (raised("a.MisconfigurationException: No supported gpu backend found!"), "gpu"),
    "DDP's no GPU": (raised("ValueError: NCCL is only supported with GPUs, no GPUs found!"), "no GPUs"),
    "suspend": (raised("RuntimeError: CUDA unknown error - this may be due to"), "unknown error"),
    "launch failure": (raised("RuntimeError: CUDA error: unspecified launch failure"), "launch"),
    "ECC": (raised("RuntimeError: CUDA error: uncorrectable ECC error encountered"), "ECC"),
    "device count": (raised("RuntimeError: Unexpected error from cudaGetDeviceCount()"), "cudaGet"),
    "an assert": (
        raised("RuntimeError: CUDA error: device-side assert triggered\nUse CUDA_LAUNCH_BLOCKING=1"),
        "device-side assert",
    ),
    "cuDNN": ("CUDNN_STATUS_EXECUTION_FAILED\n", "CUDNN_STATUS_EXECUTION_FAILED"),
    "torchrun's -9": (torchrun(-9), "rank 3 was killed by SIGKILL, by someone else or for want of"),
    "behind a peer": (
        raised("RuntimeError: [gloo/transport/tcp/pair.cc:5] Connection closed by peer", "[rank0]: ")
        + torchrun(-11),
        "rank 3 was killed by SIGSEGV",
    ),
    "behind the store": (raised("a.DistStoreError: wait timeout") + torchrun(-7), "by SIGBUS"),
    "a watchdog's abort": (f"{BAR}[E1225 09:00:00.1 PG.cpp:6] {WATCHDOG}\n{torchrun(-6)}", WATCHDOG),
    "a rank, long before": (raised("KeyError: 'x'", "[rank3]: ") + WORK + torchrun(1), "[rank3]: Key"),
    "a rank's usage": ("a.py: error: the following arguments are required\n" + torchrun(2), "required"),
    "mp.spawn": (raised("a.ProcessExitedException: process 1 terminated with signal SIGSEGV"), "SIGSEGV"),
    "mpirun": ("mpirun noticed that rank 0 on node a exited on signal 9 (Killed).\n", "SIGKILL"),
    "a killed worker": (
        raised("RuntimeError: DataLoader worker (pid 7) is killed by signal: Killed. ")
        + CHAINED
        + raised("RuntimeError: DataLoader worker (pid(s) 7) exited unexpectedly"),
        "a DataLoader worker was killed by SIGKILL",
    ),
    "a shell's child": ("run.sh: line 2:  71 Segmentation fault      (core dumped) ./a\n", "SIGSEGV"),
    "a worker's own": (
        raised("OSError: Caught OSError in DataLoader worker process 1.")
        + "Original "
        + raised("OSError: image file is truncated"),
        "image file is truncated",
    ),
    "ignored at exit": (
        raised("ValueError: bad shape")
        + "Exception ignored in: <function tqdm.__del__ at 0x7f00aa00>\n"
        + raised("TypeError: cannot unpack"),
        "ValueError: bad shape",
    ),
    "an exception group": (
        "  + Exception Group " + raised("ExceptionGroup: 1 error", "  | ")[4:]
        + raised("KeyError: 'inner'", "    | "),
        "KeyError: 'inner'",
    ),
    "a graph's message": (graph_error("InvalidArgumentError", "Received a label value of 10"), "label value"),
    "an exception that names a step": (raised("Diverged: loss went to inf at step 31"), "Diverged"),
    "a full disk above": ("tar: a: Cannot write: No space left on device\n" + raised("KeyError: 'a'"), "No space"),
    "a shortage before work": (f"{OOM}\nstep 1 loss 2\n" + raised("KeyError: 'a'"), "KeyError"),
    "a bare reset": (raised("ConnectionResetError: [Errno 104] Connection reset by peer") + torchrun(-11), "SIGSEGV"),
    "an interrupted peer": (raised("KeyError: 1", "[rank1]: ") + raised("KeyboardInterrupt", "[rank0]: "), "KeyError"),
    "an earlier command's error": ("a.sh: line 2: module: command not found\nusage: a\na: error: no --data\n", "no --data"),
    "typer": ("╭─ Error ────╮\n│ No such option: --lr │\n╰────╯\n", "Error: No such option: --lr"),
    "sys.exit's message": (f"{WORK}Dataset not found at /data\n", "Dataset not found"),
    "absl": ("FATAL Flags parsing error: Unknown command line flag 'lr'\n", "Unknown command"),
    "an override": ("Could not override 'lr'.\nTo append to your config use +lr=1\n", "override 'lr'"),
    "a lower-case exception": (raised("socket.timeout: timed out"), "socket.timeout"),
    "no message": (raised("StopIteration") + "wandb: syncing\nwandb: loss 0.1\n", "StopIteration"),
    "colours and a bell": ("\x1b[1;35mValueError\x1b[0m: \x07bad\n", "ValueError: \\x07bad"),
    "a long line": (f"{'x' * 5000} No space left on device {'y' * 300}\n", "No space left on device"),
    "a syntax error": ('  File "a.py", line 1\n    (\nSyntaxError: never closed\n', "SyntaxError"),
    "a subprocess": (
        "ffmpeg: error while loading shared libraries: libx.so\n"
        + raised("subprocess.CalledProcessError: Command 'ffmpeg' returned non-zero exit status 1"),
        "shared libraries",
    ),
    "make": ("a.c:1:2: error: expected ';'\nmake: *** [Makefile:2: a] Error 1\n", "expected ';'"),
    "srun": ("sh: 1: pythn: not found\nsrun: error: n1: task 0: Exited with exit code 127\n", "pythn"),
    "Hydra": ("Error executing job with overrides: []\n" + raised("KeyError: 'lr'"), "KeyError"),
    "a module": ("/usr/bin/python3: No module named trian\n", "No module named trian"),
    "a file": ("cp: cannot stat 'best.pt': No such file or directory\n", "best.pt"),
    "a heading": ("Fatal error:\nThe box is too small\n\nSee the manual\n", "error: The box is too"),
    "a logger": ("2026-12-25 09:00:00,1 - train - ERROR - no data in /x\n", "no data in /x"),
    "Rust": ("thread 'main' panicked at src/main.rs:2:5:\nindex out of range\n", "index out of range"),
}  # fmt: skip
CASES = {
    **{name: (log, "cuda_oom", text) for name, (log, text) in GPU_OOM.items()},
    **{name: (log, None, text) for name, (log, text) in OTHER.items()},
}
