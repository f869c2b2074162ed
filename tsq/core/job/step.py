"""Decides every move of a job from one state to another. No other code does.

The daemon stores each change and performs its effects. A client that finds a result before the
daemon has takes the same change, and drops the effects.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tsq.core.gpu.cards import Card, lost_card
from tsq.core.job import changes, events, retries
from tsq.core.job.changes import Change, Effect, Note, Refusal
from tsq.core.job.record import Ended, Launch, Outcome, Pending, Record, Running, Stop
from tsq.core.job.states import FAILURES, PUT_BACK, Cause, FinalState
from tsq.core.units import format_size

_WAS_STOPPED_EARLY = "was stopped early"
_UNNEEDED = "the jobs that needed it have ended"


class Facts(NamedTuple):
    """What `step` must know of the world beyond the job."""

    cards: Sequence[Card] = ()  # One that this queue may not use counts as disabled.


def step(job: Record, event: events.Event, facts: Facts, now: float) -> Change | Refusal:
    """Return the job as this event leaves it, with the effects that follow, or else a refusal.

    An event that has nothing to change gives the job back as it was, with no effects.
    """
    match job.phase:
        case Pending() as phase:
            change = _from_pending(job, phase, event, now)
        case Running() as phase:
            change = _from_running(job, phase, event, facts, now)
        case Ended() as phase:
            change = _from_ended(job, phase, event, facts, now)
    if isinstance(change, Refusal):
        return change
    # These follow from the move itself, whichever event made it.
    more_effects = [*_for_servers(job, change.job), *_for_the_sweep(job, change.job)]
    if more_effects:
        return Change(change.job, [*change.effects, *more_effects])
    return change


def _is_release(before: Record, after: Record) -> bool:
    return before.state == "held" and after.state == "queued"


def _for_servers(before: Record, after: Record) -> Iterator[Effect]:
    """Yield the effects of a server's move on its clients, and of a client's on its server."""
    is_server = bool(before.task.ready)
    if is_server:
        if before.state != after.state or before.serves_on != after.serves_on:
            is_over = before.state == "running" and after.state != "running"
            yield changes.TellClients(is_over)
        # Its clients may all have ended while it was held. One that has run is left alone, since
        # it may have been retried after they ended, to serve new ones.
        if _is_release(before, after) and after.attempt == 0:
            yield changes.ReviewServer(after.id)

    its_server = after.task.server
    if its_server is not None and before.state != after.state:
        if after.outcome:
            yield changes.ReviewServer(its_server)
        elif before.state == "running":  # It waits again, and its server may have gone meanwhile.
            yield changes.CheckParents()


def _for_the_sweep(before: Record, after: Record) -> Iterator[Effect]:
    """Yield the effects that keep the count of a sweep's failures, for `--max-failures`."""
    if not after.task.max_failures or before.state == after.state:
        return
    if after.state in FAILURES:
        yield changes.CountFailure()
    elif before.state in FAILURES:
        yield changes.ForgetFailures(of_sweep=False)
    elif _is_release(before, after):
        yield changes.ForgetFailures(of_sweep=True)


def _from_pending(job: Record, phase: Pending, event: events.Event, now: float) -> Change | Refusal:
    match event:
        case events.Start(launch, attempt, vram) if not phase.held:
            task = job.task if vram is None else job.task._replace(vram=vram)
            return Change(job._replace(attempt=attempt, task=task, phase=Running(launch)))
        case events.Postpone(until, why):
            return Change(job._replace(phase=phase._replace(not_before=until, note=why)))
        case events.AskToStop(stop) if stop.then == "cancel":
            return _end(job, Outcome("cancelled", now, stop.cause, stop.reason), launch=None)
        case events.Skip(reason):
            cause: Cause | None = "stopped_early" if reason.endswith(_WAS_STOPPED_EARLY) else None
            return _end(job, Outcome("skipped", now, cause, reason), launch=None)
        case events.Dismiss() if not phase.held:
            return _end(job, Outcome("skipped", now, reason=_UNNEEDED), launch=None)
        case events.SetHeld(held, why) if held != phase.held:
            moved = job._replace(phase=phase._replace(held=held, since=now, note=why))
            if why:
                return Change(moved, [Note(f"held: {why}")])
            return Change(moved, [Note("held" if held else "released")])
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
            return _shrink(job, phase, vram)
        case events.Dismiss() if _may_go_on(phase):
            grace = phase.stop.grace if phase.stop else None
            return _send_stop(job, phase, Stop(_UNNEEDED, grace=grace, is_done=True))
        case events.Retry(is_needed=True) if phase.stop and phase.stop.is_done:
            # This server was dismissed and is stopping, but now it has a client again.
            again = Stop("a job that needs it was retried", "requeued", phase.stop.grace)
            return _put_back(job._replace(retried=0), phase, again)
        case events.Finish(outcome, launch):
            return _finish(job, phase._replace(launch=launch or phase.launch), outcome, facts, now)
        case events.NeverRan():
            return _undo_start(job, phase.stop, now)
        case events.AskToStop(stop) if stop.cause == "stopped_early":
            return _send_stop(job, phase, stop, Note("asked to stop early"))
        case events.AskToStop(stop) if stop.then == "cancel":  # It outranks any earlier stop.
            return _send_stop(job, phase, stop, Note("asked to stop by tsq kill"))
        case events.AskToStop(stop) if stop.then == "requeue":
            if job.task.waiter:
                return Refusal.IN_A_TERMINAL
            if phase.stop and phase.stop.then != "requeue":
                return Refusal.STOPPING
            if phase.stop and phase.stop.hold:  # A second requeue does not undo a hold.
                stop = stop._replace(hold=True)
            return _put_back(job, phase, stop)
        case events.AskToStop(stop) if phase.stop is None:
            return _send_stop(job, phase, stop)
        case events.Edit() if event.suits_running:
            return _edit(job, event, changes.SendLimits())
        case events.Edit():
            return Refusal.RUNNING
        case events.AskToStop() | events.Unskip() | events.Dismiss() | events.Retry(is_named=False):
            return Change(job)
        case events.Retry() | events.Remove():
            return Refusal.UNFINISHED
        case events.SetHeld() | events.Reorder():
            return Refusal.NOT_WAITING
    return Refusal.IMPOSSIBLE


