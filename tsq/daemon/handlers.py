"""One method for each verb of the protocol, named as the command is."""

import functools
import sqlite3
import time
from collections.abc import Callable
from typing import Any

from tsq import __version__
from tsq.core.errors import TsqError, UsageError
from tsq.core.gpu.health import UNNAMED
from tsq.core.gpu.occupancy import Offer
from tsq.core.job.record import Record, Stop
from tsq.core.job.states import WAITING
from tsq.core.parse import values
from tsq.core.units import format_time, parse_duration
from tsq.daemon.admission import Admission
from tsq.daemon.backends.local import LocalBackend
from tsq.daemon.fleet import Fleet
from tsq.daemon.outcomes import Outcomes
from tsq.daemon.server import Request
from tsq.daemon.shared import NotYet, Shared, log
from tsq.home import contexts

Result = dict[str, Any]


class Handlers:
    def __init__(
        self,
        shared: Shared,
        fleet: Fleet,
        outcomes: Outcomes,
        admission: Admission,
        local: LocalBackend,
    ) -> None:
        self._shared, self._index = shared, shared.index
        self._fleet, self._outcomes, self._local = fleet, outcomes, local
        self.is_retiring = False  # The daemon is to exit once it has no work.
        verbs: list[Callable[..., Result]] = [
            *(admission.add, admission.edit, self.claim, self.kill, self.retry, self.rm),
            *(self.hold, self.release, self.urgent, self.swap, self.configure),
            *(self.gpus, self.switch_gpus, self.ping),
        ]
        self._verbs = {verb.__name__: verb for verb in verbs}

    def handle(self, request: Request) -> None:
        try:
            with self._shared.all_or_nothing():
                result = self._once(request)
        except NotYet:
            pass
        except TsqError as error:
            request.refuse(str(error), usage=isinstance(error, UsageError))
        except (sqlite3.OperationalError, OSError):
            raise  # The disk's fault, not the request's.
        except Exception as error:
            if type(error) is sqlite3.DatabaseError:
                raise
            log.warning("refused a malformed request", exc_info=True)
            request.refuse(f"the daemon ({__version__}) cannot read this request: {error!r}")
        else:
            self._shared.on_commit(lambda: request.answer(result))

    def _once(self, request: Request) -> Result:
        """A client that lost its answer to a crash sends the same id again."""
        assert request.message
        verb, name = request.message["verb"], request.message.get("id")
        if verb not in self._verbs:
            raise TsqError(f"the daemon ({__version__}) cannot {verb}; run tsq daemon restart")
        if name is None or (result := self._index.earlier_result(name)) is None:
            result = self._verbs[verb](request, **request.message["arguments"])
            if name is not None:
                self._index.remember_result(name, result)
        return dict(result)

    def ping(self, request: Request) -> Result:
        return {"version": __version__}

    def claim(self, request: Request, job: int) -> Result:
        """`tsq run` waits here. The local backend answers, with the attempt's descriptors."""
        record = self._index.job(job)
        if record.outcome or not record.task.waiter:
            return {}
        self._local.claims[record.task.waiter] = request
        raise NotYet

    def kill(self, request: Request, ids: list[int], grace: float | None = None) -> Result:
        stop = Stop("cancelled by tsq kill", None, None if grace is None else parse_duration(grace))
        for job in self._index.jobs(ids):
            if job.state in WAITING:
                self._outcomes.cancel(job, stop.reason)
            elif job.state == "running":
                # At once, so that a job which has filled the disk can still be stopped.
                self._local.stop(job._replace(stop=stop))
                self._index.update(job, stop=stop)
                self._index.add_event(job.id, "asked to stop by tsq kill")
                self._shared.events.wake_in(0)
        return {}

    def retry(self, request: Request, ids: list[int], chosen: list[int], force: bool) -> Result:
        """`chosen` are those that the user named; the rest of `ids` depend on them."""
        jobs = [job for job in self._index.jobs(ids) if job.outcome]
        for job in jobs:
            self._outcomes.requeue(job, job.outcome, retried=0)
            self._index.settle(job.id, None)
            self._index.add_event(job.id, "queued again by tsq retry")
        for number in chosen if force else ():
            self._index.forgive_parents(number)
        self._index.refresh(job.id for job in jobs)
        for number, why in self._index.doomed(-1):
            if number in chosen:
                raise TsqError(
                    f"job {number} would be skipped, as {why}; retry that job too, or use --force"
                )
        return {}

    def rm(self, request: Request, ids: list[int]) -> Result:
        jobs = [job for job in self._index.jobs(ids) if job.outcome]
        for job in jobs:
            self._index.delete(job)
        for name in {job.task.context for job in jobs}:
            self._shared.on_commit(functools.partial(self._drop_context, name))
        return {
            "removed": [job.id for job in jobs],
            "snapshots": self._index.unused_snapshots(jobs),
        }

    def _drop_context(self, name: str) -> None:
        if not self._index.uses_context(name):
            contexts.remove(self._shared.home, name)

    def _waiting(self, ids: list[int]) -> list[Record]:
        return [job for job in self._index.jobs(ids) if job.state in WAITING]

    def _move(self, ids: list[int], state: str, event: str) -> Result:
        jobs = self._waiting(ids)
        for job in jobs:
            if job.state != state:
                self._index.update(job, state=state, ready_at=time.time())
                self._index.add_event(job.id, event)
        return {"waiting": len(jobs)}

    def hold(self, request: Request, ids: list[int]) -> Result:
        return self._move(ids, "held", "held")

    def release(self, request: Request, ids: list[int]) -> Result:
        return self._move(ids, "queued", "released")

    def urgent(self, request: Request, ids: list[int]) -> Result:
        """The last one ends up first."""
        jobs, front, top = self._waiting(ids), self._index.fact("front"), self._index.top_priority()
        for job in jobs:
            front -= 1
            self._index.update(job, priority=top, position=front)
            self._index.add_event(job.id, "put first")
        self._index.set_fact("front", front)
        return {"waiting": len(jobs)}

    def swap(self, request: Request, ids: list[int]) -> Result:
        if len(jobs := self._waiting(ids)) != 2:
            raise TsqError("only two waiting jobs can be swapped")
        places = [(job.priority, self._index.position(job.id)) for job in reversed(jobs)]
        for job, (priority, position) in zip(jobs, places, strict=True):
            self._index.update(job, priority=priority, position=position)
        return {}

    def configure(
        self,
        request: Request,
        slots: int | None = None,
        paused: bool | None = None,
        count_from_zero: bool = False,
        retire: bool = False,
    ) -> Result:
        self.is_retiring |= retire
        if slots is not None:
            self._index.set_fact("slots", values.integer(0)(slots))
        if paused is not None:
            self._index.set_fact("paused", values.switch(paused))
        if count_from_zero and not self._index.has_fact("next_id"):
            self._index.set_fact("next_id", 0)
        return {}

    def _await_reading(self, request: Request, despite_backoff: bool = True) -> bool:
        return self._fleet.survey.await_reading(
            request.arrived_at, request.patience, despite_backoff=despite_backoff
        )

    def gpus(self, request: Request, routine: bool = False) -> Result:
        """A `routine` look, such as `top` takes every second, respects the probe's back-off."""
        is_current = self._await_reading(request, despite_backoff=not routine)
        survey = self._fleet.survey
        trouble = survey.trouble or (None if is_current else "NVML is slow to answer")
        offers = self._fleet.offers(self._index.running())
        if trouble:
            offers = [
                o._replace(state="unknown", reason=trouble) if o.usable else o for o in offers
            ]
        offers.sort(key=lambda offer: (offer.card.index is None, offer.card.index))
        no_driver = bool(survey.scan and survey.scan.no_driver)
        gpus = [self._describe(offer, measured=not trouble) for offer in offers]
        return {"gpus": gpus, "trouble": trouble, "no_driver": no_driver}

    def _describe(self, offer: Offer, measured: bool) -> Result:
        card = offer.card
        reading = self._fleet.readings.get(card.uuid) if measured else None
        return {
            "index": card.index,
            "uuid": None if card.uuid.startswith(UNNAMED) else card.uuid,
            "name": card.name,
            "state": offer.state,
            "reason": offer.reason,
            "mend": card.mend,
            "memory_total": card.memory_total,
            "memory_used": reading and reading.memory_used,
            "utilization": reading and reading.utilization,
            "jobs": [tenant.job for tenant in offer.tenants],
            "since": format_time(card.since) if card.fault and card.since else None,
        }

    def switch_gpus(self, request: Request, gpus: list[str], enabled: bool) -> Result:
        uuids = []
        for word in values.gpu_list(gpus):
            matches = [card.uuid for card in self._fleet.cards if card.answers_to(word)]
            if len(matches) != 1:
                self._await_reading(request)
                raise TsqError(f"{word} names {len(matches) or 'no'} GPUs; see tsq gpus")
            uuids += matches
        if enabled:
            self._fleet.enable(uuids)
        else:
            cards = self._fleet.cards
            self._fleet.save([c._replace(disabled=True) if c.uuid in uuids else c for c in cards])
        return {}
