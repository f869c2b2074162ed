"""Runs attempts through sbatch, with the same runner and the same directory as local ones.

An attempt's lock is held from the making of its directory until sbatch exits: first by the daemon,
and then by sbatch. So after a crash, a free lock means that no submission is under way, and squeue
can tell if there was one.
"""

import contextlib
import dataclasses
import math
import os
import shutil
import time
from collections.abc import Collection, Mapping, Sequence

from tsq.attempt.directory import Attempt, Spec
from tsq.attempt.observe import observe
from tsq.core.errors import NewerFormat, TsqError, UsageError
from tsq.core.job.events import Finish, LateResult, NeverRan, Observe
from tsq.core.job.record import SUBMITTING, Outcome, Record, Stop, Task
from tsq.core.slurm import answers, translation
from tsq.core.slurm.options import sites_gpu_type
from tsq.core.text import quote, to_bytes
from tsq.core.units import DAY
from tsq.daemon.backends import slurm_checks, slurm_tools
from tsq.daemon.backends.base import News
from tsq.daemon.child import Child
from tsq.daemon.shared import Shared
from tsq.daemon.socket import Request
from tsq.home import contexts, programs
from tsq.linux import files, resource_limits

_SUBMISSIONS_AT_ONCE = 4
# A runner gets so long to find a request to stop on a shared filesystem, and to write its outcome.
_SECONDS_TO_NOTICE = 10
# While Slurm has a job, the daemon wakes this often. The files are looked at a little sooner than
# that, so that each such waking finds a look due.
_SECONDS_BETWEEN_CYCLES = 1
_SECONDS_BETWEEN_LOOKS = 0.9
_SECONDS_TO_WATCH_A_LOST_JOB = 7 * DAY
_TOKEN_CHARACTERS_IN_A_NAME = 12

# The batch script. Its arguments are the attempt's directory and the runner's command, so no text
# of the user's is in it. Without `exec`, Slurm would kill the runner when the shell died.
_SCRIPT = f"""#!/bin/sh
directory=$1; shift
[ -r "$directory/spec.json" ] && [ -w "$directory" ] || exit {translation.NO_DIRECTORY}
exec >>"$directory/slurm.log" 2>&1
[ -x "$1" ] && [ -r {quote(programs.__file__)} ] || exit {translation.NO_INSTALLATION}
exec "$@"
"""


@dataclasses.dataclass
class _Submission:
    """What the daemon remembers of one attempt that it gives to Slurm. Its times are monotonic."""

    job: Record
    lock: int | None = None  # The attempt's lock, while the attempt waits for its sbatch.
    sbatch: Child | None = None
    submitted_by: float | None = None  # A listing begun after this shows the job, if Slurm has it.
    ended_at: float | None = None  # When Slurm was done with it, or its runner last showed life.
    heartbeat: float | None = None  # The runner's, as last seen.
    stop: Stop | None = None  # The request to stop that was last passed on.
    cancel_at: float = math.inf  # When scancel takes over from the runner.


def _name(job: Record) -> str:
    """Return the attempt's job name in Slurm, by which it is found if sbatch gave no id."""
    assert job.launch
    return f"tsq-{job.id}-{job.launch.token[:_TOKEN_CHARACTERS_IN_A_NAME]}"


def _note_on(listed: translation.SlurmJob, has_started: bool) -> str | None:
    """Return what to tell the user of a job that Slurm still has, or None if it simply runs."""
    if has_started and listed.state == "RUNNING":
        return None
    if listed.state == "PENDING" and listed.reason != "None":
        return f"Slurm: {listed.reason}"
    return f"Slurm: {listed.state.lower()}"


