"""Fills some memory on one card through libcuda, and reads it back.

Its arguments are the card's UUID and a time limit. It has no other card in CUDA_VISIBLE_DEVICES.
"""

import ctypes
import json
import os
import signal
import sys
import uuid
from ctypes import byref, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from typing import NoReturn

from tsq.core.gpu.canary import Answer
from tsq.linux.process import set_name

_WSL_LIBRARY = "/usr/lib/wsl/lib/libcuda.so.1"
_FIRST_WITH_UUID_V2 = 11040
_WORDS, _PATTERN = 1 << 18, 0xC0FFEE42


class _Cuda:
    def __init__(self) -> None:
        self.answer = Answer()
        self.say(call="dlopen")
        try:
            self._library = ctypes.CDLL(
                _WSL_LIBRARY if os.path.exists(_WSL_LIBRARY) else "libcuda.so.1"
            )
        except OSError as error:
            self.end(is_missing=True, problem=str(error))

    def say(self, **news: object) -> None:
        self.answer = self.answer._replace(**news)  # type: ignore[arg-type]
        print("\n" + json.dumps(self.answer._asdict()), flush=True)

    def end(self, **news: object) -> NoReturn:
        self.say(**news)
        os._exit(0)

    def __call__(self, name: str, *arguments: object) -> None:
        """Every argument is a ctypes value, since a bare integer would be cut to 32 bits."""
        self.say(call=name)
        if (function := getattr(self._library, name, None)) is None:
            self.end(is_missing=True, problem=f"the driver has no {name}")
        if code := function(*arguments):
            self.end(code=code)


def main(expected: str, seconds: str) -> None:
    set_name("tsq-canary")
    signal.setitimer(signal.ITIMER_REAL, float(seconds))  # It ends even if the daemon has.
    cuda, version, device, context, memory = _Cuda(), c_int(), c_int(), c_void_p(), c_uint64()
    cuda("cuDriverGetVersion", byref(version))
    cuda.say(version=version.value)
    cuda("cuInit", c_uint32(0))
    cuda("cuDeviceGet", byref(device), c_int(0))
    if expected.startswith("GPU-"):  # A Jetson's CUDA has another UUID than its NVML.
        suffix = "_v2" if version.value >= _FIRST_WITH_UUID_V2 else ""
        cuda(f"cuDeviceGetUuid{suffix}", raw := ctypes.create_string_buffer(16), device)
        if (found := f"GPU-{uuid.UUID(bytes=raw.raw)}") != expected:
            cuda.end(is_missing=True, problem=f"it opened {found} in place of this card")
    cuda("cuDevicePrimaryCtxRetain", byref(context), device)
    cuda("cuCtxSetCurrent", context)
    words = (c_uint32 * _WORDS)()
    size = c_size_t(ctypes.sizeof(words))
    cuda("cuMemAlloc_v2", byref(memory), size)
    cuda("cuMemsetD32_v2", memory, c_uint32(_PATTERN), c_size_t(_WORDS))
    cuda("cuCtxSynchronize")
    cuda("cuMemcpyDtoH_v2", words, memory, size)
    if bytes(words) != bytes(c_uint32(_PATTERN)) * _WORDS:
        cuda.end(problem="its memory gives back other data than was written")
    cuda("cuMemFree_v2", memory)
    cuda("cuDevicePrimaryCtxRelease_v2", device)
    cuda.end(is_done=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
