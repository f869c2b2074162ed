"""The service, under a real `systemd --user`, from an installed wheel."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support.harness import ROOT, Gate, alive, kill, until

# One after another, since each adds a user to /etc/passwd.
pytestmark = pytest.mark.xdist_group("systemd")


class Account:
    """A throwaway user whose manager is running."""

    def __init__(self, programs):
        name = f"tsq-sd-{os.getpid()}"
        self._env = {"PATH": os.environ["PATH"], "TSQ_SD_NAME": name}
        self.directory = Path("/tmp", name)
        self.unit = self.directory / "home/.config/systemd/user/tsq.service"
        self.variables = {
            "PATH": f"{programs}:/usr/bin:/bin",
            "TSQ_HOME": f'{self.directory}/home/my "100%" $queue',
            "TSQ_LEASE_DIR": f"{self.directory}/home/leases",
        }

    def rig(self, *words):
        argv = [ROOT / "tests/rigs/user-systemd.sh", *map(str, words)]
        return subprocess.run(argv, env=self._env, cwd="/", capture_output=True, text=True)

    def __call__(self, *words, status=0):
        done = self.rig("exec", "env", *(f"{k}={v}" for k, v in self.variables.items()), *words)
        assert done.returncode == status, done.stderr
        return done

    def json(self, *words):
        return json.loads(self("tsq", *words, "--json").stdout)

    def property(self, name):
        return self("systemctl", "--user", "show", "-P", name, "tsq").stdout.strip()

    def served_by_systemd(self):
        pid = int(self.property("MainPID"))
        is_ready = pid and self.property("ActiveState") == "active"
        return is_ready and pid == self.json("daemon", "status")["pid"] and pid

    def start_job(self):
        gate = Gate(self.directory / "gate")
        line = f"echo before; {gate.line}; echo after; exit 7"
        number = self("tsq", "add", "--shell", line).stdout.strip()
        return gate, until(lambda: (job := self.json("show", number))["pid"] and job)

    def finish_job(self, gate, job):
        assert alive(job["pid"])
        gate.open()
        self("tsq", "wait", job["id"], status=7)
        assert self("tsq", "log", job["id"]).stdout == "before\nafter\n"


@pytest.fixture
def user(needs, public_install):
    needs("/lib/systemd/systemd", "dbus-daemon", "nsenter", root=True)
    account = Account(public_install)
    started = account.rig("start")
    assert started.returncode == 0, started.stderr
    yield account
    account.rig("stop")


def test_a_running_job_survives_restart_stop_sigkill_and_the_watchdog(user):
    assert "no logind" in user("tsq", "service", "install").stderr
    gate, job = user.start_job()
    assert "tsq.service" in Path(f"/proc/{job['pid']}/cgroup").read_text()
    pids = [user.served_by_systemd()]

    def is_replaced():
        pids.append(until(lambda: (pid := user.served_by_systemd()) not in pids and pid))

    user("systemctl", "--user", "restart", "tsq")
    is_replaced()
    user("systemctl", "--user", "stop", "tsq")
    assert user.json("list")[0]["state"] == "running"
    assert user.property("ActiveState") == "inactive"
    user("tsq", "slots", "2")
    is_replaced()
    kill(pids[-1])
    is_replaced()

    # Only now, since on a busy machine so quick a watchdog could end a healthy daemon.
    drop_in = user.unit.with_suffix(".service.d")
    drop_in.mkdir()
    (drop_in / "quick.conf").write_text("[Service]\nWatchdogSec=4\nLimitCORE=0\n")
    user("systemctl", "--user", "daemon-reload")
    user("tsq", "daemon", "restart")
    is_replaced()
    fed_at = user.property("WatchdogTimestampMonotonic")
    until(lambda: user.property("WatchdogTimestampMonotonic") != fed_at)
    os.kill(pids[-1], signal.SIGSTOP)
    until(lambda: not alive(pids[-1]))
    is_replaced()
    user.finish_job(gate, job)


def test_install_takes_over_and_uninstall_undoes_it_without_ending_a_job(user):
    gate, job = user.start_job()
    earlier = user.json("daemon", "status")["pid"]
    assert "tsq service install" in user("tsq", "doctor").stdout
    user("tsq", "service", "install")
    assert user.served_by_systemd()
    assert (alive(earlier), user.property("UnitFileState")) == (False, "enabled")
    user("systemd-analyze", "--user", "verify", "--recursive-errors=no", user.unit)
    assert (user.property("KillMode"), user.property("OOMPolicy")) == ("process", "continue")
    assert "already serves" in user("tsq", "daemon", "run", status=78).stderr
    user.finish_job(gate, job)

    gate, job = user.start_job()
    user("tsq", "service", "uninstall")
    assert (list(user.unit.parent.rglob("tsq.service")), user.property("MainPID")) == ([], "0")
    user.finish_job(gate, job)


def test_lingering_is_turned_on_or_else_install_needs_force(user, needs):
    needs("/lib/systemd/systemd-logind", "/usr/lib/polkit-1/polkitd")

    def lingers():
        return user.directory.name in user("loginctl", "list-users").stdout

    assert user.rig("logind").returncode == 0
    assert "lingering is off" in user("tsq", "service", "install", status=1).stderr
    assert not user.unit.exists()
    user("tsq", "service", "install", "--force")
    assert "loginctl enable-linger" in user("tsq", "doctor", status=1).stdout
    assert user.rig("polkit").returncode == 0
    assert (user("tsq", "service", "install").stderr, lingers()) == ("", True)
    user("tsq", "doctor")
    user("tsq", "service", "uninstall")
    assert lingers()  # Another queue may rely on it.


def test_without_systemd_install_says_so_and_tsq_works(tsq):
    assert "no systemd" in tsq.refuses("service", "install")
    assert tsq.wait(tsq.add("true")).state == "succeeded"


def test_in_the_foreground_the_log_suits_the_journal(tsq):
    daemon = tsq.spawn("daemon", "run", env={"JOURNAL_STREAM": "8:1"})
    assert daemon.stderr.readline().startswith("tsq 0.")
    tsq.wait(tsq.shell("exit 3"))
    until(lambda: daemon.stderr.readline() == "job 1 failed: exited with code 3\n")
    daemon.terminate()
    assert daemon.wait(30) == 0


def test_each_host_that_shares_the_home_gets_a_unit_of_its_own(user):
    """All hosts read the same units, so this host's name in one stands in for another host's."""
    host, units = os.uname().nodename, user.unit.parent
    user("tsq", "service", "install")
    user("tsq", "daemon", "stop")
    user.unit.write_text(user.unit.read_text().replace(f"Host={host}\n", "Host=alpha\n"))
    user("systemctl", "--user", "daemon-reload")
    user("systemctl", "--user", "start", "tsq")  # As at a boot.
    assert user.property("MainPID") == "0"
    user("tsq", "run", "true")
    assert "service is on alpha" in user("tsq", "service", "install", status=1).stderr

    shared_queue, user.variables["TSQ_HOME"] = user.variables["TSQ_HOME"], ""
    user("tsq", "service", "install")
    daemon = user.json("daemon", "status")["pid"]
    assert Path(f"/proc/{daemon}/cgroup").read_text().endswith(f"/tsq-{host}.service\n")
    user("tsq", "service", "uninstall")
    assert [path.name for path in units.glob("*.service")] == ["tsq.service"]

    user.variables["TSQ_HOME"] = shared_queue
    user("tsq", "service", "install", "--force")
    assert [path.name for path in units.rglob("*.service")] == [f"tsq-{host}.service"] * 2


def test_the_unit_does_not_restart_for_ever_while_another_daemon_has_its_queue(user):
    user("tsq", "service", "install")
    user("tsq", "daemon", "stop")
    user("setsid", "--fork", "sh", "-c", "exec tsq daemon run >/dev/null 2>&1")
    until(lambda: user.json("daemon", "status")["running"])
    user("systemctl", "--user", "start", "tsq", status=1)
    assert (user.property("ActiveState"), user.property("NRestarts")) == ("failed", "0")
