"""Requests about the cards."""

from tsq import protocol
from tsq.core.errors import TsqError
from tsq.core.gpu.health import UNNAMED
from tsq.core.gpu.occupancy import Offer
from tsq.core.units import format_time
from tsq.daemon.gpus.fleet import Fleet
from tsq.daemon.gpus.trials import Trial
from tsq.daemon.shared import Shared
from tsq.daemon.socket import Request


class GpuRequests:
    def __init__(self, shared: Shared, fleet: Fleet) -> None:
        self._index, self._fleet = shared.index, fleet

    def _await_reading(self, request: Request, despite_backoff: bool = True) -> bool:
        return self._fleet.survey.await_reading(
            request.arrived_at, request.patience, despite_backoff=despite_backoff
        )

    def gpus(self, request: Request, asked: protocol.Gpus) -> protocol.GpuReport:
        is_current = self._await_reading(request, despite_backoff=not asked.get("routine"))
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
        return {
            "gpus": gpus,
            "trouble": trouble,
            "no_driver": no_driver,
            "lease_directory": self._fleet.lease_directory,
        }

    def _describe(self, offer: Offer, measured: bool) -> protocol.GpuFields:
        card = offer.card
        reading = self._fleet.readings.get(card.uuid) if measured else None
        trial = self._fleet.trials.open.get(card.uuid, Trial())
        since = card.since if card.fault else trial.since
        return {
            "index": card.index,
            "uuid": None if card.uuid.startswith(UNNAMED) else card.uuid,
            "name": card.name,
            "state": offer.state,
            "reason": offer.reason,
            "mend": card.mend if card.fault else trial.mend,
            "memory_total": card.memory_total,
            "memory_used": reading.memory_used if reading else None,
            "utilization": reading.utilization if reading else None,
            "jobs": [tenant.job for tenant in offer.tenants],
            "since": format_time(since) if since else None,
        }

    def switch_gpus(self, request: Request, asked: protocol.SwitchGpus) -> protocol.Nothing:
        uuids = []
        for word in asked["gpus"]:
            matches = [card.uuid for card in self._fleet.cards if card.answers_to(word)]
            if len(matches) != 1:
                self._await_reading(request)
                raise TsqError(f"{word} names {len(matches) or 'no'} GPUs; see tsq gpus")
            uuids += matches
        if asked["enabled"]:
            self._fleet.enable(uuids)
        else:
            cards = self._fleet.cards
            self._fleet.save([c._replace(disabled=True) if c.uuid in uuids else c for c in cards])
        return {}
