"""A host on which a user really logs in and out."""

import json
import os
import subprocess
from pathlib import Path

from tests.support.harness import ROOT, Gate, until


class LoginHost:
    def __init__(self, programs):
        name = f"tsq-login-{os.getpid()}"
        self._env = {"PATH": os.environ["PATH"], "TSQ_SD_NAME": name}
        self._variables = [f"PATH={programs}:/usr/bin:/bin"]
        self.directory = Path("/tmp", name)

    def _rig(self, *words, status=0, env=None):
        argv = [ROOT / "tests/rigs/login-host.sh", *map(str, words)]
        env = self._env | (env or {})
        done = subprocess.run(argv, env=env, cwd="/", capture_output=True, text=True)
        assert status is None or done.returncode == status, done.stdout + done.stderr
        return done

    def boot(self, logind="", *, allows_lingering=True, manager=""):
        self._rig("start", env={"TSQ_SD_LOGIND": logind, "TSQ_SD_MANAGER": str(manager)})
        if allows_lingering:  # Without polkit, logind refuses all but root.
            self.as_root("systemctl", "start", "polkit")

    def halt(self):
        self._rig("stop")

    def as_root(self, *words):
        return self._rig("root", *words, status=None).stdout

    def login(self, *words, status=0):
        """Logs in, runs the command, and returns once logind has done what it does at a logout."""
        done = self._rig("login", "env", *self._variables, *words, status=status)
        until(self._has_settled)
        return done

    def _has_settled(self):
        states = self.as_root("loginctl", "show-user", "tester", "--property=State", "--value")
        is_busy = self.as_root("systemctl", "list-jobs", "--no-legend")
        return states.strip() in ("", "lingering", "closing") and not is_busy

    @property
    def lingers(self):
        return "tester" in self.as_root("ls", "/var/lib/systemd/linger")

    def add_a_job_and_log_out(self, *prefix):
        """Returns what `add` said, and a function that lets the job end and gives its state."""
        gate = Gate(self.directory / "gate")
        line = f"tsq add --shell 'echo up; {gate.line}'; until tsq log | grep -q up; do :; done"
        said = self.login(*prefix, "sh", "-c", f"{line} 2>/dev/null").stderr

        def ending():
            gate.open()
            self.login("tsq", "wait", status=None)
            return json.loads(self.login("tsq", "show", "1", "--json").stdout)["state"]

        return said, ending
