"""Runs attempts through sbatch, with the same runner and the same directory.

An attempt's lock is held here from its creation until sbatch exits, by sbatch too. So after a
crash, a free lock means that no submission is under way, and squeue can tell if there was one.
"""

import contextlib
import dataclasses
import math
import os
import shutil
import time
from collections.abc import Collection, Sequence

from tsq.attempt.directory import Attempt, Spec
from tsq.attempt.observe import observe
from tsq.core.errors import NewerFormat
from tsq.core.job.events import Finish, LateResult, NeverRan, Observe
from tsq.core.job.record import SUBMITTING, Outcome, Record, Stop, Task
from tsq.core.slurm import answers, translation
from tsq.core.text import quote, to_bytes
from tsq.core.units import DAY
from tsq.daemon.backends import slurm_checks, slurm_tools
from tsq.daemon.backends.base import News
from tsq.daemon.child import Child
from tsq.daemon.shared import Shared
from tsq.daemon.socket import Request
from tsq.home import contexts, programs
from tsq.linux import files

_SUBMISSIONS_AT_ONCE = 4
# For a runner to find a stop request on a shared filesystem, and to write its result.
_SECONDS_TO_NOTICE = 10

# No text of the user's is in it. Without `exec`, Slurm kills the runner when the shell dies.
_SCRIPT = f"""#!/bin/sh
directory=$1; shift
[ -r "$directory/spec.json" ] && [ -w "$directory" ] || exit {translation.NO_DIRECTORY}
exec >>"$directory/slurm.log" 2>&1
[ -x "$1" ] && [ -r {quote(programs.__file__)} ] || exit {translation.NO_INSTALLATION}
exec "$@"
"""


@dataclasses.dataclass
class _Submission:
    job: Record
    lock: int | None = None  # Until sbatch has it.
    sbatch: Child | None = None
    submitted_by: float | None = None  # A listing begun after this shows it, if Slurm has it.
    ended_at: float | None = None
    heartbeat: float | None = None
    stop: Stop | None = None  # As last passed on.
    cancel_at: float = math.inf


def _name(job: Record) -> str:
    assert job.launch
    return f"tsq-{job.id}-{job.launch.token[:12]}"


