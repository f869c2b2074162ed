"""Limits in the layouts of cgroups that the guest of test_cgroups.py does not have.

The files are as the kernel's cgroup-v1/memory.rst and cgroup-v2.rst describe them.
"""

import os

from tsq.core.units import MIB
from tsq.linux.memory_limits import Limit, limits

UNLIMITED = 9223372036854771712


def limits_in(root, membership, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{content}\n")
    (root / "membership").write_text(membership)
    return limits(str(root), str(root / "membership"))


def test_docker_on_version_1_shows_the_hosts_path_and_mounts_only_its_own_cgroup(tmp_path):
    files = {
        "memory/memory.limit_in_bytes": 400 * MIB,
        "memory/memory.usage_in_bytes": 390 * MIB,
        "memory/memory.stat": f"total_inactive_file {200 * MIB}\ntotal_active_file {90 * MIB}",
    }
    membership = "5:cpu,cpuacct:/docker/3f9a\n4:memory:/docker/3f9a\n0::/system.slice\n"
    assert limits_in(tmp_path, membership, files) == [Limit(400 * MIB, 300 * MIB, is_shared=True)]
    assert limits_in(tmp_path, membership, {"memory/memory.limit_in_bytes": UNLIMITED}) == []


def test_each_limit_above_counts_and_only_the_users_own_slice_is_not_shared(tmp_path):
    own = f"user.slice/user-{os.getuid()}.slice"
    files = {
        f"{own}/session-3.scope/memory.max": "max",
        f"{own}/memory.max": 300 * MIB,
        f"{own}/memory.current": 100 * MIB,
        "user.slice/memory.max": 500 * MIB,
        "user.slice/memory.current": 450 * MIB,
    }
    assert limits_in(tmp_path, f"0::/{own}/session-3.scope\n", files) == [
        Limit(300 * MIB, 200 * MIB, is_shared=False),
        Limit(500 * MIB, 50 * MIB, is_shared=True),
    ]
