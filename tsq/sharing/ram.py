"""Takes and reads promises of host memory: byte-range locks on one file, which all queues share.

Each uid has a region of the file. A job with `--ram` locks one byte there for each MiB, and keeps
the lock as it keeps a lease. Other versions of tsq lock the same file, so this must never change.
"""

import math
import os
import random
from collections import Counter

from tsq.core.units import MIB
from tsq.linux import locks
from tsq.sharing import leases

_FILE = "host-memory"
_REGION = 1 << 30
# A runner unlocks the bytes before this in all its job's leases when the job shrinks.
_FIRST_REGION = leases.WHOLE
_END = (1 << 63) - 1
_MOST_LOCKS = 4096
_TRIES = 100


def rounded(size: int) -> int:
    """Return the bytes that a promise of this size counts for."""
    return math.ceil(size / MIB) * MIB


def promise(path: str, size: int) -> int:
    """Promise so many bytes to a job, for as long as any process has the descriptor returned."""
    descriptor = leases.open_file(path, _FILE)
    length = rounded(size) // MIB
    region = _FIRST_REGION + os.getuid() * _REGION
    for _ in range(_TRIES):  # The region is so large that two jobs seldom pick the same bytes.
        if locks.lock_range(descriptor, region + random.randrange(_REGION - length), length):
            break
    return descriptor


def promised(path: str, most: int) -> Counter[int]:
    """Return the bytes that are promised to the jobs of each uid. No job can have over `most`."""
    descriptor = leases.open_file(path, _FILE)
    try:
        ranges = locks.locked_ranges(descriptor, _FIRST_REGION, _END, _MOST_LOCKS)
    finally:
        os.close(descriptor)
    by_uid = Counter[int]()
    for locked in ranges:
        if len(locked) * MIB <= rounded(most):
            by_uid[(locked.start - _FIRST_REGION) // _REGION] += len(locked) * MIB
    return by_uid
