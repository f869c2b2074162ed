"""Drives the installed command against a private queue."""

import contextlib
import fcntl
import json
import os
import pwd
import signal
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import psutil

from tsq import Queue, TsqError
from tsq.client.index import read_index
from tsq.client.status import current
from tsq.home import presence
from tsq.index import schema
from tsq.linux import tree

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent
PATIENCE = 40
# Ends a shell line that has set a trap. The child prints, so a signal cannot meet it half forked.
READY_THEN_SLEEP = "(echo ready; exec sleep 600) & wait"


def until(condition, timeout=PATIENCE):
    """Returns the condition's first true value."""
    give_up_at, pause = time.monotonic() + timeout, 0.01
    while not (value := condition()):
        assert time.monotonic() < give_up_at, "the condition never came true"
        time.sleep(pause)
        pause = min(1.2 * pause, 0.2)  # A long wait leaves the cores to what it waits for.
    return value


def alive(pid):
    try:
        return tree.is_alive(psutil.Process(pid))
    except psutil.NoSuchProcess:
        return False


def name_of(process):
    try:
        return process.name()
    except psutil.Error:
        return ""


def is_frozen(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_STOPPED
    except psutil.NoSuchProcess:
        return False


def kill(pid, number=signal.SIGKILL):
    os.kill(pid, number)
    until(lambda: not alive(pid))


class Gate:
    """Jobs wait at it, without polling, until the test opens it."""

    def __init__(self, path):
        self._file = path.open("w")
        fcntl.flock(self._file, fcntl.LOCK_EX)
        self.argv = ["flock", "-s", str(path), "true"]
        self.line = " ".join(self.argv)

    def open(self):
        self._file.close()


class Tsq:
    def __init__(self, directory, home):
        self.directory, self.home = directory, home
        self.queue = Queue(home)
        self.program = BIN / "tsq"
        self.expects_tracebacks = self.has_damaged_index = False
        self._gates = []

    def _command(self, words, env):
        merged = {**os.environ, "TSQ_HOME": str(self.home), **(env or {})}
        argv = [word if isinstance(word, bytes) else str(word) for word in (self.program, *words)]
        return argv, {name: value for name, value in merged.items() if value is not None}

    def __call__(self, *words, status=0, env=None, text=True, **options):
        argv, env = self._command(words, env)
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        done = subprocess.run(argv, env=env, capture_output=True, text=text, timeout=120, **options)
        assert status is None or done.returncode == status, done.stderr
        if words and words[0] in ("wait", "run"):
            self.catch_up()
        return done

    def spawn(self, *words, env=None, **options):
        argv, env = self._command(words, env)
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(argv, env=env, text=True, **pipes | options)

    def refuses(self, *words, status=1, **options):
        """The one line of the error."""
        done = self(*words, status=status, **options)
        assert done.stdout == ""
        assert done.stderr.startswith("tsq: ")
        assert done.stderr.count("\n") == 1, done.stderr
        return done.stderr

    def json(self, *words, **options):
        # Options end at the first word of a job's command.
        words = ("add", "--json", *words[1:]) if words[0] == "add" else (*words, "--json")
        return json.loads(self(*words, **options).stdout)

    def add(self, *words, **options):
        return int(self("add", *words, **options).stdout)

    def shell(self, line, *words, **options):
        return self.add(*words, "--shell", line, **options)

    def python(self, source, *words, **options):
        return self.add(*words, sys.executable, "-c", source, **options)

    def job(self, number):
        return self.queue.job(number)

    def log(self, number):
        return self.queue.log(number).decode() if self.job(number).log else ""

    def wait(self, jobs, timeout=PATIENCE):
        """Like `Queue.wait`, but returns only once the daemon has committed the endings."""
        self.queue.wait(jobs, timeout=timeout)
        self.catch_up()
        return self.queue.wait(jobs, timeout=timeout)

    def becomes(self, number, state):
        """Waits until the daemon has committed this state, which the job must then stay in."""
        until(lambda: self.job(number).state == state)
        self.catch_up()

    def end_once_sampled(self, number, timeout=PATIENCE):
        """Lets a job end once its runner has measured it, which is when its progress appears.

        The job must print `step 1/2` when it is to be measured, and then wait for the file `end`.
        """
        until(lambda: (job := self.job(number)).progress or job.finished, timeout)
        Path("end").touch()
        return self.wait(number, timeout)

    def started(self, number):
        return until(lambda: (job := self.job(number)).pid and job)

    def prints(self, number, text):
        until(lambda: text in self.log(number))

    def says(self, number, text):
        """Waits until the job's reason holds this text."""
        with contextlib.suppress(AssertionError):
            return until(lambda: text in ((job := self.job(number)).reason or "") and job)
        raise AssertionError(f"expected {text!r}, but job {number} is {self.job(number)}")

    def gate(self):
        self._gates.append(Gate(self.directory / f"gate-{self.home.name}-{len(self._gates)}"))
        return self._gates[-1]

    def settings(self, text):
        path = Path(os.environ["TSQ_CONFIG"])
        path.with_suffix(".new").write_text(text)
        path.with_suffix(".new").rename(path)

    @property
    def daemon(self):
        return presence.daemon_pid(self.queue.home)

    def fill_disk(self):
        """Only for the `small_disk` fixture."""
        assert os.path.ismount(self.home.parent)
        filler = self.home.parent / "filler"
        subprocess.run(f"cat /dev/zero > {filler}", shell=True, stderr=subprocess.DEVNULL)
        return filler

    def kill_daemon(self):
        kill(self.daemon)

    def helpers(self, name):
        return [each for each in psutil.Process(self.daemon).children() if name_of(each) == name]

    def _has_endings_to_commit(self):
        home = self.queue.home
        with contextlib.suppress(TsqError), read_index(home) as index:
            return any(current(home, index, job).state != job.state for job in index.running())
        return False

    def _can_commit(self):
        """False if the test has killed or frozen the daemon, or has filled its disk."""
        daemon = self.daemon
        if not daemon or daemon < 0 or is_frozen(daemon):
            return False
        return not presence.read_status(self.queue.home).get("trouble")

    def catch_up(self):
        """Waits for the daemon, since a client sees an ending before that has committed it."""
        until(lambda: not (self._can_commit() and self._has_endings_to_commit()))

    def await_daemon(self):
        """Waits until the queue's first daemon listens. Its socket exists a moment earlier."""
        until(lambda: presence.read_status(self.queue.home))

    def sql(self, statement, *values):
        self.catch_up()
        with contextlib.closing(sqlite3.connect(self.home / "index.db")) as index, index:
            return index.execute(statement, values).fetchall()

    def check_invariants(self):
        log = self.home / "daemon.log"
        if log.exists() and not self.expects_tracebacks:
            assert "Traceback" not in log.read_text()
        if (self.home / "index.db").exists() and not self.has_damaged_index:
            if self.sql("PRAGMA user_version")[0][0] < schema.FORMAT:
                return
            counted = self.sql("SELECT fold, state, count(*) FROM jobs GROUP BY 1, 2")
            assert counted == self.sql("SELECT * FROM tallies WHERE jobs ORDER BY 1, 2")
            assert not self.sql(
                "SELECT id FROM jobs WHERE (state IN ('queued', 'held', 'running')) != "
                "(outcome IS NULL) OR (outcome IS NULL) != (ended_at IS NULL) "
                "OR (state = 'running' AND launch IS NULL) OR (state = 'queued' AND launch NOTNULL)"
            )
            assert not self.sql(
                "SELECT id FROM jobs WHERE state IN ('queued', 'held') AND blocked != "
                "EXISTS (SELECT 1 FROM dependencies JOIN gates ON gates.id = gate "
                "WHERE job = jobs.id AND status != 'met')"
            )
            assert not self.sql("SELECT id FROM gates EXCEPT SELECT gate FROM dependencies")
            assert not self.sql("PRAGMA foreign_key_check")


class Neighbour(Tsq):
    """Another Unix user's queue. Only its commands change it."""

    def __init__(self, name, place, program):
        self.user = pwd.getpwnam(name)
        super().__init__(place, place / name / "queue")
        self.program = program
        self._identity = {"user": self.user.pw_uid, "group": self.user.pw_gid, "extra_groups": []}

    def __call__(self, *words, env=None, **options):
        own = {"HOME": str(self.home.parent), "PATH": os.defpath}
        own |= {"TSQ_CONFIG": str(self.directory / "config.toml")}
        own |= dict.fromkeys(("XDG_STATE_HOME", "XDG_CONFIG_HOME"))
        options = {"cwd": self.directory, "umask": 0o077, **self._identity, **options}
        return super().__call__(*words, env=own | (env or {}), **options)


def end_descendants(is_spared):
    """The test process adopts orphans, so all that a test started is still below it."""
    while found := tree.descendants(is_spared):
        tree.send(found, signal.SIGKILL)
        for process in found:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(process.pid, os.WNOHANG)
        time.sleep(0.005)
