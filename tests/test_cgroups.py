"""Real memory limits, in a User-Mode Linux guest with cgroup v2 and a user's systemd."""

import json
import subprocess

from tests.support.harness import ROOT

# At its first sample, a runner gives a job without --ram its cgroup, or counts the kernel's kills.
SAMPLED = "until grep -qs cpu_seconds ${TSQ_RESULT%/*}/live.json; do sleep 0.2; done"
HOG = "python3 -c '[bytearray(b\"x\") * 2**20 for _ in range(%d)]'"
SCRIPT = """
set -x
await() { for _ in {1..200}; do eval "$1" && return; sleep 0.5; done; exit 1; }
# A limit on the daemon, as in a container.
systemd-run --user --scope --quiet -p MemoryMax=200M tsq daemon start
tsq add --ram 210M true 2> refused
tsq daemon restart
tsq doctor --json > outside
tsq add -n plain --shell "$SAMPLED; $EVERYTHING"; tsq wait
tsq daemon stop

systemd-run --user --scope --quiet tsq daemon start
await 'grep -qs tsq-runners /proc/[0-9]*/cgroup'
tsq doctor --json > inside
tsq add -n over --ram 40M --shell "$OVER; echo went on"
tsq add -n within --ram 120M --shell "$OVER; cat /proc/self/cgroup"
tsq add -n unlimited --shell "$SAMPLED; $EVERYTHING"
tsq wait
tsq add -n saver --shell \
    'trap "echo saved; exit" TERM; (until grep job- /proc/self/cgroup; do sleep 0.2; done
     exec sleep 600) & wait'
await 'tsq log saver | grep -q job-'
tsq daemon restart
ls /sys/fs/cgroup$(tsq log saver | cut -d: -f3)/.. | grep job- > left
systemctl --user stop 'tsq-jobs-*.scope'
tsq wait saver
for name in over within saver; do tsq log $name > $name; done
tsq list --json > jobs
python3 -c 'import json, os
print("\\nFILES", json.dumps({name: open(name).read() for name in os.listdir()}))'
"""


def test_the_kernel_enforces_ram_and_its_kills_are_named(needs, public_install):
    needs("linux.uml", root=True)
    variables = (
        f"PATH={public_install}:/usr/bin:/bin",
        f"SAMPLED={SAMPLED}",
        f"OVER={HOG % 60}",
        f"EVERYTHING={HOG % 400}",
    )
    guest = ["env", *variables, "bash", "-c", f"mkdir /var/tmp/work; cd /var/tmp/work; {SCRIPT}"]
    done = subprocess.run(
        [ROOT / "tests/rigs/cgroup-vm.sh", *guest],
        env={"PATH": "/usr/bin:/bin:/usr/sbin", "TSQ_VM_MEM": "300M", "TSQ_VM_TIMEOUT": "600"},
        capture_output=True,
        text=True,
    )
    assert "\nFILES " in done.stdout, done.stdout + done.stderr
    files = json.loads(done.stdout.rpartition("\nFILES ")[2])

    def says(name):
        return next(each["detail"] for each in json.loads(files[name]) if each["topic"] == "memory")

    assert ("PSS" in says("outside"), "kernel enforces" in says("inside")) == (True, True)
    assert "the queue's container or cgroup allows 200M" in files["refused"]
    jobs = {job["name"]: job for job in json.loads(files["jobs"])}
    assert {name: job["cause"] for name, job in jobs.items()} == {
        "plain": "host_oom",
        "over": "host_oom",
        "within": None,
        "unlimited": "host_oom",
        "saver": "reboot",
    }
    assert (jobs["over"]["reason"], files["over"]) == ("went over its --ram 40M", "")
    assert files["within"].endswith(".scope/job-3-1\n")
    assert (files["saver"].endswith("saved\n"), files["left"]) == (True, "job-5-1\n")
