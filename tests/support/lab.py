"""Machines behind a real sshd, each with its own name, home, cards and network."""

import os
import shlex
import shutil
import subprocess
import tempfile

import psutil

from tests.support import nvml
from tests.support.harness import BIN, Tsq, until

SSHD = "/usr/sbin/sshd"
BANNER = "Unauthorised use is forbidden"
NOISE = 'echo "{welcome"; echo "no mail" >&2'


def _in_network_of(process):
    return ["nsenter", f"--net=/proc/{process.pid}/ns/net"]


def _with_a_network():
    """Returns a process that only holds a network namespace."""
    process = subprocess.Popen(["unshare", "--net", "sleep", "infinity"])
    until(lambda: psutil.Process(process.pid).name() == "sleep")
    return process


def _ip(process, *commands):
    batch = "\n".join(commands)
    subprocess.run(
        [*_in_network_of(process), "ip", "-batch", "-"], input=batch, text=True, check=True
    )


class Machine(Tsq):
    """Called like any `Tsq`, it is the queue as someone sees it who is logged in there."""

    def __init__(self, lab, name, cards, user_home):
        self.name, self.user_home, self.project = name, user_home, user_home / "project"
        directory = lab.directory / name
        super().__init__(directory, user_home / ".local/state/tsq" / name)
        self.gpus = nvml.FakeGpus(directory / "nvml", cards)
        self.variables = {
            "HOME": user_home,
            "FAKE_NVML": directory / "nvml",
            "TSQ_LEASE_DIR": directory / "leases",
            "TSQ_SITE_CONFIG": directory / "site.toml",
            **{name: os.environ[name] for name in ("LD_LIBRARY_PATH", "DBUS_SYSTEM_BUS_ADDRESS")},
        }
        self.network = self.laptop_address = None

    def _command(self, words, env):
        own = {name: str(value) for name, value in self.variables.items()}
        unset = dict.fromkeys(("TSQ_CONFIG", "XDG_CONFIG_HOME", "XDG_STATE_HOME"))
        return super()._command(words, own | unset | (env or {}))

    def cut(self):
        """What it sends vanishes."""
        _ip(self.network, f"route add blackhole {self.laptop_address}/32")

    def mend(self):
        _ip(self.network, f"route del blackhole {self.laptop_address}/32")

    def served(self):
        """Returns its processes of `tsq api`."""
        found = []
        for process in psutil.Process().children(recursive=True):
            try:
                if "--remote" in process.cmdline() and process.environ()["HOME"] == str(
                    self.user_home
                ):
                    found.append(process)
            except psutil.Error:
                continue
        return found


class Lab:
    def __init__(self, directory):
        self.directory, self.project = directory, directory / "laptop/project"
        self.project.mkdir(parents=True)
        self.machines = []
        self._network = _with_a_network()
        self._sockets = tempfile.mkdtemp(
            prefix="tsq-ssh-", dir="/tmp"
        )  # Their paths must be short.
        self._key, self.config = directory / "key", directory / "ssh_config"
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self._key], check=True)
        (directory / "banner").write_text(f"{BANNER}\n")
        (directory / "known").write_text(f"* {self._key.with_suffix('.pub').read_text()}")
        self.config.write_text(
            f"IdentityFile {self._key}\nUserKnownHostsFile {directory}/known\n"
            "StrictHostKeyChecking yes\n"
        )
        self._bin = directory / "bin"
        self._bin.mkdir()
        ssh = [shutil.which("ssh"), "-F", str(self.config)]
        # A machine without a network of its own is reached from this one's.
        (self._bin / "ssh").write_text(
            f'#!/bin/sh\n[ -e {directory}/direct ] && exec {shlex.join(ssh)} "$@"\n'
            f'exec {shlex.join([*_in_network_of(self._network), *ssh])} "$@"\n'
        )
        (self._bin / "ssh").chmod(0o755)
        self.variables = {
            "HOME": str(self.project.parent),
            "PATH": f"{self._bin}:{os.environ['PATH']}",
            "XDG_RUNTIME_DIR": self._sockets,
        }

    def _machine(self, name, cards, user_home):
        (self.directory / name).mkdir()
        machine = Machine(self, name, cards, user_home or self.directory / name / "home")
        self.machines.append(machine)
        if not user_home:
            machine.project.mkdir(parents=True)
            (machine.user_home / ".local/bin").mkdir(parents=True)
            (machine.user_home / ".local/bin/tsq").symlink_to(BIN / "tsq")
            (machine.user_home / ".profile").write_text(f". ~/.bashrc\nPATH={self._bin}:$PATH\n")
            (machine.user_home / ".bashrc").write_text(f"{NOISE}\nexport FROM_BASHRC=yes\n")
        return machine

    def _sshd(self, machine, *flags):
        settings = {
            "AuthorizedKeysFile": self._key.with_suffix(".pub"),
            "Banner": self.directory / "banner",
            "SetEnv": " ".join(f"{name}={value}" for name, value in machine.variables.items()),
            **dict.fromkeys(("UsePAM", "StrictModes", "PermitUserRC"), "no"),
            "PidFile": "none",
        }
        options = [f"-o{name}={value}" for name, value in settings.items()]
        log = machine.directory / "sshd.log"
        sshd = shlex.join(
            map(str, [SSHD, "-f/dev/null", "-h", self._key, "-E", log, *options, *flags])
        )
        boot = f"hostname {machine.name}; mount -t tmpfs none /run; mkdir /run/sshd; exec {sshd}"
        return ["unshare", "--uts", "--mount", "sh", "-ec", boot]

    def _describe(self, name, setting):
        with self.config.open("a") as file:
            file.write(f"Host {name}\n{setting}\n")

    def host(self, name, cards=0):
        machine = self._machine(name, cards, None)
        number = len(self.machines)
        address, machine.laptop_address = f"10.77.{number}.2", f"10.77.{number}.1"
        machine.network = _with_a_network()
        _ip(
            self._network,
            f"link add to{number} type veth peer name eth0 netns {machine.network.pid}",
            f"address add {machine.laptop_address}/24 dev to{number}",
            f"link set to{number} up",
        )
        _ip(machine.network, f"address add {address}/24 dev eth0", "link set eth0 up")
        log = machine.directory / "sshd.log"
        sshd = self._sshd(machine, "-D", f"-oListenAddress={address}")
        subprocess.Popen([*_in_network_of(machine.network), *sshd], stdin=subprocess.DEVNULL)
        until(lambda: log.exists() and "listening" in log.read_text())
        self._describe(name, f"HostName {address}")
        return machine

    def login_node(self, name, user_home=None):
        """It has this machine's network, where the tests' Slurm is, and listens on no port."""
        machine = self._machine(name, 0, user_home)
        machine.variables["SLURM_CONF"] = os.environ["SLURM_CONF"]
        (self.directory / "direct").touch()
        self._describe(name, f"ProxyCommand {shlex.join(self._sshd(machine, '-i'))}")
        return machine

    def close(self):
        shutil.rmtree(self._sockets)
        for machine in self.machines:
            log = machine.home / "daemon.log"
            assert not (log.exists() and "Traceback" in log.read_text())
