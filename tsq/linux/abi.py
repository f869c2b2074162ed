"""The kernel's numbers for names that conda's and uv's builds of Python lack.

A build has only the names that its headers had. These hold on x86, Arm, POWER and RISC-V.
"""

CLOCK_BOOTTIME = 7
F_OFD_GETLK = 36
F_OFD_SETLK = 37
F_SETPIPE_SZ = 1031
O_PATH = 0o10000000
