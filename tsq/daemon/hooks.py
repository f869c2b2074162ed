"""`--on-finish` lines and messages.

Each is committed along with its cause and deleted only once it has run, so a crash can repeat one
but never drop it.
"""

import json
import time
from functools import partial
from typing import Any

from tsq.attempt.directory import Attempt
from tsq.core.job.record import Record
from tsq.core.results import report
from tsq.core.text import inert
from tsq.core.units import MINUTE, format_duration
from tsq.daemon.child import Child, Finished
from tsq.daemon.shared import Shared, log
from tsq.home import programs
from tsq.index.reports import groups_of
from tsq.linux.machine import host_name

_AT_ONCE = 4
_LONGEST_UPGRADE = 10 * MINUTE


def _title(job: Record) -> str:
    return f"job {job.id} ({job.name})" if job.name else f"job {job.id}"


class Hooks:
    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        self._children: dict[int, Child] = {}
        self._first_tried_at: dict[int, float] = {}
        self._look_for_stuck_at = 0.0

    def _log_path(self, job: Record) -> str:
        return Attempt.of(self._shared.home, job).log if job.launch else ""

    def announce(self, title: str, body: str, job: Record | None = None) -> None:
        if self._shared.settings.notify.urls or job:
            payload = {"title": f"tsq on {host_name()}: {title}", "body": body}
            payload["log"] = self._log_path(job) if job else ""
            self._shared.index.add_hook(job and job.id, payload)

    def job_ended(self, job: Record) -> None:
        assert job.outcome
        task, outcome = job.task, job.outcome
        if task.on_finish:
            env = {
                **task.env,
                programs.TOKEN: None,
                "TSQ_JOB_ID": str(job.id),
                "TSQ_ATTEMPT": str(job.attempt),
                "TSQ_STATE": job.state,
                "TSQ_EXIT_CODE": "" if outcome.exit_code is None else str(outcome.exit_code),
                "TSQ_LOG": self._log_path(job),
                "TSQ_RESULT": Attempt.of(self._shared.home, job).result_file if job.launch else "",
            }
            hook = {"line": task.on_finish, "cwd": task.cwd, "context": task.context, "env": env}
            self._shared.index.add_hook(job.id, hook)
        if task.notify and not job.sweep:
            lines = [task.command, outcome.reason]
            if outcome.seconds is not None:
                lines.append(f"It ran for {format_duration(outcome.seconds)}.")
            self.announce(f"{_title(job)} {job.state}", "\n".join(filter(None, lines)), job)
        elif task.notify and self._shared.index.batch_is_finished(job.batch):
            self._announce_sweep(job, "ended")

    def sweep_held(self, member: Record) -> None:
        if member.task.notify:
            self._announce_sweep(member, "is held by --max-failures")

    def _announce_sweep(self, member: Record, what: str) -> None:
        index = self._shared.index
        (group,) = groups_of(index, index.jobs(index.members(member.batch)))
        quoted = index.job(group.failures[0].ids[0]) if group.failures else member
        body = "\n".join(report.lines([group]))
        self.announce(f"sweep {member.sweep} {what}: {group.tally}", body, quoted)

    def _announce_stuck_jobs(self) -> None:
        for job in self._shared.index.running():
            live = Attempt.of(self._shared.home, job).live()
            for how, why in (("stuck", live.stuck), ("silent", live.silent)):
                event = f"attempt {job.attempt} looked {how}"
                if why and self._shared.index.add_event(job.id, event, once=True):
                    self.announce(f"{_title(job)} looks {how}", f"{job.task.command}\n{why}", job)

    def keep_up(self) -> None:
        shared = self._shared
        if shared.settings.notify.urls and time.monotonic() >= self._look_for_stuck_at:
            self._look_for_stuck_at = time.monotonic() + 2
            self._announce_stuck_jobs()
        for hook, job, payload in shared.index.hooks(_AT_ONCE):
            if hook not in self._children:
                if why := shared.try_for(job or 0, partial(self._prepare, hook, payload)):
                    self._forget(hook, job, f"a hook cannot be read: {why}")
            elif finished := self._children[hook].poll():
                if finished.status and self._try_again(hook, finished):
                    continue
                kind = "--on-finish" if "line" in json.loads(payload) else "the message"
                failure = f"{kind} failed: {inert(finished.complaint)}"
                self._forget(hook, job, failure if finished.status else None)
                shared.on_commit(partial(self._children.pop, hook))

    def _try_again(self, hook: int, finished: Finished) -> bool:
        """While tsq is being upgraded, its helper cannot be loaded."""
        now = time.monotonic()
        first_tried_at = self._first_tried_at.setdefault(hook, now)
        if programs.HOOK_BEGAN in finished.output or now > first_tried_at + _LONGEST_UPGRADE:
            return False
        pause = min(1 + (now - first_tried_at) / 10, 10)
        if (left := self._children[hook].started_at + pause - now) <= 0:
            del self._children[hook]
        self._shared.wakeups.wake_in(max(0, left))
        return True

    def _forget(self, hook: int, job: int | None, failure: str | None) -> None:
        self._first_tried_at.pop(hook, None)
        if failure:
            log.warning("job %s: %s", job, failure)
            if job is not None:
                self._shared.index.add_event(job, failure)
        self._shared.index.delete_hook(hook)
        self._shared.wakeups.wake_in(0)

    def _prepare(self, hook: int, payload: str) -> None:
        notify = self._shared.settings.notify
        # The addresses hold secrets, so they go to the helper and not into the index.
        order = json.loads(payload) | notify._asdict() | {"urls": notify.urls or []}
        self._shared.on_commit(partial(self._start, hook, order))

    def _start(self, hook: int, order: dict[str, Any]) -> None:
        self._children[hook] = Child(
            self._shared.wakeups,
            programs.command("tsq.hook"),
            order["timeout"] + 10,
            stdin=json.dumps(order).encode(),
        )
