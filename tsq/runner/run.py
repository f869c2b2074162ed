"""Runs one attempt, from its marker to its result."""

import os
import time
from functools import partial

import psutil

from tsq import worktree
from tsq.attempt.directory import Attempt, Live, Spec, Started
from tsq.attempt.observe import lost
from tsq.core.errors import TsqError
from tsq.core.job.record import DAMAGED_RECORD, Outcome, Stop
from tsq.core.output.diagnosis import judge, shows_a_sigkill
from tsq.core.text import inert
from tsq.home import contexts, presence
from tsq.home.programs import RUNNER
from tsq.home.startup import start_daemon
from tsq.linux import process, tree
from tsq.linux.machine import host_name
from tsq.runner import snapshot, spawn
from tsq.runner.environment import environment, wants_port, with_placeholders_filled
from tsq.runner.supervisor import Foreground, Handover, Supervisor
from tsq.runner.teardown import end_processes, is_part_of, is_tsq


class _Orphans:
    """What a dead runner left. `env -i` and retitling lose the token, so its pipes count too."""

    def __init__(self, spec: Spec, started: Started, live: Live) -> None:
        self._token, self._pipes, self._live = spec.launch.token, set(started.pipes), live
        self._deadline = time.monotonic() + spec.task.grace
        self._known: set[psutil.Process] = set()

    def _belongs(self, candidate: psutil.Process) -> bool:
        return (
            candidate in self._known
            or is_part_of(candidate, self._token, self._live)
            or bool(self._pipes & tree.output_names(candidate))
        )

    def processes(self) -> list[psutil.Process]:
        found = list(filter(tree.is_alive, tree.search(self._belongs, is_tsq)))
        self._known = set(found)
        return found

    def grace_deadline(self) -> float:
        return self._deadline

    def pause(self, seconds: float) -> None:
        time.sleep(seconds)


def _end_orphans(attempt: Attempt, spec: Spec, started: Started) -> Outcome:
    leftovers = end_processes(_Orphans(spec, started, attempt.live()), spec.task.stop_signal, None)
    what = "its runner died" if started.runner_pid else "its directory was deleted while it ran"
    reason = f"{what}, so its exit code is not known"
    return lost(attempt, "runner_died", reason)._replace(leftovers=leftovers)


def _marker(spec: Spec, supervisor: Supervisor) -> Started:
    # Not a terminal's name, which the next one to be opened may get.
    pipes = [stream.name for stream in supervisor.output.streams if not stream.is_pty]
    started = Started(time.time(), host_name(), os.getpid(), pipes, reads_limits=True)
    if not spec.task.traits.has_own_queue:
        return started
    devices = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    gpus = [int(each) for each in devices if each.isdigit()]
    is_alone = os.environ.get("SLURM_JOB_NUM_NODES", "1") == "1"  # Only scancel reaches the others.
    return started._replace(host=os.environ.get("SLURMD_NODENAME"), gpus=gpus, reads_stop=is_alone)


def _execute(
    attempt: Attempt,
    spec: Spec,
    handover: Handover,
    supervisor: Supervisor,
    foreground: Foreground | None,
) -> dict[str, str]:
    """Run the job until it exits or must stop. Returns the environment that it had."""
    sinks = [stream.sink for stream in supervisor.output.streams]
    reservation = None
    try:
        if not spec.task.argv:
            raise spawn.LaunchError(DAMAGED_RECORD)
        if (context := contexts.load(attempt.home, spec.task.context)) is None:
            raise spawn.LaunchError(f"its environment in {attempt.home.contexts} is unreadable")
        snapshot.prepare(spec.task)
        port, reservation = spawn.reserve_port() if wants_port(spec.task) else (None, None)
        result_file = Attempt(attempt.home, spec.job, spec.attempt).result_file
        env = environment(spec, context, port, result_file)
        if spec.task.has_placeholders:
            spec, env = with_placeholders_filled(spec, env, port)
        commit, dirty = (None, None) if spec.task.snapshot else worktree.head(spec.task.cwd, env)
        argv = spec.task.argv if spec.task.has_placeholders else None
        how = handover.leases, bool(foreground), supervisor.memory.before_exec
        start = partial(spawn.spawn, spec, context, env, sinks, *how)
        if console := supervisor.console:
            with console.launching() as detach:
                start(console.theirs, detach)
        pid = console.job if console else start()
    except spawn.LaunchError as error:
        supervisor.request_stop(Stop(inert(str(error)), "launch"))
        return {}
    finally:
        for sink in sinks:
            os.close(sink)
    supervisor.summariser.note(port=port, argv=argv, commit=commit, dirty=dirty)
    supervisor.watch(pid)
    if reservation:
        reservation.close()
    return env


