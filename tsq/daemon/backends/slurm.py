"""Runs attempts through sbatch, with the same runner and the same directory.

An attempt's lock is held here from its creation until sbatch exits, by sbatch too. So after a
crash, a free lock means that no submission is under way, and squeue can tell if there was one.
"""

import dataclasses
import math
import os
import shutil
import time
from collections.abc import Sequence

from tsq.attempt.directory import Attempt, Spec
from tsq.attempt.observe import observe
from tsq.core.job.record import Outcome, Record, Stop, Task
from tsq.core.slurm import answers, translation
from tsq.core.text import quote, to_bytes
from tsq.core.units import DAY
from tsq.daemon.backends import slurm_tools
from tsq.daemon.backends.base import Observed
from tsq.daemon.child import Child
from tsq.daemon.shared import Shared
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
        self.controller = slurm_tools.Controller(shared)
        self._submissions: dict[str, _Submission] = {}
        self._seen: set[str] = set()
        self._to_cancel: set[str] = set()
        self._look = True
        self._look_at = self._late_results_at = 0.0

    def begin_turn(self) -> None:
        self._seen, self._to_cancel = set(), set()
        # Files on a shared filesystem are not looked at for every local job that starts or ends.
        self._look = self.controller.collect() or time.monotonic() >= self._look_at
        if self._look:
            self._look_at = time.monotonic() + 0.9

    def start(self, job: Record, leases: Sequence[int]) -> None:
        spec = Spec.of(job, self._shared.settings.notify.stuck_after)
        lock = self._shared.close_after_turn(Attempt.of(self._shared.home, job).create(spec))
        self._seen.add(_name(job))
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

    def end_turn(self) -> None:
        """After the commit."""
        self._submissions = {k: each for k, each in self._submissions.items() if k in self._seen}
        if not self._submissions:
            return
        self.controller.poll()
        self.controller.cancel(self._to_cancel)
        if self.controller.kill_wait is not None and not self.controller.error:
            submissions = self._submissions.values()
            busy = sum(1 for each in submissions if each.sbatch and not each.sbatch.poll())
            waiting = [each for each in submissions if each.lock is not None]
            for submission in waiting[: _SUBMISSIONS_AT_ONCE - busy]:
                self._submit(submission)

    def options(self, task: Task) -> list[str]:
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
        runner = [home.path, job.id, job.attempt, job.launch.token, self.controller.kill_wait]
        argv = [
            shutil.which("sbatch") or "sbatch",  # By the daemon's PATH, not the job's.
            *("--parsable", "--no-requeue", f"--job-name={_name(job)}"),
            # The script checks the directory itself. Slurm would fail without saying why.
            *("--chdir=/", "--output=/dev/null"),
            *self.options(job.task),
            *("--", "/dev/stdin", attempt.path),
            *programs.command("tsq.runner", *map(str, runner)),
        ]
        context = contexts.load(home, job.task.context)
        receipt = files.create(attempt.slurm_id_file)
        submission.sbatch = Child(
            self._shared.events,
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

    def observe(self, job: Record) -> Observed:
        self._seen.add(_name(job))
        submission = self._submissions.setdefault(_name(job), _Submission(job))
        just_submitted = submission.sbatch and not submission.submitted_by
        if not (self._look or just_submitted):
            return "running"
        observed, note = self._observe(job, submission)
        if observed == "running":
            error = self.controller.error
            note = f"Slurm does not answer: {error}" if error else note
            if note != job.note:
                self._shared.index.update(job, note=note)
        return observed

    def _observe(self, job: Record, submission: _Submission) -> tuple[Observed, str | None]:
        """Also what to say of it in `list`."""
        assert job.launch
        attempt, listing = Attempt.of(self._shared.home, job), self.controller.listing
        if submission.submitted_by is None:
            if submission.lock is not None or attempt.is_locked():
                if submission.sbatch:
                    submission.sbatch.poll()
                return "running", "being submitted to Slurm"
            submission.submitted_by = time.monotonic()
            self.controller.hurry()
        if listing and listing.asked_at <= submission.submitted_by:
            listing = None
        number = job.launch.slurm_id or attempt.slurm_id()
        listed = listing.find(number, _name(job)) if listing else None
        started = attempt.started()
        launch = job.launch._replace(
            slurm_id=listed.id if listed else number, gpus=started.gpus if started else ()
        )
        if launch != job.launch:
            self._shared.index.update(job, launch=launch)
        if outcome := observe(self._shared.home, job).outcome:
            return outcome, None
        if listing and not listed and listing.unreadable:
            return "running", f"squeue's answer cannot be read: {listing.unreadable}"
        if not (launch.slurm_id or started):
            return self._without_receipt(submission, is_known_absent=listing is not None)
        if listing is None:
            return "running", None if started else "submitted to Slurm"
        if listed and not listed.ended:
            waits = listed.state == "PENDING" and listed.reason != "None"
            said = f"Slurm: {listed.reason if waits else listed.state.lower()}"
            return "running", None if started and listed.state == "RUNNING" else said
        return self._conclude(job, submission, attempt, listed)

    def _without_receipt(
        self, submission: _Submission, is_known_absent: bool
    ) -> tuple[Observed, str | None]:
        finished = submission.sbatch and submission.sbatch.poll()
        if not finished:
            return "never_ran" if is_known_absent else "running", "being submitted to Slurm"
        if (refusal := answers.sbatch_refusal(finished.status, finished.errors)) and (
            finished.status or is_known_absent
        ):
            return Outcome("failed", time.time(), "launch", refusal), None
        said = answers.sbatch_words(finished.errors)
        assert submission.submitted_by
        rested = time.monotonic() - submission.submitted_by > 6 * self._shared.settings.slurm.poll
        again = is_known_absent and (rested or submission.job.stop)
        return "never_ran" if again else "running", f"sbatch will be tried again: {said}"

    def _conclude(
        self,
        job: Record,
        submission: _Submission,
        attempt: Attempt,
        listed: translation.SlurmJob | None,
    ) -> tuple[Observed, str | None]:
        submission.ended_at = submission.ended_at or time.monotonic()
        attempt.refresh()
        # A node that Slurm has given up on may run on, and a retry must not run beside it.
        if not job.stop and (heartbeat := attempt.heartbeat()) != submission.heartbeat:
            submission.heartbeat, submission.ended_at = heartbeat, time.monotonic()
        result, started = attempt.result(), attempt.started()
        patient = time.monotonic() - submission.ended_at < self._shared.settings.slurm.result_wait
        if result is None and patient and (started or not translation.never_started(listed)):
            state = listed.state if listed else "nothing of it"
            return "running", f"Slurm says {state}; waiting for its result"
        outcome = translation.conclude(listed, result, started is not None, job.stop, time.time())
        if started and not result:
            outcome = outcome._replace(started_at=started.at, host=started.host)
        return outcome, None

    def late_results(self) -> list[tuple[Record, Outcome]]:
        """A node that Slurm gave up on may run on, and finish the job after all."""
        if (wait := self._late_results_at - time.monotonic()) > 0:
            self._shared.events.wake_in(wait)
            return []
        if watched := self._shared.index.lost_on_slurm_since(time.time() - 7 * DAY):
            self._late_results_at = time.monotonic() + self._shared.settings.slurm.poll
            self._shared.events.wake_in(self._shared.settings.slurm.poll)
        seen = ((job, observe(self._shared.home, job).outcome) for job in watched)
        return [(job, outcome) for job, outcome in seen if outcome]
