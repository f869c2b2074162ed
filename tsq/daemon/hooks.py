"""Runs hooks: a job's `--on-finish` line, or a message to the `[notify]` addresses.

Each is committed along with its cause and deleted only once it has run, so a crash can repeat one
but never drop it. Its payload is stored, and may be read by a later version of `tsq.hook`.
"""

import json
import time
from functools import partial
from typing import Any

from tsq.attempt.directory import Attempt
from tsq.core.job.record import Outcome, Record
from tsq.core.secrets import secrets_in
from tsq.core.text import inert
from tsq.core.units import MINUTE
from tsq.daemon import messages
from tsq.daemon.child import Child, Finished
from tsq.daemon.shared import Shared, log
from tsq.home import programs
from tsq.linux.machine import host_name

_MOST_AT_ONCE = 4
_SECONDS_BETWEEN_LOOKS_FOR_STUCK_JOBS = 2
# A helper that cannot be loaded is tried again for so long, at ever longer intervals.
_LONGEST_UPGRADE = 10 * MINUTE
_SHORTEST_PAUSE = 1
_LONGEST_PAUSE = 10
# The helper keeps its own time limit. The daemon kills it only so many seconds later.
_HELPERS_LEEWAY = 10


def _payload(title: str, body: str) -> dict[str, Any]:
    return {"title": f"tsq on {host_name()}: {title}", "body": body}


