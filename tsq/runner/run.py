"""Runs one attempt, from its `started` marker to its published outcome."""

import os
import socket
import time
from collections.abc import Sequence

from tsq import worktree
from tsq.attempt.directory import Attempt, Spec, Started
from tsq.attempt.written import checkpoint_of
from tsq.core.errors import TsqError
from tsq.core.job.record import DAMAGED_RECORD, Context, Outcome, Stop
from tsq.core.job.searches import UNDECIDED
from tsq.core.output.diagnosis import judge, shows_a_sigkill
from tsq.core.sweep.placeholders import CHECKPOINT, WANDB_FILES, keys_in
from tsq.core.text import inert
from tsq.home import contexts
from tsq.home.paths import Home
from tsq.home.programs import RUNNER, python_path
from tsq.linux import process
from tsq.linux.machine import host_name
from tsq.runner import scripts, spawn, wandb_files
from tsq.runner.beside import end_beside
from tsq.runner.environment import (
    environment,
    wants_port,
    with_placeholders_filled,
)
from tsq.runner.handover import Foreground, Handover
from tsq.runner.orphans import end_orphans
from tsq.runner.revival import Reviver
from tsq.runner.snapshot import SnapshotUse
from tsq.runner.supervisor import Supervisor
from tsq.runner.teardown import end_processes
from tsq.runner.terminal import Console

_SECONDS_BETWEEN_TRIES_TO_PUBLISH = 1
_MOST_OUTPUTS_SEARCHED = 4


def run_attempt(
    attempt: Attempt, handover: Handover, *, foreground: Foreground | None = None
) -> Outcome | None:
    """Take an attempt to its outcome, from wherever it stands. The caller holds its lock.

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
        # The queue may be moved or deleted meanwhile, and a new one have a job with the same id.
        attempt = attempt.through(directory)
        if handover.control is None or attempt.has_control(handover.control):
            return _run_or_clean_up(attempt, handover, foreground)
        return None
    finally:
        os.close(directory)


def _run_or_clean_up(
    attempt: Attempt, handover: Handover, foreground: Foreground | None
) -> Outcome | None:
    spec = attempt.spec()
    if spec is None or attempt.result():
        return None
    started = attempt.started()
    if started is None:
        outcome = _run(attempt, spec, handover, foreground)
    elif handover.control is None:
        return None  # Under Slurm no lock shows that the earlier runner is dead.
    else:
        outcome = end_orphans(attempt, spec._replace(task=attempt.edited(spec.task)), started)
        end_beside(attempt, spec)
        outcome = SnapshotUse(attempt.home, spec).end(outcome)
        _publish(attempt, outcome, handover)
    # After a signal the machine may be going down, which is no time to start anything.
    if outcome is None or outcome.interrupted:
        return outcome
    Reviver(attempt, spec).at_the_end()
    return outcome


def _run(
    attempt: Attempt, spec: Spec, handover: Handover, foreground: Foreground | None
) -> Outcome | None:
    """Run an attempt that has not begun. Return None if another runner begins it first."""
    process.adopt_orphans()
    snapshot = SnapshotUse(attempt.home, spec)
    supervisor = Supervisor(attempt, spec, handover, foreground, snapshot)
    try:
        started = _marker(spec, supervisor)
        if not attempt.mark_started(started):
            return None
        attempt.set_room_aside()
        _execute(attempt, spec, handover, supervisor, snapshot, foreground)
        teardown = end_processes(
            supervisor,
            supervisor.stop_signal,
            supervisor.pid,
            has_console=supervisor.console is not None,
        )
        end_beside(attempt, spec)
        supervisor.output.drain()
        _read_the_last_figures(supervisor)
        outcome = _outcome(supervisor, started, teardown.leftovers)
        if supervisor.stop or supervisor.saw_ctrl_c:
            outcome = teardown.added_to(outcome)
        outcome = snapshot.end(outcome)
        supervisor.tracker.close()
        _publish(attempt, outcome, handover)
        if supervisor.console:  # Once that is closed, the terminal adds carriage returns again.
            supervisor.output.finish_echo()
    finally:
        supervisor.close()
        process.adopt_orphans(False)
    supervisor.output.finish_echo()
    return outcome


def _read_the_last_figures(supervisor: Supervisor) -> None:
    was_cut_off = bool(supervisor.stop) or (supervisor.exit_code or 0) < 0
    supervisor.tracker.finish(was_cut_off)
    supervisor.summariser.finish(was_cut_off)
    supervisor.summariser.note(has_resumed=supervisor.tracker.has_resumed())
    supervisor.summariser.update(supervisor.task, supervisor.tracker.complaints, is_over=True)


def _last_output(supervisor: Supervisor) -> bytes:
    """Return the ends of the log and of any redirected output, the last written last."""
    output = supervisor.output
    printed_at = time.time() - (time.monotonic() - output.last_at)
    redirected = list(supervisor.tracker.ends_of_output()) if supervisor.exit_code else []
    ends = sorted([(printed_at, output.tail()), *redirected])[-_MOST_OUTPUTS_SEARCHED:]
    return b"\n".join(end for _, end in ends)


def _marker(spec: Spec, supervisor: Supervisor) -> Started:
    """Return what the attempt's `started` marker should hold."""
    # A terminal's name is left out, since the next terminal to be opened may get the same.
    pipes = [stream.name for stream in supervisor.output.streams if not stream.is_pty]
    started = Started(time.time(), host_name(), os.getpid(), pipes, reads_limits=True)
    if not spec.task.traits.has_own_queue:
        return started
    devices = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    return started._replace(
        host=os.environ.get("SLURMD_NODENAME"),
        gpus=[int(each) for each in devices if each.isdigit()],
        # A job on several nodes is stopped by scancel, since only that reaches the other nodes.
        reads_stop=os.environ.get("SLURM_JOB_NUM_NODES", "1") == "1",
    )


