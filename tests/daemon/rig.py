"""Runs real daemons within the test's process, on a clock that only the test moves.

The index, the attempts' directories, the leases and the notices are real, and commands go through
the real `Queue`. But nothing sleeps and no process is started: the test says how each job ends and
what the cards show. A daemon gets a cycle only when it would have woken by itself, so a test also
fails if the daemon forgets to ask for one.
"""

import contextlib
import json
import math
import os
import subprocess
import time
from types import SimpleNamespace

import psutil
import pytest

from tests.daemon.processes import Launcher, Probe, Process, Runner
from tests.support import nvml
from tsq import Queue, TsqError, UsageError
from tsq.attempt.directory import Attempt
from tsq.client import connection
from tsq.core.gpu.cards import GpuProcess, Reading, Scan
from tsq.daemon import host_memory, loop, shared
from tsq.daemon.socket import Message
from tsq.daemon.wakeups import Wakeups
from tsq.home import presence
from tsq.linux import memory_limits
from tsq.protocol import wire
from tsq.sharing import leases, notices, postings

CARD_SIZE = 24 * nvml.GIB
HOST_MEMORY = 23 * nvml.GIB
SECONDS_PER_CYCLE = 0.001
MOST_CYCLES_IN_A_ROW = 100
FIRST_UID = 5000


class Request:
    """What the daemon's socket makes of a connection."""

    def __init__(self, message):
        self.message, self.pid, self.arrived_at = message, os.getpid(), time.monotonic()
        self.awaits_reply = True
        self.result = self.error = None

    def answer(self, result, descriptors=()):
        self.awaits_reply, self.result = False, result

    def refuse(self, error, *, usage=False):
        if self.awaits_reply:
            self.awaits_reply, self.error = False, (UsageError if usage else TsqError)(error)


class SleeplessWakeups(Wakeups):
    """Tells whether the daemon would be awake, where the real one would block until then."""

    due_at = 0.0

    def wake_in(self, seconds):
        self.due_at = min(self.due_at, time.monotonic() + seconds)

    def watch(self, descriptor, callback, writable=False):
        def wake():
            self.wake_in(0)
            callback()

        super().watch(descriptor, wake, writable)

    def is_due(self):
        super().wake_in(0)
        self.sleep()
        return self.due_at <= time.monotonic()


