"""What `-H` costs, through a real sshd. It needs root."""

import os
import statistics
from pathlib import Path

from benchmarks import queues
from tests.support.lab import SSHD, Lab

HOSTS = 10


def over_ssh(scale):
    if os.geteuid() or not os.path.exists(SSHD):
        return
    with queues.simulated_gpus(1) as variables, queues.Tsq() as queue:
        os.environ |= variables | {"DBUS_SYSTEM_BUS_ADDRESS": "unix:path=/none"}
        lab = Lab(Path(queue.directory, "lab"))
        names = [
            lab.host(f"gpu{number}", cards=1).name for number in range(min(HOSTS, scale(HOSTS)))
        ]
        del os.environ["LD_LIBRARY_PATH"], os.environ["FAKE_NVML"]
        queue.env |= lab.variables | {"PATH": f"{queues.BIN}:{lab.variables['PATH']}"}

        def seconds(*words):
            return statistics.median(queue.run("tsq", *words) for _ in range(scale(20) + 1))

        for words in (["add", "--hold", "true"], ["list"], ["show", "1"]):
            here = seconds(*words)
            extra = seconds("-H", names[0], *words) - here
            yield f"`-H HOST {words[0]}`", f"{extra * 1000:.0f} ms more", "150 ms"
        one = seconds("-H", f"{names[0]},{names[0]}", "list")
        every = seconds("-H", ",".join(names), "list")
        yield f"`list` of {len(names)} hosts", f"{every / one:.1f} x one, {every:.2f} s", "2 x"
        lab.close()