def _execute(
    attempt: Attempt,
    spec: Spec,
    handover: Handover,
    supervisor: Supervisor,
    snapshot: SnapshotUse,
    foreground: Foreground | None,
) -> None:
    """Run the job until it exits or must stop."""
    sinks = [stream.sink for stream in supervisor.output.streams]
    port: int | None = None
    reservation: socket.socket | None = None
    try:
        context = _load_context(attempt, spec)
        if wants_port(spec.task):
            port, reservation = spawn.reserve_port()
        if UNDECIDED in spec.task.params.values():  # It was told not to wait for its parent.
            raise spawn.LaunchError("its search has not chosen its parameters")
        env = environment(spec, context, port, attempt.home)
        filled_argv: Sequence[str] | None = None
        if spec.task.has_placeholders:
            spec, env = with_placeholders_filled(spec, env, port, _paths(attempt.home, spec))
            filled_argv = spec.task.argv
        spec, env = snapshot.begin(spec, env)
        spec = _with_python_path_kept(attempt.home, spec, env)
        # A snapshot has its commit recorded already.
        head = worktree.Head() if spec.task.snapshot else worktree.head(spec.task.cwd, env)
        setup = spawn.Setup(
            env=env,
            stdout=sinks[0],
            stderr=sinks[-1],
            leases=handover.leases,
            in_foreground=foreground is not None,
            confine=supervisor.memory.before_exec,
        )
        supervisor.tracker.begin(spec, env)
        pid = _start(spec, context, setup, supervisor.console)
    except spawn.LaunchError as error:
        supervisor.request_stop(Stop(inert(str(error)), "launch"))
        return
    finally:
        for sink in sinks:
            os.close(sink)
    supervisor.summariser.note(port=port, argv=filled_argv, commit=head.commit, dirty=head.dirty)
    supervisor.watch(pid)
    if reservation:
        reservation.close()


def _paths(home: Home, spec: Spec) -> dict[str, str]:
    """Return the values of `{tsq.checkpoint}` and the other placeholders for files that it has."""
    task, attempt = spec.task, Attempt(home, spec.job, spec.attempt)
    keys, paths = keys_in([*task.argv, *task.env.values()]), {}
    try:
        if CHECKPOINT in keys:
            paths[CHECKPOINT] = checkpoint_of(attempt.home, (task.template or {}).get("parent", 0))
        if keys.intersection(WANDB_FILES):
            paths |= wandb_files.write(attempt, task, keys)
    except (TsqError, OSError) as error:
        raise spawn.LaunchError(str(error)) from None
    return paths