class RigQueue(Queue):
    """One user's queue, with its daemon. Each command returns once all daemons have settled."""

    def __init__(self, machine, user, uid):
        super().__init__(machine.directory / user)
        self.machine, self.user, self.uid = machine, user, uid
        self.is_frozen = False  # Its daemon then gets no cycle.
        self.runners = {}  # By job.
        self.hooks = []  # What each hook was told to do.
        self.hook_status = 0  # With None, hooks never end.
        self.settings_path = machine.directory / f"{user}.toml"
        self._requests, self._probe = [], None
        self.home.create()
        self._lock = presence.take_lock(self.home)
        with self.as_its_daemon():
            self._daemon = loop.Daemon(self.home, self._lock)
        self.index, self.wakeups = self._daemon._shared.index, self._daemon._shared.wakeups

    # What a test does

    def settings(self, text):
        self.settings_path.write_text(text)
        self.cycle()
        self.machine.settle()

    def put(self, **options):
        """Adds a job, or a sweep, and returns the first id."""
        words = [f"{{{key}}}" for key in options.get("param", ())]
        return self.submit(["true", *words], options)["ids"][0]

    def sweep_of(self, size, **options):
        return self.put(param={"n": range(size)}, **options)

    def end(self, job, state="succeeded", **fields):
        self.runners.pop(job).end(state, **fields)
        self.machine.settle()

    def fail(self, job, **fields):
        self.end(job, "failed", exit_code=1, **fields)

    def obey(self, job):
        """Ends a job as its runner does after a request to stop."""
        stop = self.runners[job].stop
        assert stop, f"job {job} was not asked to stop"
        self.end(job, stop.state, cause=stop.cause, reason=stop.reason)

    def cancel(self, job):
        self.kill(job)
        self.obey(job)

    def use(self, job, size):
        """Has a job use so much of its first card, which a scan has yet to show."""
        card, runner = self.index.job(job).launch.gpus[0], self.runners[job].pid
        others = [each for each in self.machine.cards[card].processes if each.runner != runner]
        own = [GpuProcess(runner, size, uid=self.uid, runner=runner)] if size else []
        self.machine.set_processes(card, others + own)

    def run_out_of_memory(self, job):
        self.use(job, 0)
        self.fail(job, cause="cuda_oom", reason="CUDA out of memory", blame="job")

    def serve(self, job, port=8000):
        """Makes a server ready. Only a look at its files tells the daemon, so time passes."""
        self.runners[job].report_ready(port)
        self.machine.pass_time(1.1)

    # What a test sees

    def states(self):
        return [job.state for job in self.index.jobs(self.index.matching())]

    def running(self):
        return sorted(self.runners)

    def stopping(self):
        return [job for job in self.running() if self.runners[job].stop]

    def reason(self, job):
        return self.job(job).reason or ""

    def causes(self, job):
        return [attempt["cause"] for attempt in self.show(job)["attempts"]]

    def sql(self, statement):
        """Reads through the daemon's own connection, so it sees what is not committed yet."""
        return self.index._run(statement).fetchall()

    # The daemon

    def cycle(self, *requests):
        """Gives the daemon one cycle, and plays the processes that it has turned to."""
        self._requests = [each for each in (*self._requests, *requests) if each.awaits_reply]
        self.wakeups.due_at = math.inf
        with self.as_its_daemon():
            self._daemon.cycle(self._requests)
        for job, number, descriptors in self._launcher.receive():
            assert job not in self.runners, f"job {job} runs twice"
            self.runners[job] = Runner(Attempt(self.home, job, number), descriptors)
        if self._probe:
            self._probe.answer(Scan(self.machine.cards, no_driver=not self.machine.cards))
        self.machine.now += SECONDS_PER_CYCLE

    @contextlib.contextmanager
    def as_its_daemon(self):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TSQ_CONFIG", str(self.settings_path))
            patch.setattr(os, "getuid", lambda: self.uid)
            patch.setattr(os, "geteuid", lambda: self.uid)
            patch.setattr(subprocess, "Popen", self._start_process)
            yield

    def _start_process(self, argv, stdin, **_):
        command = " ".join(argv)
        if "tsq.runner" in command:
            self._launcher = Launcher(stdin)
            return self._launcher
        if "tsq.hook" in command:
            self.hooks.append(json.loads(os.pread(stdin, 1 << 20, 0)))
            if self.hook_status is not None:
                self.wakeups.wake_in(0)  # As SIGCHLD would.
            return Process(self.hook_status)
        if "tsq.probe.canary" in command:  # It gives no verdict, as on a machine without CUDA.
            self.wakeups.wake_in(0)
            return Process(0)
        assert "tsq.probe" in command
        self._probe = Probe()
        return self._probe

    def close(self):
        for runner in self.runners.values():
            runner.close()
        self.wakeups.is_due()  # The daemon then closes its ends of the FIFOs.
        if self._probe:
            self._probe.kill()
        self._launcher.socket.close()
        self.index.close()
        os.close(self._lock)


