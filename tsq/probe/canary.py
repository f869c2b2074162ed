"""The canary: a process that fills some memory on one card through libcuda, and reads it back.

Its arguments are the card's UUID and a time limit. It has no other card in CUDA_VISIBLE_DEVICES.
It prints an `Answer` as a line of JSON before each call and at its end, and the last one counts.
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
_FIRST_VERSION_WITH_UUID_V2 = 11040  # CUDA 11.4
_UUID_BYTES = 16
_WORDS = 1 << 18  # Of four bytes each, so one megabyte.
_PATTERN = 0xC0FFEE42


class _Cuda:
    """Calls libcuda, says what it is about to call, and ends the process at the first error."""

    def __init__(self) -> None:
        self._answer = Answer()
        self.say(call="dlopen")
        path = _WSL_LIBRARY if os.path.exists(_WSL_LIBRARY) else "libcuda.so.1"
        try:
            self._library = ctypes.CDLL(path)
        except OSError as error:
            self.end(is_missing=True, problem=str(error))

    def say(self, **fields: object) -> None:
        """Change these fields of the answer, and print all of it."""
        self._answer = self._answer._replace(**fields)  # type: ignore[arg-type]
        # The driver's libraries may have printed half a line.
        print("\n" + json.dumps(self._answer._asdict()), flush=True)

    def end(self, **fields: object) -> NoReturn:
        """Print the last answer, and exit without running the driver's own cleanup."""
        self.say(**fields)
        os._exit(0)

    def call(self, name: str, *arguments: object) -> None:
        """Call a function of libcuda. Pass ctypes values: a bare integer is cut to 32 bits."""
        self.say(call=name)
        function = getattr(self._library, name, None)
        if function is None:
            self.end(is_missing=True, problem=f"the driver has no {name}")
        if code := function(*arguments):
            self.end(code=code)


def _open_device(cuda: _Cuda, expected_uuid: str) -> c_int:
    """Start CUDA and return its only device, having checked that it is the card to be tried."""
    version, device = c_int(), c_int()
    cuda.call("cuDriverGetVersion", byref(version))
    cuda.say(version=version.value)
    cuda.call("cuInit", c_uint32(0))
    cuda.call("cuDeviceGet", byref(device), c_int(0))
    # A Jetson's UUID has no prefix, and before driver 470 an instance's is made of its card's.
    kind = expected_uuid[:4]
    if kind in ("GPU-", "MIG-") and "/" not in expected_uuid:
        suffix = "_v2" if version.value >= _FIRST_VERSION_WITH_UUID_V2 else ""
        buffer = ctypes.create_string_buffer(_UUID_BYTES)
        cuda.call(f"cuDeviceGetUuid{suffix}", buffer, device)
        found_uuid = f"{kind}{uuid.UUID(bytes=buffer.raw)}"
        if found_uuid != expected_uuid:
            cuda.end(is_missing=True, problem=f"it opened {found_uuid} in place of this card")
    return device


def _fill_and_read_back(cuda: _Cuda) -> None:
    address = c_uint64()
    words = (c_uint32 * _WORDS)()
    size = c_size_t(ctypes.sizeof(words))
    cuda.call("cuMemAlloc_v2", byref(address), size)
    cuda.call("cuMemsetD32_v2", address, c_uint32(_PATTERN), c_size_t(_WORDS))
    cuda.call("cuCtxSynchronize")
    cuda.call("cuMemcpyDtoH_v2", words, address, size)
    if bytes(words) != bytes(c_uint32(_PATTERN)) * _WORDS:
        cuda.end(problem="its memory gives back other data than was written")
    cuda.call("cuMemFree_v2", address)


def main(expected_uuid: str, seconds: str) -> None:
    set_name("tsq-canary")
    # The alarm ends this process even if the daemon is no longer there to do so.
    signal.setitimer(signal.ITIMER_REAL, float(seconds))
    cuda = _Cuda()
    device = _open_device(cuda, expected_uuid)
    context = c_void_p()
    cuda.call("cuDevicePrimaryCtxRetain", byref(context), device)
    cuda.call("cuCtxSetCurrent", context)
    _fill_and_read_back(cuda)
    cuda.call("cuDevicePrimaryCtxRelease_v2", device)
    cuda.end(is_done=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