def _from_ended(
    job: Record, phase: Ended, event: events.Event, facts: Facts, now: float
) -> Change | Refusal:
    outcome, launch = phase
    match event:
        case events.Retry(force=False) if outcome.state == "succeeded":
            return Refusal.SUCCEEDED if event.is_named else Change(job)
        case events.Retry(force, is_named):
            if outcome.cause == "stopped_early":  # Whoever retries it wants to see its end.
                job = job._replace(task=job.task._replace(stop_early=False))
            return _queue_again(
                job._replace(retried=0),
                phase,
                Pending(now),
                facts,
                changes.SettleDependents(),
                changes.CheckParents(forgive=force and is_named),
                Note("queued again by tsq retry"),
            )
        case events.Unskip(reason) if outcome.state == "skipped" and outcome.reason == reason:
            return _queue_again(
                job, phase, Pending(now), facts, changes.SettleDependents(), changes.CheckParents()
            )
        case events.LateResult(result) if outcome.state == "lost" and launch:
            note = Note("its result arrived after it was given up as lost")
            return _end(job, result, launch, note, changes.UnskipDependents(skip_reason(job) or ""))
        case events.Edit(held=None, not_before=None):
            # The job must go on showing what it ran, so the first edit saves that in its launch.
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


def _send_stop(job: Record, phase: Running, stop: Stop, *effects: Effect) -> Change:
    """Record the wish that a running job stop, and pass it on. The job runs until `Finish`."""
    return Change(job._replace(phase=phase._replace(stop=stop)), [changes.SendStop(), *effects])


def _put_back(job: Record, phase: Running, stop: Stop) -> Change:
    """Ask a running job to stop, so that it can go back to the queue."""
    return _send_stop(job, phase, stop, Note(f"asked to stop: {stop.reason}"))


def _may_go_on(phase: Running) -> bool:
    """Return whether a server might keep running by itself, in this attempt or another.

    Such a server must be dismissed even while it stops, since nothing would do so a second time.
    """
    if phase.stop is None:
        return True
    return phase.stop.then in ("requeue", "fail") and not phase.stop.hold


def _shrink(job: Record, phase: Running, vram: int) -> Change:
    """Make a job that had its cards whole share them from now on."""
    # The energy that a shared card uses is no one job's.
    launch = phase.launch._replace(energy=None)
    gpu_use = phase.gpu_use._replace(energy=None) if phase.gpu_use else None
    shrunk = job._replace(
        task=job.task._replace(vram=vram), phase=phase._replace(launch=launch, gpu_use=gpu_use)
    )
    note = Note(f"its peak is steady, so it shares its GPUs, with {format_size(vram)}")
    return Change(shrunk, [changes.SendLimits(), note])


def _undo_start(job: Record, stop: Stop | None, now: float) -> Change:
    """Take back an attempt that never ran. The job waits again, unless it was asked to end."""
    held = stop is not None and stop.hold
    waiting = job._replace(attempt=job.attempt - 1, phase=Pending(now, held))
    discard = changes.DiscardAttempt(job.attempt)
    if stop and stop.then in ("cancel", "succeed"):
        state: FinalState = "skipped" if stop.is_done else "cancelled"
        return _end(waiting, Outcome(state, now, stop.cause, stop.reason), None, discard)
    return Change(waiting, [discard])