class SlurmBackend:
    """The `Backend` for Slurm. It follows each job by its directory and by squeue."""

    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        self._controller = slurm_tools.Controller(shared)
        self._submissions: dict[str, _Submission] = {}  # By their job name in Slurm.
        # These three are of the present cycle.
        self._seen: set[str] = set()  # The names of the attempts that are still running.
        self._to_cancel: set[str] = set()  # Slurm's ids.
        self._looks_at_all = True
        self._look_at_all_at = 0.0
        self._late_results_at = 0.0

    def admit(
        self, request: Request, task: Task, given: Collection[str], env: Mapping[str, str]
    ) -> list[str]:
        return slurm_checks.admit(self._shared, self._controller, request, task, given, env)

    def begin_cycle(self, must_be_current: bool) -> None:
        self._seen, self._to_cancel = set(), set()
        # Files on a shared filesystem are not looked at for every local job that starts or ends.
        has_new_answer = self._controller.collect()
        is_due = time.monotonic() >= self._look_at_all_at
        self._looks_at_all = has_new_answer or must_be_current or is_due
        if self._looks_at_all:
            self._look_at_all_at = time.monotonic() + _SECONDS_BETWEEN_LOOKS

    def start(self, job: Record, leases: Sequence[int]) -> None:
        spec = Spec.of(job, self._shared.settings.notify.stuck_after)
        lock = self._shared.close_after_cycle(Attempt.of(self._shared.home, job).create(spec))
        self._seen.add(_name(job))
        self._shared.log_on_commit("job %d goes to Slurm", job.id)

        def await_sbatch() -> None:
            self._submissions[_name(job)] = _Submission(job, lock=os.dup(lock))

        self._shared.on_commit(await_sbatch)

    def stop(self, job: Record) -> None:
        assert job.launch
        submission = self._submissions.get(_name(job))
        if submission is None:
            return
        if submission.lock is not None:  # sbatch has not run, and without the lock it never will.
            os.close(submission.lock)
            submission.lock = None
        elif job.launch.slurm_id and not submission.ended_at:
            if submission.stop != job.stop:
                deadline = time.monotonic() + self._tell_runner(job)
                submission.stop = job.stop
                submission.cancel_at = min(submission.cancel_at, deadline)
            if time.monotonic() >= submission.cancel_at:
                self._to_cancel.add(job.launch.slurm_id)

    def _tell_runner(self, job: Record) -> float:
        """Ask the job's runner to stop it, and return for how many seconds to hold scancel back.

        The runner signals the processes in order, where scancel signals them all at once.
        """
        assert job.stop
        attempt = Attempt.of(self._shared.home, job)
        started = attempt.started()
        if started is None or not started.reads_stop:
            return 0
        try:
            attempt.write_stop(job.stop)
        except OSError:
            return 0
        grace = job.task.longest_grace if job.stop.grace is None else job.stop.grace
        return grace + _SECONDS_TO_NOTICE

    def end_cycle(self) -> None:
        """Forget the attempts that have ended, and run squeue, scancel and sbatch as needed."""
        self._submissions = {
            name: submission for name, submission in self._submissions.items() if name in self._seen
        }
        if not self._submissions:
            return
        self._controller.poll()
        self._controller.cancel(self._to_cancel)
        if self._controller.kill_wait is not None and not self._controller.error:
            submissions = self._submissions.values()
            busy = sum(1 for each in submissions if each.sbatch and not each.sbatch.poll())
            waiting = [each for each in submissions if each.lock is not None]
            for submission in waiting:
                if busy >= _SUBMISSIONS_AT_ONCE:
                    break
                if (options := self._options(submission.job.task)) is not None:
                    self._submit(submission, options)
                    busy += 1

    def _options(self, task: Task) -> list[str] | None:
        """Return the task's options for sbatch, or None until Slurm has named its GPUs' types."""
        gpu_type = task.gpu_type
        if gpu_type:
            nodes = self._controller.gres_of_nodes()
            if nodes is None or nodes.status:
                return None
            with contextlib.suppress(TsqError):  # Then sbatch refuses it, and the job says so.
                as_typed = slurm_checks.options_for(self._shared, task, gpu_type)
                gpu_type = sites_gpu_type(gpu_type, nodes.output, as_typed)
        try:
            return slurm_checks.options_for(self._shared, task, gpu_type)
        except UsageError:  # An earlier release has let it in, and its own --gres won there.
            return slurm_checks.options_for(self._shared, task._replace(gpus=0), gpu_type)

    def _submit(self, submission: _Submission, options: Sequence[str]) -> None:
        """Start sbatch for an attempt, and leave the attempt's lock to it."""
        job, home = submission.job, self._shared.home
        assert job.launch and submission.lock is not None
        attempt = Attempt.of(home, job)
        kill_wait = self._controller.kill_wait
        runners_arguments = [home.path, job.id, job.attempt, job.launch.token, kill_wait]
        argv = [
            shutil.which("sbatch") or "sbatch",  # By the daemon's PATH, not the job's.
            *("--parsable", "--no-requeue", f"--job-name={_name(job)}"),
            # The script checks the directory itself. Slurm would fail without saying why.
            *("--chdir=/", "--output=/dev/null"),
            *options,
            *("--", "/dev/stdin", attempt.path),
            *programs.command("tsq.runner", *map(str, runners_arguments)),
        ]
        context = contexts.load(home, job.task.context)
        receipt = files.create(attempt.slurm_id_file)
        submission.sbatch = Child(
            self._shared.wakeups,
            argv,
            slurm_tools.TIMEOUT,
            stdin=to_bytes(_SCRIPT),
            stdout=receipt,
            env=translation.sbatch_environment(context.env if context else {}, os.environ),
            keep=[submission.lock],
            # Slurm passes sbatch's own limits on to the node, unless the site has turned that off.
            prepare=resource_limits.setter(context.rlimits if context else {}),
        )
        os.close(receipt)
        os.close(submission.lock)
        submission.lock = None

    def can_skip(self, job: Record) -> bool:
        self._shared.wakeups.wake_in(_SECONDS_BETWEEN_CYCLES)
        return False

    def observe(self, job: Record) -> News:
        self._seen.add(_name(job))
        submission = self._submissions.setdefault(_name(job), _Submission(job))
        just_submitted = submission.sbatch and not submission.submitted_by
        if not (self._looks_at_all or just_submitted):
            return None
        news = self._observe(job, submission)
        if isinstance(news, Observe) and self._controller.error:
            return Observe(f"Slurm does not answer: {self._controller.error}", news.launch)
        return news

    def _is_being_submitted(self, attempt: Attempt, submission: _Submission) -> bool:
        """Return whether sbatch is yet to run or to exit. Once it has, note the time."""
        if submission.submitted_by is not None:
            return False
        if submission.lock is not None or attempt.is_locked():
            if submission.sbatch:
                submission.sbatch.poll()  # This kills one that has run out of time.
            return True
        submission.submitted_by = time.monotonic()
        self._controller.hurry()
        return False

    def _note_remarks(self, job: Record, attempt: Attempt, submission: _Submission) -> None:
        """Put into the job's history what sbatch said as it took the job."""
        is_news = job.launch and not job.launch.slurm_id and attempt.slurm_id()
        finished = submission.sbatch.poll() if is_news and submission.sbatch else None
        if finished and (remarks := answers.sbatch_remarks(finished.errors)):
            self._shared.index.add_event(job.id, remarks, once=True)

    def _listing_since(self, submission: _Submission) -> answers.Listing | None:
        """Return squeue's last answer, unless it is too old to show this submission."""
        assert submission.submitted_by is not None
        listing = self._controller.listing
        return listing if listing and listing.asked_at > submission.submitted_by else None

    def _observe(self, job: Record, submission: _Submission) -> News:
        """Say what has become of an attempt, from its directory and from squeue's last answer."""
        assert job.launch
        attempt = Attempt.of(self._shared.home, job)
        if self._is_being_submitted(attempt, submission):
            return Observe(SUBMITTING)
        self._note_remarks(job, attempt, submission)
        listing = self._listing_since(submission)
        slurm_id = job.launch.slurm_id or attempt.slurm_id()
        listed = listing.find(slurm_id, _name(job)) if listing else None
        started = attempt.started()
        launch = job.launch._replace(
            slurm_id=listed.id if listed else slurm_id, gpus=started.gpus if started else ()
        )
        if outcome := observe(self._shared.home, job).outcome:
            return Finish(outcome, launch)
        if listing and not listed and listing.unreadable:
            return Observe(f"squeue's answer cannot be read: {listing.unreadable}", launch)
        if not (launch.slurm_id or started):
            return self._without_slurm_id(submission, job, is_known_absent=listing is not None)
        if listing is None:
            return Observe(None if started else "submitted to Slurm", launch)
        if listed and not listed.ended:
            return Observe(_note_on(listed, has_started=started is not None), launch)
        if outcome := self._conclude(job, submission, attempt, listed):
            return Finish(outcome, launch)
        state = listed.state if listed else "nothing of it"
        return Observe(f"Slurm says {state}; waiting for its result", launch)

    def _without_slurm_id(
        self, submission: _Submission, job: Record, is_known_absent: bool
    ) -> News:
        """Say what has become of an attempt for which sbatch printed no id.

        Slurm may have taken the job all the same. So it goes back in the queue only once
        `is_known_absent`, which means that a later listing lacks it.
        """
        finished = submission.sbatch.poll() if submission.sbatch else None
        if finished is None:  # It was stopped before sbatch ran, or an earlier daemon had it.
            return NeverRan() if is_known_absent else Observe(SUBMITTING)
        refusal = answers.sbatch_refusal(finished.status, finished.errors)
        if refusal and (finished.status != 0 or is_known_absent):
            return Finish(Outcome("failed", time.time(), "launch", refusal))
        assert submission.submitted_by
        rest = slurm_tools.POLLS_BETWEEN_RETRIES * self._shared.settings.slurm.poll
        has_rested = time.monotonic() - submission.submitted_by > rest
        if is_known_absent and (has_rested or job.stop):
            return NeverRan()
        return Observe(f"sbatch will be tried again: {answers.sbatch_words(finished.errors)}")

    def _conclude(
        self,
        job: Record,
        submission: _Submission,
        attempt: Attempt,
        listed: translation.SlurmJob | None,
    ) -> Outcome | None:
        """Return the outcome of a job that Slurm is done with, or None while one may yet come."""
        if submission.ended_at is None:
            submission.ended_at = time.monotonic()
        attempt.refresh()
        # A node that Slurm has given up on may run on, and a retry must not run beside it.
        # So the wait begins again at each heartbeat of its runner.
        if not job.stop:
            heartbeat = attempt.heartbeat()
            if heartbeat != submission.heartbeat:
                submission.heartbeat = heartbeat
                submission.ended_at = time.monotonic()
        result, started = attempt.result(), attempt.started()
        waited = time.monotonic() - submission.ended_at
        may_have_run = started is not None or not translation.never_started(listed)
        if result is None and may_have_run and waited < self._shared.settings.slurm.result_wait:
            return None
        outcome = translation.conclude(listed, result, started is not None, job.stop, time.time())
        if started and not result:
            return outcome._replace(started_at=started.at, host=started.host)
        return outcome

    def late_results(self) -> list[tuple[Record, LateResult]]:
        """Return the lost jobs that have finished after all, on a node that Slurm gave up on."""
        if (wait := self._late_results_at - time.monotonic()) > 0:
            self._shared.wakeups.wake_in(wait)
            return []
        watched = self._shared.index.lost_on_slurm_since(time.time() - _SECONDS_TO_WATCH_A_LOST_JOB)
        if watched:
            self._late_results_at = time.monotonic() + self._shared.settings.slurm.poll
            self._shared.wakeups.wake_in(self._shared.settings.slurm.poll)
        found = []
        for job in watched:
            with contextlib.suppress(OSError, NewerFormat):
                outcome = observe(self._shared.home, job).outcome
                # A damaged result reads as lost too, and is no news.
                if outcome and outcome.state != "lost":
                    found.append((job, LateResult(outcome)))
        return found
