"""The kernel's numbers for constants that conda's and uv's builds of Python lack.

A build of Python has only the constants that its C headers had. These values are the same on x86,
Arm, POWER and RISC-V.
"""

CLOCK_BOOTTIME = 7
F_OFD_GETLK = 36
F_OFD_SETLK = 37
F_SETPIPE_SZ = 1031
O_PATH = 0o10000000