def _finish(job: Record, phase: Running, outcome: Outcome, facts: Facts, now: float) -> Change:
    """Decide what follows an attempt's end: the job is put back, is retried, or ends too."""
    launch = phase.launch
    stop = phase.stop
    effects: list[Effect] = []
    if launch.gpu_uuids:
        outcome = _with_news_of_cards(outcome, phase, facts)
        effects.append(changes.CountRun(outcome))

    # A job may succeed before its runner hears of the stop. A server is still wanted then.
    is_complete = outcome.state == "succeeded" and not job.task.ready
    if stop and stop.then == "requeue" and not is_complete:
        if outcome.state != "lost":
            outcome = _as_stopped(outcome, stop)
        put_back = Pending(now, held=stop.hold)
        if stop.cause == "preempted":
            effects.append(changes.Rest(launch.gpu_uuids))
        if outcome.is_save_cut_short:
            effects.append(changes.AnnounceCutSave(outcome))
        return _queue_again(job, Ended(outcome, launch), put_back, facts, *effects)
    if stop and outcome.cause in PUT_BACK:  # A kill or a dismissal outranked the requeue.
        outcome = _as_stopped(outcome, stop)

    if outcome.crowded_out and not (stop or job.task.waiter):
        note = Note("it runs again, and spends no retry, as a neighbour left it too little memory")
        return _queue_again(job, Ended(outcome, launch), Pending(now), facts, *effects, note)
    if retries.was_given_too_little(job, outcome, facts.cards):
        note = Note("it ran out of the GPU memory that tsq gave it, so it gets more")
        return _queue_again(job, Ended(outcome, launch), Pending(now), facts, *effects, note)
    if retries.will_retry(job, outcome):
        delayed = Pending(now, not_before=now + retries.retry_delay(job.retried))
        retried = job._replace(retried=job.retried + 1)
        return _queue_again(retried, Ended(outcome, launch), delayed, facts, *effects)
    return _end(job, outcome, launch, *effects)


def _with_news_of_cards(outcome: Outcome, phase: Running, facts: Facts) -> Outcome:
    """Add to an outcome what only the daemon knows: the use of its cards, and the loss of one."""
    if phase.gpu_use:
        outcome = outcome._replace(usage={**outcome.usage, **phase.gpu_use.figures})
    # A job often dies of its card before tsq can stop it.
    card = lost_card(facts.cards, phase.launch.gpu_uuids, confirmed=False)
    if card and outcome.state == "failed" and outcome.cause in (None, "fatal_output"):
        return outcome._replace(cause="gpu_lost", reason=card.loss)
    return outcome


def _as_stopped(outcome: Outcome, stop: Stop) -> Outcome:
    reason = "; ".join(filter(None, [stop.reason, outcome.cut_short]))
    return outcome._replace(state=stop.state, cause=stop.cause, reason=reason)


def _end(job: Record, outcome: Outcome, launch: Launch | None, *effects: Effect) -> Change:
    """Put the job in a final state. There is no other way into one."""
    ended = job._replace(phase=Ended(outcome, launch))
    return Change(ended, [*effects, changes.SettleDependents(), changes.RunHooks()])


def _queue_again(
    job: Record, last: Ended, phase: Pending, facts: Facts, *effects: Effect
) -> Change:
    """Make the job wait for another attempt, and archive the last one if it had any.

    The next attempt runs in the background, even if `tsq run` ran the last.
    """
    if last.launch:
        effects = (changes.Archive(job.attempt, last.launch, last.outcome), *effects)
    task = job.task
    was_vram_edited = task.vram != job.shown_task.vram
    if last.launch and not was_vram_edited:
        task = retries.with_more_room(task, last.launch, last.outcome, facts.cards)
    return Change(job._replace(task=task._replace(waiter=None), phase=phase), effects)


def _edit(job: Record, edit: events.Edit, *effects: Effect) -> Change:
    edited = job._replace(
        task=edit.task,
        name=edit.name or job.name,
        priority=job.priority if edit.priority is None else edit.priority,
    )
    return Change(edited, [*effects, Note(f"edited: {edit.what}")])


def skip_reason(parent: Record) -> str | None:
    """Return why a job that needs `parent` to succeed is skipped, or None if it is not."""
    if parent.outcome is None or parent.state == "succeeded":
        return None
    if parent.state == "skipped":  # The job that began a chain of skips is the one worth naming.
        return parent.outcome.reason
    return f"job {parent.id} {_how_it_ended(parent)}"


def was_skipped_for_a_cancel(job: Record) -> bool:
    reason = job.outcome.reason if job.outcome and job.state == "skipped" else None
    return reason is not None and reason.endswith(" was cancelled")


def server_loss(server: Record) -> str:
    """Return why a job that needs this server is stopped or skipped."""
    if server.state in ("failed", "cancelled", "skipped", "lost"):
        return f"its server, job {server.id}, {_how_it_ended(server)}"
    return f"its server, job {server.id}, ended"


def _how_it_ended(job: Record) -> str:
    """Return "failed" or, say, "was cancelled", for a job that ended without success."""
    if job.outcome and job.outcome.cause == "stopped_early":
        return _WAS_STOPPED_EARLY
    return "failed" if job.state == "failed" else f"was {job.state}"