class Hooks:
    """Queues hooks in the index, and runs a few at a time, each in a helper process."""

    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        # Both by the hook's id.
        self._children: dict[int, Child] = {}
        self._first_tried_at: dict[int, float] = {}
        self._look_for_stuck_at = 0.0

    def _log_path(self, job: Record) -> str:
        return Attempt.of(self._shared.home, job).log if job.launch else ""

    def announce(self, title: str, body: str) -> None:
        """Queue a message that is about no job, if there is an address to send it to."""
        if self._shared.settings.notify.urls:
            self._shared.index.add_hook(None, _payload(title, body))

    def _queue_message(self, message: messages.Message) -> None:
        """Queue a message about jobs, with what the hook needs to mask their secrets."""
        job = message.quoted
        secrets: set[str] = set()
        for task in (each.shown_task for each in (job, *message.others)):
            secrets |= secrets_in(task.argv, task.env, task.params)
        payload = _payload(message.title, message.body) | {
            "log": self._log_path(job),
            "context": job.shown_task.context,
            "secrets": sorted(secrets),
            "argv": job.shown_task.argv,
            "cwd": job.shown_task.cwd,
        }
        self._shared.index.add_hook(job.id, payload)

    def job_ended(self, job: Record) -> None:
        """Queue what the job's `--on-finish` and `--notify` ask for."""
        if job.task.on_finish:
            self._queue_on_finish(job)
        is_announced_alone = job.task.notify and not job.sweep
        if job.outcome and job.outcome.is_save_cut_short and not is_announced_alone:
            self.save_cut_short(job, job.outcome)
        if not job.task.notify:
            return
        if not job.sweep:
            self._queue_message(messages.of_an_ending(self._shared.home, job))
        elif self._shared.index.batch_is_finished(job.batch):
            self._announce_sweep(job, "ended")

    def save_cut_short(self, job: Record, outcome: Outcome) -> None:
        """Announce that a job's checkpoint may be broken. That is trouble, like being stuck."""
        if self._shared.settings.notify.urls and not job.task.is_muted:
            self._queue_message(messages.of_a_cut_save(self._shared.home, job, outcome))

    def _queue_on_finish(self, job: Record) -> None:
        assert job.outcome
        task = job.task
        exit_code = job.outcome.exit_code
        env = {
            **task.env,
            programs.TOKEN: None,  # The helper unsets it.
            "TSQ_JOB_ID": str(job.id),
            "TSQ_ATTEMPT": str(job.attempt),
            "TSQ_STATE": job.state,
            "TSQ_EXIT_CODE": "" if exit_code is None else str(exit_code),
            "TSQ_LOG": self._log_path(job),
            "TSQ_RESULT": Attempt.of(self._shared.home, job).result_file if job.launch else "",
        }
        payload = {"line": task.on_finish, "cwd": task.cwd, "context": task.context, "env": env}
        if task.snapshot:
            payload["snapshot"] = task.snapshot["name"]
        self._shared.index.add_hook(job.id, payload)

    def sweep_held(self, member: Record) -> None:
        """Announce that `--max-failures` has held this job's sweep, if it has `--notify`."""
        if member.task.notify:
            self._announce_sweep(member, "is held by --max-failures")

    def _announce_sweep(self, member: Record, what: str) -> None:
        if message := messages.of_a_sweep(self._shared.home, self._shared.index, member, what):
            self._queue_message(message)

    def _announce_stuck_jobs(self) -> None:
        for job in self._shared.index.running():
            if job.task.is_muted:
                continue
            live = Attempt.of(self._shared.home, job).live()
            for how, why in (("stuck", live.stuck), ("silent", live.silent)):
                event = f"attempt {job.attempt} looked {how}"
                if why and self._shared.index.add_event(job.id, event, once=True):
                    self._queue_message(messages.of_a_stuck_job(self._shared.home, job, how, why))

    def keep_up(self) -> None:
        """Start the oldest hooks, collect those that have run, and announce stuck jobs."""
        if self._shared.settings.notify.urls and time.monotonic() >= self._look_for_stuck_at:
            self._look_for_stuck_at = time.monotonic() + _SECONDS_BETWEEN_LOOKS_FOR_STUCK_JOBS
            self._announce_stuck_jobs()
        for hook, job, payload in self._shared.index.hooks(_MOST_AT_ONCE):
            if hook in self._children:
                self._collect(hook, job, payload)
            elif why := self._shared.try_for(job or 0, partial(self._prepare, hook, payload)):
                self._forget(hook, job, f"a hook cannot be read: {why}")

    def _collect(self, hook: int, job: int | None, payload: str) -> None:
        """Be done with a hook if its helper has ended, unless that is to be tried again."""
        finished = self._children[hook].poll()
        if finished is None:
            return
        failure = None
        if finished.status != 0:
            if self._try_again(hook, finished):
                return
            what = "--on-finish" if "line" in json.loads(payload) else "the message"
            failure = f"{what} failed: {inert(finished.complaint)}"
        self._forget(hook, job, failure)
        self._shared.on_commit(partial(self._children.pop, hook))

    def _try_again(self, hook: int, finished: Finished) -> bool:
        """Arrange another try if the helper failed before it began, and return whether so.

        That happens while tsq is being upgraded, when its modules cannot be loaded.
        """
        now = time.monotonic()
        trying_for = now - self._first_tried_at.setdefault(hook, now)
        if programs.HOOK_BEGAN in finished.output or trying_for > _LONGEST_UPGRADE:
            return False
        pause = min(_SHORTEST_PAUSE + trying_for / 10, _LONGEST_PAUSE)
        seconds_left = self._children[hook].started_at + pause - now
        if seconds_left <= 0:
            del self._children[hook]  # So the next cycle starts it again.
        self._shared.wakeups.wake_in(max(0, seconds_left))
        return True

    def _forget(self, hook: int, job: int | None, failure: str | None) -> None:
        """Delete a hook for good, and record its failure if it had one."""
        self._first_tried_at.pop(hook, None)
        if failure:
            log.warning("job %s: %s", job, failure)
            if job is not None:
                self._shared.index.add_event(job, failure)
        self._shared.index.delete_hook(hook)
        self._shared.wakeups.wake_in(0)

    def _prepare(self, hook: int, payload: str) -> None:
        """Have a hook's helper started after the commit, with today's `[notify]` settings."""
        notify = self._shared.settings.notify
        # The addresses hold secrets, so they go to the helper and not into the index.
        helper_input = json.loads(payload) | notify._asdict() | {"urls": notify.urls or []}
        self._shared.on_commit(partial(self._start, hook, helper_input))

    def _start(self, hook: int, helper_input: dict[str, Any]) -> None:
        self._children[hook] = Child(
            self._shared.wakeups,
            programs.command("tsq.hook"),
            helper_input["timeout"] + _HELPERS_LEEWAY,
            stdin=json.dumps(helper_input).encode(),
        )
