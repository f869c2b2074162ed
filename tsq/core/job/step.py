"""The one place where a job's moves are decided.

The daemon stores each change and performs its effects. A client that reads ahead of the daemon
takes the same change, and drops them.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tsq.core.gpu.cards import Card, lost_card
from tsq.core.job import changes, events, retries
from tsq.core.job.changes import Change, Effect, Note, Refusal
from tsq.core.job.record import Ended, Launch, Outcome, Pending, Record, Running, Stop
from tsq.core.job.states import PUT_BACK, RETRYABLE, FinalState
from tsq.core.units import format_size

_UNNEEDED = "the jobs that needed it have ended"


class Facts(NamedTuple):
    cards: Sequence[Card] = ()  # One that this queue may not use counts as disabled.


def step(job: Record, event: events.Event, facts: Facts, now: float) -> Change | Refusal:
    match job.phase:
        case Pending() as phase:
            change = _from_pending(job, phase, event, now)
        case Running() as phase:
            change = _from_running(job, phase, event, facts, now)
        case Ended() as phase:
            change = _from_ended(job, phase, event, facts, now)
    if isinstance(change, Refusal):
        return change
    others = [*_for_servers(job, change.job), *_for_the_sweep(job, change.job)]
    return Change(change.job, [*change.effects, *others]) if others else change


def _for_servers(before: Record, job: Record) -> Iterator[Effect]:
    """These follow from the move, whichever event made it."""
    if before.task.ready and (before.state, before.serves_on) != (job.state, job.serves_on):
        yield changes.TellClients(is_over=before.state == "running" != job.state)
    # One that has run may have been retried since its clients ended, to serve new ones.
    if before.task.ready and (before.state, job.state, job.attempt) == ("held", "queued", 0):
        yield changes.ReviewServer(job.id)
    if job.task.server is not None and before.state != job.state:
        if job.outcome:
            yield changes.ReviewServer(job.task.server)
        elif before.state == "running":
            yield changes.CheckParents()


def _for_the_sweep(before: Record, job: Record) -> Iterator[Effect]:
    if not job.task.max_failures or before.state == job.state:
        return
    if job.state in RETRYABLE:
        yield changes.CountFailure()
    elif before.state in RETRYABLE or (before.state, job.state) == ("held", "queued"):
        yield changes.ForgetFailures(of_sweep=before.state == "held")


def _from_pending(job: Record, phase: Pending, event: events.Event, now: float) -> Change | Refusal:
    match event:
        case events.Start(launch, attempt, vram) if not phase.held:
            task = job.task if vram is None else job.task._replace(vram=vram)
            return Change(job._replace(attempt=attempt, task=task, phase=Running(launch)))
        case events.Postpone(until, why):
            return Change(job._replace(phase=phase._replace(not_before=until, note=why)))
        case events.AskToStop(stop) if stop.then == "cancel":
            return _end(job, Outcome("cancelled", now, reason=stop.reason), None)
        case events.Skip(reason):
            return _end(job, Outcome("skipped", now, reason=reason), None)
        case events.Dismiss() if not phase.held:
            return _end(job, Outcome("skipped", now, reason=_UNNEEDED), None)
        case events.SetHeld(held, why) if held != phase.held:
            moved = job._replace(phase=phase._replace(held=held, since=now, note=why))
            said = f"held: {why}" if why else "held" if held else "released"
            return Change(moved, [Note(said)])
        case events.Reorder(priority, position, note):
            moved = job._replace(priority=priority, position=position)
            return Change(moved, [Note(note)] if note else [])
        case events.Edit(held=held, not_before=not_before):
            if held is not None and held != phase.held:
                phase = phase._replace(held=held, since=now, note=None)
            if not_before is not None:
                phase = phase._replace(not_before=not_before)
            return _edit(job._replace(phase=phase), event)
        case events.SetHeld() | events.Unskip() | events.Dismiss() | events.Retry(is_named=False):
            return Change(job)
        case events.Retry() | events.Remove():
            return Refusal.UNFINISHED
    return Refusal.IMPOSSIBLE


def _from_running(
    job: Record, phase: Running, event: events.Event, facts: Facts, now: float
) -> Change | Refusal:
    match event:
        case events.Observe(note, launch, gpu_use):
            seen = Running(launch or phase.launch, phase.stop, gpu_use or phase.gpu_use, note)
            return Change(job._replace(phase=seen))
        case events.Ready(port):
            ready = phase._replace(launch=phase.launch._replace(serves_on=port))
            return Change(job._replace(phase=ready), [Note(f"ready on port {port}")])
        case events.Shrink(vram):
            use = phase.gpu_use and phase.gpu_use._replace(energy=None)
            sharing = phase._replace(launch=phase.launch._replace(energy=None), gpu_use=use)
            said = Note(f"its peak is steady, so it shares its GPUs, with {format_size(vram)}")
            shrunk = job._replace(task=job.task._replace(vram=vram), phase=sharing)
            return Change(shrunk, [changes.SendLimits(), said])
        case events.Dismiss() if _may_go_on(phase):
            done = Stop(_UNNEEDED, grace=phase.stop.grace if phase.stop else None, is_done=True)
            return Change(job._replace(phase=phase._replace(stop=done)), [changes.SendStop()])
        case events.Retry(is_needed=True) if phase.stop and phase.stop.is_done:
            again = Stop("a job that needs it was retried", "requeued", phase.stop.grace)
            return _put_back(job._replace(retried=0), phase, again)
        case events.Finish(outcome, launch):
            return _finish(job, phase._replace(launch=launch or phase.launch), outcome, facts, now)
        case events.NeverRan():
            held = phase.stop is not None and phase.stop.hold
            back = job._replace(attempt=job.attempt - 1, phase=Pending(now, held))
            tidy = changes.DiscardAttempt(job.attempt)
            if phase.stop and phase.stop.then in ("cancel", "succeed"):
                state: FinalState = "skipped" if phase.stop.is_done else "cancelled"
                return _end(back, Outcome(state, now, reason=phase.stop.reason), None, tidy)
            return Change(back, [tidy])
        case events.AskToStop(stop) if stop.then == "cancel":
            effects: list[Effect] = [changes.SendStop(), Note("asked to stop by tsq kill")]
            return Change(job._replace(phase=phase._replace(stop=stop)), effects)
        case events.AskToStop(stop) if stop.then == "requeue":
            if job.task.waiter:
                return Refusal.IN_A_TERMINAL
            if phase.stop and phase.stop.then != "requeue":
                return Refusal.STOPPING
            stop = stop._replace(hold=stop.hold or bool(phase.stop and phase.stop.hold))
            return _put_back(job, phase, stop)
        case events.AskToStop(stop) if phase.stop is None:
            return Change(job._replace(phase=phase._replace(stop=stop)), [changes.SendStop()])
        case events.Edit():
            return (
                _edit(job, event, changes.SendLimits()) if event.suits_running else Refusal.RUNNING
            )
        case events.AskToStop() | events.Unskip() | events.Dismiss() | events.Retry(is_named=False):
            return Change(job)
        case events.Retry() | events.Remove():
            return Refusal.UNFINISHED
        case events.SetHeld() | events.Reorder():
            return Refusal.NOT_WAITING
    return Refusal.IMPOSSIBLE


def _put_back(job: Record, phase: Running, stop: Stop) -> Change:
    asked = job._replace(phase=phase._replace(stop=stop))
    return Change(asked, [changes.SendStop(), Note(f"asked to stop: {stop.reason}")])


def _may_go_on(phase: Running) -> bool:
    """In this attempt or another. Nothing would dismiss a server a second time."""
    return phase.stop is None or (phase.stop.then in ("requeue", "fail") and not phase.stop.hold)


def _from_ended(
    job: Record, phase: Ended, event: events.Event, facts: Facts, now: float
) -> Change | Refusal:
    outcome, launch = phase
    match event:
        case events.Retry(force=False) if outcome.state == "succeeded":
            return Refusal.SUCCEEDED if event.is_named else Change(job)
        case events.Retry(force, is_named):
            return _again(
                job._replace(retried=0),
                phase,
                Pending(now),
                facts,
                changes.SettleDependents(),
                changes.CheckParents(forgive=force and is_named),
                Note("queued again by tsq retry"),
            )
        case events.Unskip(reason) if (outcome.state, outcome.reason) == ("skipped", reason):
            reopen = changes.SettleDependents(), changes.CheckParents()
            return _again(job, phase, Pending(now), facts, *reopen)
        case events.LateResult(result) if outcome.state == "lost" and launch:
            note = Note("its result arrived after it was given up as lost")
            return _end(job, result, launch, note, changes.UnskipDependents(skip_reason(job) or ""))
        case events.Edit(held=None, not_before=None):
            if launch and not launch.task and event.task != job.task:
                job = job._replace(phase=Ended(outcome, launch._replace(task=job.task)))
            return _edit(job, event)
        case events.Edit():
            return Refusal.ENDED
        case events.Remove():
            return Change(job, [changes.DeleteFiles()])
        case events.AskToStop() | events.Unskip() | events.Dismiss():
            return Change(job)
        case events.SetHeld() | events.Reorder():
            return Refusal.NOT_WAITING
    return Refusal.IMPOSSIBLE


def skip_reason(parent: Record) -> str | None:
    """Why a job that needs this one to succeed is skipped, if it is."""
    if parent.outcome is None or parent.state == "succeeded":
        return None
    if parent.state == "skipped":  # The job that began a chain of skips is the one worth naming.
        return parent.outcome.reason
    return f"job {parent.id} {'failed' if parent.state == 'failed' else f'was {parent.state}'}"


def server_loss(server: Record) -> str:
    """Why a job that needs this one is stopped or skipped."""
    if server.state in ("failed", "cancelled", "skipped", "lost"):
        how = "failed" if server.state == "failed" else f"was {server.state}"
        return f"its server, job {server.id}, {how}"
    return f"its server, job {server.id}, ended"


def _end(job: Record, outcome: Outcome, launch: Launch | None, *effects: Effect) -> Change:
    """The only way into a final state."""
    ended = job._replace(phase=Ended(outcome, launch))
    return Change(ended, [*effects, changes.SettleDependents(), changes.RunHooks()])


def _again(job: Record, last: Ended, phase: Pending, facts: Facts, *effects: Effect) -> Change:
    """For another attempt. It runs in the background, even if `tsq run` ran the last."""
    task = job.task
    if last.launch:
        effects = changes.Archive(job.attempt, last.launch, last.outcome), *effects
    if task.vram == job.shown_task.vram:  # Else an edit has chosen the room.
        task = retries.with_more_room(task, last.outcome, facts.cards)
    return Change(job._replace(task=task._replace(waiter=None), phase=phase), effects)


def _finish(job: Record, phase: Running, outcome: Outcome, facts: Facts, now: float) -> Change:
    effects: list[Effect] = []
    if phase.launch.gpu_uuids:
        if phase.gpu_use:
            outcome = outcome._replace(usage={**outcome.usage, **phase.gpu_use.figures})
        # A job often dies of its card before tsq can stop it.
        card = lost_card(facts.cards, phase.launch.gpu_uuids, confirmed=False)
        if card and outcome.state == "failed" and outcome.cause in (None, "fatal_output"):
            outcome = outcome._replace(cause="gpu_lost", reason=card.loss)
        effects.append(changes.CountRun(outcome))
    # A job may succeed before its runner hears of the stop. A server is still wanted then.
    is_complete = outcome.state == "succeeded" and not job.task.ready
    if (stop := phase.stop) and stop.then == "requeue" and not is_complete:
        if outcome.state != "lost":
            outcome = outcome._replace(state=stop.state, cause=stop.cause, reason=stop.reason)
        return _again(job, Ended(outcome, phase.launch), Pending(now, stop.hold), facts, *effects)
    if stop and outcome.cause in PUT_BACK:  # A kill or a dismissal outranked the requeue.
        outcome = outcome._replace(state=stop.state, cause=stop.cause, reason=stop.reason)
    if retries.was_given_too_little(job, outcome, facts.cards):
        note = Note("it ran out of memory while it shared a GPU, so it gets more")
        return _again(job, Ended(outcome, phase.launch), Pending(now), facts, *effects, note)
    if not retries.will_retry(job, outcome):
        return _end(job, outcome, phase.launch, *effects)
    return _again(
        job._replace(retried=job.retried + 1),
        Ended(outcome, phase.launch),
        Pending(now, not_before=now + retries.retry_delay(job.retried)),
        facts,
        *effects,
    )


def _edit(job: Record, edit: events.Edit, *effects: Effect) -> Change:
    edited = job._replace(
        task=edit.task,
        name=edit.name or job.name,
        priority=job.priority if edit.priority is None else edit.priority,
    )
    return Change(edited, [*effects, Note(f"edited: {edit.what}")])