class Machine:
    """The clock, the cards and the lease directory that the queues share."""

    def __init__(self, directory, patch):
        self.directory, self.lease_directory = directory, str(directory / "leases")
        self.now = 1_800_000_000.0
        self.cards = []
        self._queues = {}  # By the path of their home.
        self._notice_owners = {}
        self._idle_pipe = os.pipe()

        patch.setenv("TSQ_LEASE_DIR", self.lease_directory)
        patch.setattr(time, "time", lambda: self.now)
        patch.setattr(time, "monotonic", lambda: self.now)
        patch.setattr(shared, "Wakeups", SleeplessWakeups)
        # The real ones would take over this process's signals, and listen on a socket.
        no_signals = SimpleNamespace(descriptor=self._idle_pipe[0])
        patch.setattr(loop, "SignalPipe", lambda *_: no_signals)
        patch.setattr(loop, "Listener", lambda *_: None)
        patch.setattr(connection, "exchange", self._exchange)
        patch.setattr(presence, "daemon_pid", lambda home: os.getpid())
        patch.setattr(leases, "user_name", self._user_name)
        memory = SimpleNamespace(available=HOST_MEMORY - nvml.GIB)
        patch.setattr(psutil, "virtual_memory", lambda: memory)
        patch.setattr(memory_limits, "limits", list)
        for module in (memory_limits, host_memory):
            patch.setattr(module, "total_memory", lambda: HOST_MEMORY)
        self._stamp_notices(patch)

    def _stamp_notices(self, patch):
        """The kernel would give each notice the real time and the real user."""
        post, read = postings.Poster.post, notices.Reader.read

        def post_stamped(publisher, content):
            post(publisher, content)
            os.utime(f"{self.lease_directory}/{publisher.name}", (self.now, self.now))
            self._notice_owners[publisher.name] = os.geteuid()

        def read_stamped(reader):
            found = read(reader).items()
            return {name: each._replace(uid=self._notice_owners[name]) for name, each in found}

        patch.setattr(postings.Poster, "post", post_stamped)
        patch.setattr(notices.Reader, "read", read_stamped)
        # A listing that seemed costly would be put off, and a new notice seen late.
        patch.setattr(time, "process_time", lambda: 0.0)

    def _user_name(self, uid):
        return next((each.user for each in self._queues.values() if each.uid == uid), "stranger")

    def _exchange(self, home, encoded, *_):
        request = Request(Message(**wire.decode(encoded)))
        self._queues[home.path].cycle(request)
        self.settle()
        assert not request.awaits_reply, "the daemon has not answered"
        if request.error:
            raise request.error
        return request.result, []

    def install_cards(self, count):
        self.cards = [
            Reading(card, nvml.uuid(card), f"0000:0{card}:00.0", "Fake", CARD_SIZE, 0, CARD_SIZE, 0)
            for card in range(count)
        ]

    def set_card(self, card, **fields):
        self.cards[card] = self.cards[card]._replace(**fields)

    def use_card(self, card, size):
        """Has a process use so much of a card. With 0, none does."""
        self.set_processes(card, [GpuProcess(os.getpid(), size)] if size else [])

    def set_processes(self, card, processes):
        size = sum(each.memory for each in processes)
        self.set_card(card, processes=processes, memory_used=size, memory_free=CARD_SIZE - size)

    def site_settings(self, text):
        (self.directory / "site.toml").write_text(text)
        for queue in self._awake():
            queue.cycle()
        self.settle()

    def new_queue(self, user):
        queue = RigQueue(self, user, FIRST_UID + len(self._queues))
        self._queues[queue.home.path] = queue
        self.settle()
        return queue

    def _awake(self):
        return [queue for queue in self._queues.values() if not queue.is_frozen]

    def settle(self):
        """Gives cycles until every daemon would be asleep."""
        for _ in range(MOST_CYCLES_IN_A_ROW):
            due = [queue for queue in self._awake() if queue.wakeups.is_due()]
            if not due:
                return
            for queue in due:
                queue.cycle()
        pytest.fail("a daemon never goes to sleep")

    def pass_time(self, seconds):
        """Moves the clock on, stopping at each moment for which a daemon has asked."""
        end = self.now + seconds
        self.settle()
        while self.now < end:
            self.now = min([end, *(queue.wakeups.due_at for queue in self._awake())])
            self.settle()

    def close(self):
        for queue in self._queues.values():
            queue.close()
        for descriptor in self._idle_pipe:
            os.close(descriptor)


def refusal(command, *arguments, **options):
    """Returns the message with which the command is refused."""
    with pytest.raises(TsqError) as raised:
        command(*arguments, **options)
    return str(raised.value)
