"""`gpus`, `gpus enable` and `gpus disable`."""

from tsq.core.errors import TsqError
from tsq.core.gpu.cards import Card, Reading
from tsq.core.gpu.health import UNNAMED
from tsq.core.gpu.occupancy import Offer, outsiders
from tsq.core.units import format_time
from tsq.daemon.gpus.trials import Trial
from tsq.daemon.requests.parts import Parts
from tsq.daemon.socket import Request
from tsq.protocol.messages import GpuFields, GpuReport, Gpus, Nothing, Outsider, SwitchGpus


def gpus(parts: Parts, request: Request, asked: Gpus) -> GpuReport:
    fleet, survey = parts.fleet, parts.fleet.survey
    is_current = survey.await_reading(request.arrived_at, despite_backoff=not asked["routine"])
    trouble = survey.trouble or (None if is_current else "NVML is slow to answer")
    fleet.accounts.keep_up(at_once=True)
    offers = fleet.offers(parts.index.running())
    offers.sort(key=lambda offer: _place_in_table(offer.card))
    return {
        "gpus": [_describe(parts, offer, trouble) for offer in offers],
        "trouble": trouble,
        "no_driver": bool(survey.scan and survey.scan.no_driver),
        "lease_directory": fleet.lease_directory,
    }


def _place_in_table(card: Card) -> tuple[object, ...]:
    """Each card comes just before its MIG instances, and those that have left come last."""
    instance = -1 if card.instance is None else card.instance
    return card.index is None, card.index or 0, card.parent or card.uuid, instance


def _outsiders(parts: Parts, offer: Offer, reading: Reading) -> list[Outsider]:
    return [
        {
            "user": process.user,
            "uid": process.uid,
            "pid": process.pid,
            "program": process.program,
            "memory": process.memory,
        }
        for process in outsiders(reading, offer, parts.shared.settings.gpu)
    ]


def _describe(parts: Parts, offer: Offer, trouble: str | None) -> GpuFields:
    """Describe one card. With `trouble`, its last reading is too old to show."""
    card, fleet = offer.card, parts.fleet
    reading = None if trouble else fleet.readings.get(card.uuid)
    if trouble and offer.usable:
        offer = offer._replace(state="unknown", reason=trouble)
    trial = fleet.trials.open.get(card.uuid, Trial())
    since = card.since if card.fault else trial.since
    return {
        "index": card.index,
        "instance": card.instance,
        "uuid": None if card.uuid.startswith(UNNAMED) else card.uuid,
        "name": card.name,
        "state": offer.state,
        "reason": offer.reason,
        "memory_total": card.memory_total,
        "memory_used": reading.memory_used if reading else None,
        "utilization": reading.utilization if reading else None,
        "jobs": [tenant.job for tenant in offer.tenants],
        "since": format_time(since) if since else None,
        "mend": card.mend if card.fault else trial.mend,
        "outside": _outsiders(parts, offer, reading) if reading else [],
    }


def switch_gpus(parts: Parts, request: Request, asked: SwitchGpus) -> Nothing:
    fleet, uuids = parts.fleet, list[str]()
    for word in asked["gpus"]:
        matches = {card.uuid: card for card in fleet.cards if card.answers_to(word)}
        # A card stands for its instances too.
        named = [card for card in matches.values() if card.parent not in matches]
        if len(named) != 1:
            fleet.survey.await_reading(request.arrived_at)  # It may be a card that is new.
            raise TsqError(f"{word} names {len(named) or 'no'} GPUs; see tsq gpus")
        (card,) = named
        parent = next((each for each in fleet.cards if each.uuid == card.parent), None)
        if asked["enabled"] and parent and (parent.fault or parent.disabled):
            raise TsqError(f"{card.label} is set aside with all of {parent.label}; enable that")
        uuids.append(card.uuid)
    for uuid in uuids:
        (fleet.enable if asked["enabled"] else fleet.disable)(uuid)
    return {}