def _outcome(supervisor: Supervisor, started: Started, leftovers: list[str]) -> Outcome:
    status = supervisor.wait_status
    code = None if status is None else os.waitstatus_to_exitcode(status)
    ending = Outcome(
        "failed",
        time.time(),
        reason=supervisor.warning,
        exit_code=code if code is not None and code >= 0 else None,
        signal=-code if code is not None and code < 0 else None,
        started_at=started.at,
        host=started.host,
        pid=supervisor.pid,
        runner_pid=started.runner_pid,
        usage=supervisor.usage.totals,
        leftovers=leftovers,
        interrupted=supervisor.interrupted,
        elapsed=supervisor.elapsed,
    )
    stop = supervisor.stop
    if not stop and code and supervisor.saw_ctrl_c:
        stop = Stop("interrupted from the terminal")
    elif not stop:
        stop = supervisor.limits.matched  # A caught traceback is no failure, but this is.
    outcome = judge(supervisor.task, ending, stop, supervisor.output.tail())
    if outcome.state == "failed" and outcome.cause in (None, "fatal_output"):
        was_killed = not stop and shows_a_sigkill(ending, supervisor.output.tail())
        if reason := supervisor.memory.kernels_kill(was_killed):
            return outcome._replace(cause="host_oom", reason=reason, blame="job")
    return outcome


def _publish(attempt: Attempt, outcome: Outcome, handover: Handover) -> None:
    # Before the result, or the daemon would find its own job's card leased by a stranger.
    for lease in handover.leases:
        os.close(lease)
    while attempt.exists():
        try:
            attempt.publish(outcome)
            break
        except OSError:
            time.sleep(1)  # The disk is full, and nothing else knows the exit code.
    if handover.control is not None:
        attempt.remove_control()
        os.close(handover.control)  # This wakes the daemon.


def _revive_daemon(attempt: Attempt, spec: Spec) -> None:
    home = attempt.home
    if presence.autostart_allowed() and presence.has_crashed(home):
        context = contexts.load(home, spec.task.context)
        if context and context.env.get("TSQ_AUTOSTART") != "0":
            try:
                start_daemon(home)
            except TsqError:
                pass  # The next command meets the same error, and has someone to tell.


def run_attempt(
    attempt: Attempt, handover: Handover, *, foreground: Foreground | None = None
) -> Outcome | None:
    """Take an attempt to its result, from wherever it is. The caller holds its lock.

    Every ending passes through here in one order: signal, wait, kill, drain, publish. A call for an
    attempt whose runner died ends what is left of it. None means that there was nothing to do: it
    has ended already, or another runner has it.
    """
    process.set_name(RUNNER)
    try:
        directory = os.open(attempt.path, os.O_RDONLY | os.O_DIRECTORY)
    except FileNotFoundError:
        return None
    try:
        # The queue may be moved or deleted under it, and a new one have a job of the same id.
        attempt = attempt.through(directory)
        if handover.control is None or attempt.has_control(handover.control):
            return _run(attempt, handover, foreground)
        return None
    finally:
        os.close(directory)


def _run(attempt: Attempt, handover: Handover, foreground: Foreground | None) -> Outcome | None:
    spec = attempt.spec()
    if spec is None or attempt.result():
        return None
    if started := attempt.started():
        if handover.control is None:
            return None
        outcome = _end_orphans(attempt, spec._replace(task=attempt.edited(spec.task)), started)
        _publish(attempt, outcome, handover)
    else:
        process.adopt_orphans()
        supervisor = Supervisor(attempt, spec, handover, foreground)
        try:
            started = _marker(spec, supervisor)
            if not attempt.mark_started(started):
                return None
            attempt.set_room_aside()
            env = _execute(attempt, spec, handover, supervisor, foreground)
            leftovers = end_processes(supervisor, supervisor.stop_signal, supervisor.pid)
            supervisor.output.drain()
            supervisor.summariser.update(supervisor.output.tail, is_over=True)
            snapshot.restore_environments(spec.task, env)
            outcome = _outcome(supervisor, started, leftovers)
            _publish(attempt, outcome, handover)
            if supervisor.console:  # Before the terminal adds its own carriage returns again.
                supervisor.output.finish_echo()
        finally:
            supervisor.close()
            process.adopt_orphans(False)
        supervisor.output.finish_echo()
    # After a signal the machine may be going down, which is no time to start anything.
    if spec.task.traits.uses_this_machine and not outcome.interrupted and attempt.is_in_place():
        _revive_daemon(attempt, spec)
    return outcome
