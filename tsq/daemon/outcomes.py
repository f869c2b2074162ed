"""Commits endings, and all that follows from them: retries, dependents and hooks."""

import time

from tsq.core.job import states as lifecycle
from tsq.core.job.record import Outcome, Record, Task
from tsq.daemon.fleet import Fleet
from tsq.daemon.hooks import Hooks
from tsq.daemon.shared import Shared

_SKIPS_PER_TURN = 2000


def fate_of(job: Record) -> str | None:
    """What this job means to one that needs it to succeed; see `Writer.settle`."""
    if job.outcome is None:
        return None
    return {
        "succeeded": "",
        "failed": f"job {job.id} failed",
        # The job that began a chain of skips is the one worth naming.
        "skipped": job.outcome.reason,
    }.get(job.state, f"job {job.id} was {job.state}")


class Outcomes:
    def __init__(self, shared: Shared, fleet: Fleet, hooks: Hooks) -> None:
        self._shared, self._index, self._fleet, self._hooks = shared, shared.index, fleet, hooks

    def finish(self, job: Record, outcome: Outcome) -> None:
        """The only way into a final state."""
        if job.launch and job.launch.gpu_uuids:
            outcome = self._with_gpu_facts(job, outcome)
            self._fleet.record_run(job, outcome)
        if job.state == "running" and lifecycle.will_retry(job, outcome):
            delay = lifecycle.retry_delay(job.retried)
            self.requeue(job, outcome, retried=job.retried + 1, not_before=time.time() + delay)
            self._shared.log_on_commit("job %d %s, and will be retried", job.id, outcome.state)
            return
        job = self._index.end(job, outcome)
        self._index.settle(job.id, fate_of(job))
        self._hooks.job_ended(job)
        if job.launch:
            why = f": {outcome.reason}" if outcome.reason else ""
            self._shared.log_on_commit("job %d %s%s", job.id, job.state, why)

    def correct(self, job: Record, outcome: Outcome) -> None:
        """For a lost job whose result has come after all. What its loss skipped gets its turn."""
        self._index.add_event(job.id, "its result arrived after it was given up as lost")
        dependents = self._index.jobs(sorted(self._index.descendants([job.id])))
        skipped = [
            each for each in dependents if each.state == "skipped" and fate_of(each) == fate_of(job)
        ]
        for each in skipped:
            self.requeue(each, each.outcome)
            self._index.settle(each.id, None)
        self.finish(job, outcome)
        self._index.refresh(each.id for each in skipped)

    def _with_gpu_facts(self, job: Record, outcome: Outcome) -> Outcome:
        if job.gpu_use:
            outcome = outcome._replace(usage={**outcome.usage, **job.gpu_use.figures})
        # A job often dies of its card before tsq can stop it.
        card = self._fleet.lost_card(job, confirmed=False)
        if card and outcome.state == "failed" and outcome.cause in (None, "fatal_output"):
            return outcome._replace(
                cause="gpu_lost", reason=f"{card.label} was lost: {card.reason}"
            )
        return outcome

    def requeue(self, job: Record, outcome: Outcome | None, **changes: object) -> None:
        """For another attempt. It runs in the background, even if `tsq run` ran the last."""
        if job.launch and outcome:
            self._index.archive(job.id, job.attempt, job.launch, outcome)
        largest = max((card.memory_total or 0 for card in self._fleet.cards), default=0)
        task: Task = lifecycle.with_more_room(job.task, outcome, largest)._replace(waiter=None)
        self._index.requeue(job, task=task, **changes)

    def cancel(self, job: Record, reason: str) -> None:
        self.finish(job, Outcome("cancelled", time.time(), reason=reason))

    def skip_doomed(self) -> None:
        budget = _SKIPS_PER_TURN
        while doomed := self._index.doomed(budget):
            for job, why in doomed:
                self.finish(self._index.job(job), Outcome("skipped", time.time(), reason=why))
            budget -= len(doomed)
        if not budget:
            self._shared.events.wake_in(0)
