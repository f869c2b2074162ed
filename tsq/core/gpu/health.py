"""Sets cards aside and brings them back."""

from collections.abc import Collection, Sequence

from tsq.core.gpu.cards import Card, Reading, Scan
from tsq.core.units import DAY

MAX_STRIKES = 3
# Stands in for the UUID of a card that has never answered.
UNNAMED = "unnamed-"


def identify(cards: Sequence[Card], scan: Scan) -> dict[str, Reading]:
    """Each reading by UUID. A silent card is the one last seen in its place."""
    answered = {reading.uuid for reading in scan.cards}
    silent = {card.index: card.uuid for card in cards if card.uuid not in answered}
    return {
        reading.uuid or silent.get(reading.index) or f"{UNNAMED}{reading.index}": reading
        for reading in scan.cards
        if reading.index in silent or not reading.denied
    }


def _fail(card: Card, reading: Reading, now: float) -> Card:
    lost = reading.fault == "lost"
    if card.fault and card.healthy_since is None:
        # One bad answer keeps jobs away, but it takes two in a row to end one.
        return card._replace(
            fault="lost" if lost else card.fault,
            reason=reading.problem if lost and card.fault != "lost" else card.reason,
            mend=reading.mend or (None if lost and card.fault != "lost" else card.mend),
            confirmed=lost and card.fault == "lost",
            needs_enable=card.needs_enable or reading.fault == "damaged",
        )
    strikes = 1 + (card.strikes if now - (card.since or 0) < DAY else 0)
    return card._replace(
        fault="lost" if lost else "quarantined",
        reason=reading.problem,
        mend=reading.mend,
        since=now,
        healthy_since=None,
        strikes=strikes,
        needs_enable=card.needs_enable or reading.fault == "damaged" or strikes >= MAX_STRIKES,
    )


def _update(card: Card, reading: Reading, now: float, recover_after: float) -> Card:
    if reading.uuid:
        card = card._replace(
            bus=reading.bus or card.bus,
            name=reading.name or card.name,
            memory_total=reading.memory_total or card.memory_total,
        )
    if reading.fault:
        return _fail(card, reading, now)
    if reading.problem or not card.fault:
        return card
    if card.needs_enable:
        return card._replace(fault="quarantined", confirmed=False)
    if card.healthy_since is None:
        return card._replace(healthy_since=now, confirmed=False)
    if now - card.healthy_since >= recover_after:
        return card._replace(fault=None, reason=None, mend=None, healthy_since=None)
    return card


def assess(cards: Sequence[Card], scan: Scan, now: float, recover_after: float) -> list[Card]:
    """The cards after this scan. A scan that failed says nothing about any card."""
    if scan.error:
        return list(cards)
    known = {card.uuid: card for card in cards}
    readings = identify(cards, scan)
    assessed = []
    for uuid, reading in readings.items():
        card = known.get(uuid, Card(uuid, None))._replace(index=reading.index)
        assessed.append(_update(card, reading, now, recover_after))
    # A card that is missing might be the one that could not be read.
    all_answered = all(reading.uuid or reading.fault or reading.denied for reading in scan.cards)
    for card in cards:
        if card.uuid not in readings and not card.uuid.startswith(UNNAMED):
            gone = Reading(-1, fault="lost", problem="the driver no longer lists it")
            card = card._replace(index=None)
            assessed.append(_fail(card, gone, now) if all_answered or not card.fault else card)
    return assessed


def enable(cards: Sequence[Card], uuids: Collection[str]) -> list[Card]:
    """Wipe these cards' records. One that has left the machine is forgotten."""
    return [
        Card(card.uuid, card.index, card.bus, card.name, card.memory_total)
        if card.uuid in uuids
        else card
        for card in cards
        if card.uuid not in uuids or card.index is not None
    ]