class SlurmBackend:
    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        self._controller = slurm_tools.Controller(shared)
        self._submissions: dict[str, _Submission] = {}
        self._seen: set[str] = set()
        self._to_cancel: set[str] = set()
        self._look = True
        self._look_at = self._late_results_at = 0.0

    def admit(self, request: Request, task: Task, given: Collection[str]) -> list[str]:
        grace = task.grace if "grace" in given else 0
        return slurm_checks.admit(
            self._shared, self._controller, request, self._options(task), grace
        )

    def begin_cycle(self, must_be_current: bool) -> None:
        self._seen, self._to_cancel = set(), set()
        # Files on a shared filesystem are not looked at for every local job that starts or ends.
        self._look = (
            self._controller.collect() or must_be_current or time.monotonic() >= self._look_at
        )
        if self._look:
            self._look_at = time.monotonic() + 0.9

    def start(self, job: Record, leases: Sequence[int]) -> None:
        spec = Spec.of(job, self._shared.settings.notify.stuck_after)
        lock = self._shared.close_after_cycle(Attempt.of(self._shared.home, job).create(spec))
        self._seen.add(_name(job))
        self._shared.log_on_commit("job %d goes to Slurm", job.id)
        self._shared.on_commit(
            lambda: self._submissions.update({_name(job): _Submission(job, os.dup(lock))})
        )

    def stop(self, job: Record) -> None:
        assert job.launch
        submission = self._submissions.get(_name(job))
        if submission and submission.lock is not None:
            os.close(submission.lock)
            submission.lock = None
        elif job.launch.slurm_id and submission and not submission.ended_at:
            if submission.stop != job.stop:
                deadline = time.monotonic() + self._tell_runner(job)
                submission.stop, submission.cancel_at = (
                    job.stop,
                    min(submission.cancel_at, deadline),
                )
            if time.monotonic() >= submission.cancel_at:
                self._to_cancel.add(job.launch.slurm_id)

    def _tell_runner(self, job: Record) -> float:
        """scancel signals every process at once. Returns how long the runner may do it better."""
        assert job.stop
        attempt = Attempt.of(self._shared.home, job)
        if not ((started := attempt.started()) and started.reads_stop):
            return 0
        try:
            attempt.write_stop(job.stop)
        except OSError:
            return 0
        return (job.task.grace if job.stop.grace is None else job.stop.grace) + _SECONDS_TO_NOTICE

    def end_cycle(self) -> None:
        self._submissions = {k: each for k, each in self._submissions.items() if k in self._seen}
        if not self._submissions:
            return
        self._controller.poll()
        self._controller.cancel(self._to_cancel)
        if self._controller.kill_wait is not None and not self._controller.error:
            submissions = self._submissions.values()
            busy = sum(1 for each in submissions if each.sbatch and not each.sbatch.poll())
            waiting = [each for each in submissions if each.lock is not None]
            for submission in waiting[: _SUBMISSIONS_AT_ONCE - busy]:
                self._submit(submission)

    def _options(self, task: Task) -> list[str]:
        site = self._shared.settings.slurm
        where = {"partition": site.partition, "account": site.account}
        return [
            *(f"--{key}={value}" for key, value in where.items() if value),
            *translation.sbatch_options(task, site.options or ()),
        ]

    def _submit(self, submission: _Submission) -> None:
        job, home = submission.job, self._shared.home
        assert job.launch and submission.lock is not None
        attempt = Attempt.of(home, job)
        runner = [home.path, job.id, job.attempt, job.launch.token, self._controller.kill_wait]
        argv = [
            shutil.which("sbatch") or "sbatch",  # By the daemon's PATH, not the job's.
            *("--parsable", "--no-requeue", f"--job-name={_name(job)}"),
            # The script checks the directory itself. Slurm would fail without saying why.
            *("--chdir=/", "--output=/dev/null"),
            *self._options(job.task),
            *("--", "/dev/stdin", attempt.path),
            *programs.command("tsq.runner", *map(str, runner)),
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
        )
        os.close(receipt)
        os.close(submission.lock)
        submission.lock = None

    def can_skip(self, job: Record) -> bool:
        self._shared.wakeups.wake_in(1)
        return False

    def observe(self, job: Record) -> News:
        self._seen.add(_name(job))
        submission = self._submissions.setdefault(_name(job), _Submission(job))
        just_submitted = submission.sbatch and not submission.submitted_by
        if not (self._look or just_submitted):
            return None
        news = self._observe(job, submission)
        if isinstance(news, Observe) and self._controller.error:
            return Observe(f"Slurm does not answer: {self._controller.error}", news.launch)
        return news

    def _observe(self, job: Record, submission: _Submission) -> News:
        assert job.launch
        attempt, listing = Attempt.of(self._shared.home, job), self._controller.listing
        if submission.submitted_by is None:
            if submission.lock is not None or attempt.is_locked():
                if submission.sbatch:
                    submission.sbatch.poll()
                return Observe(SUBMITTING)
            submission.submitted_by = time.monotonic()
            self._controller.hurry()
        if listing and listing.asked_at <= submission.submitted_by:
            listing = None
        number = job.launch.slurm_id or attempt.slurm_id()
        listed = listing.find(number, _name(job)) if listing else None
        started = attempt.started()
        launch = job.launch._replace(
            slurm_id=listed.id if listed else number, gpus=started.gpus if started else ()
        )
        if outcome := observe(self._shared.home, job).outcome:
            return Finish(outcome, launch)
        if listing and not listed and listing.unreadable:
            return Observe(f"squeue's answer cannot be read: {listing.unreadable}", launch)
        if not (launch.slurm_id or started):
            return self._without_receipt(submission, job, is_known_absent=listing is not None)
        if listing is None:
            return Observe(None if started else "submitted to Slurm", launch)
        if listed and not listed.ended:
            waits = listed.state == "PENDING" and listed.reason != "None"
            said = f"Slurm: {listed.reason if waits else listed.state.lower()}"
            return Observe(None if started and listed.state == "RUNNING" else said, launch)
        if outcome := self._conclude(job, submission, attempt, listed):
            return Finish(outcome, launch)
        state = listed.state if listed else "nothing of it"
        return Observe(f"Slurm says {state}; waiting for its result", launch)

    def _without_receipt(self, submission: _Submission, job: Record, is_known_absent: bool) -> News:
        finished = submission.sbatch and submission.sbatch.poll()
        if not finished:
            return NeverRan() if is_known_absent else Observe(SUBMITTING)
        refusal = answers.sbatch_refusal(finished.status, finished.errors)
        if refusal and (finished.status or is_known_absent):
            return Finish(Outcome("failed", time.time(), "launch", refusal))
        assert submission.submitted_by
        rested = time.monotonic() - submission.submitted_by > 6 * self._shared.settings.slurm.poll
        if is_known_absent and (rested or job.stop):
            return NeverRan()
        return Observe(f"sbatch will be tried again: {answers.sbatch_words(finished.errors)}")

    def _conclude(
        self,
        job: Record,
        submission: _Submission,
        attempt: Attempt,
        listed: translation.SlurmJob | None,
    ) -> Outcome | None:
        """None while its result may yet come."""
        submission.ended_at = submission.ended_at or time.monotonic()
        attempt.refresh()
        # A node that Slurm has given up on may run on, and a retry must not run beside it.
        if not job.stop and (heartbeat := attempt.heartbeat()) != submission.heartbeat:
            submission.heartbeat, submission.ended_at = heartbeat, time.monotonic()
        result, started = attempt.result(), attempt.started()
        patient = time.monotonic() - submission.ended_at < self._shared.settings.slurm.result_wait
        if result is None and patient and (started or not translation.never_started(listed)):
            return None
        outcome = translation.conclude(listed, result, started is not None, job.stop, time.time())
        if started and not result:
            return outcome._replace(started_at=started.at, host=started.host)
        return outcome

    def late_results(self) -> list[tuple[Record, LateResult]]:
        """A node that Slurm gave up on may run on, and finish the job after all."""
        if (wait := self._late_results_at - time.monotonic()) > 0:
            self._shared.wakeups.wake_in(wait)
            return []
        if watched := self._shared.index.lost_on_slurm_since(time.time() - 7 * DAY):
            self._late_results_at = time.monotonic() + self._shared.settings.slurm.poll
            self._shared.wakeups.wake_in(self._shared.settings.slurm.poll)
        found = []
        for job in watched:
            with contextlib.suppress(OSError, NewerFormat):
                # A damaged result reads as lost too, and is no news.
                if (outcome := observe(self._shared.home, job).outcome) and outcome.state != "lost":
                    found.append((job, LateResult(outcome)))
        return found