def _with_python_path_kept(home: Home, spec: Spec, env: dict[str, str]) -> Spec:
    if not (spec.task.track or "TSQ_SNAPSHOT" in env):
        return spec
    own = ":".join(python_path())
    spare_file = f"{Attempt(home, spec.job, spec.attempt).path}/script"
    try:
        argv = scripts.with_python_path_kept(spec.task.argv, spec.task.cwd, own, spare_file)
    except OSError as error:
        raise spawn.LaunchError(f"cannot write {spare_file}: {error.strerror}") from None
    return spec._replace(task=spec.task._replace(argv=argv))


def _load_context(attempt: Attempt, spec: Spec) -> Context:
    """Return what the job inherits from its submitter. Raise LaunchError if either is damaged."""
    if not spec.task.argv:
        raise spawn.LaunchError(DAMAGED_RECORD)
    context = contexts.load(attempt.home, spec.task.context)
    if context is None:
        raise spawn.LaunchError(f"its environment in {attempt.home.contexts} is unreadable")
    return context


def _start(spec: Spec, context: Context, setup: spawn.Setup, console: Console | None) -> int:
    """Start the job's first process, on the console's terminal if any, and return its pid."""
    if console is None:
        return spawn.spawn(spec, context, setup)
    with console.launching() as detach:
        spawn.spawn(spec, context, setup._replace(stdin=console.pty.theirs, detach=detach))
    return console.job_pid


def _outcome(supervisor: Supervisor, started: Started, leftovers: Sequence[str]) -> Outcome:
    """Return how the attempt ended, once all its processes have."""
    exit_code = killed_by = None
    if supervisor.exit_code is not None and supervisor.exit_code < 0:
        killed_by = -supervisor.exit_code
    else:
        exit_code = supervisor.exit_code
    ending = Outcome(
        "failed",  # Until `judge` has decided.
        time.time(),
        reason=supervisor.warning,
        exit_code=exit_code,
        signal=killed_by,
        started_at=started.at,
        host=started.host,
        pid=supervisor.pid,
        runner_pid=started.runner_pid,
        usage=supervisor.usage.totals,
        leftovers=leftovers,
        interrupted=supervisor.interrupted,
        elapsed=supervisor.elapsed,
    )
    stop = _why_stopped(supervisor, ending)
    tail = _last_output(supervisor)
    outcome = judge(supervisor.task, ending, stop, tail)
    if (failure := supervisor.background.failure) and not stop:
        outcome = outcome._replace(reason=f"{failure.name}, in the background: {outcome.reason}")
    if outcome.state == "failed" and outcome.cause in (None, "fatal_output"):
        was_killed = stop is None and shows_a_sigkill(ending, tail)
        if reason := supervisor.memory.explain_kill(was_killed):
            return outcome._replace(cause="host_oom", reason=reason, blame="job")
    return outcome


def _why_stopped(supervisor: Supervisor, ending: Outcome) -> Stop | None:
    """Return the stop that explains the job's end, or None if the job simply ended."""
    if supervisor.stop:
        return supervisor.stop
    if (ending.exit_code or ending.signal) and supervisor.saw_ctrl_c:
        return Stop("interrupted from the terminal")
    # A match of --fail-on fails even a job that has ended by itself. One of --fail-fast does not,
    # since a traceback that the job caught is no failure.
    return supervisor.limits.matched


def _publish(attempt: Attempt, outcome: Outcome, handover: Handover) -> None:
    """Give up the job's cards, write its outcome, and wake the daemon."""
    # Before the outcome, or the daemon would find its own job's card leased by a stranger.
    for lease in handover.leases:
        os.close(lease)
    while attempt.exists():
        try:
            attempt.publish(outcome)
            break
        except OSError:
            # The disk is full, and nothing else knows the exit code.
            time.sleep(_SECONDS_BETWEEN_TRIES_TO_PUBLISH)
    if handover.control is not None:
        attempt.remove_control()
        os.close(handover.control)  # This wakes the daemon.
    attempt.sync_result()  # Only now, so that the next job does not wait for the disk.
