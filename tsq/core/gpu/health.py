"""Sets a card aside when a scan shows a fault, and brings it back once it has read well for long.

A card that is damaged, or that fails again and again, comes back only when a person enables it.
"""

from collections.abc import Collection, Sequence

from tsq.core.gpu import instances
from tsq.core.gpu.cards import Card, Reading, Scan
from tsq.core.units import DAY

# After so many faults, each within a day of the one before, a card needs to be enabled.
MAX_STRIKES = 3
# With its index, this stands in for the UUID of a card that has never answered.
UNNAMED = "unnamed-"
# A card that is missing from a scan counts as having given this reading. Its index is not used.
_MISSING = Reading(index=-1, fault="lost", problem="the driver no longer lists it")
_FAILED_REMAP = "it failed to remap a row of its memory"
_REPLACE = "no reset or reboot clears that, so have the card replaced"


def identify(cards: Sequence[Card], scan: Scan) -> dict[str, Reading]:
    """Return a scan's readings by UUID.

    A card that did not give its UUID is taken to be the one that was last seen at its index. One
    that this user may not open is left out, unless it is known from before.
    """
    answered = {reading.uuid for reading in scan.cards}
    silent = [card for card in cards if card.uuid not in answered and not card.parent]
    silent_by_index = {card.index: card.uuid for card in silent}
    partitioned = {card.uuid for card in cards if card.is_partitioned}
    readings = {}
    for reading in scan.cards:
        if reading.denied and reading.index not in silent_by_index:
            continue
        uuid = reading.uuid or silent_by_index.get(reading.index, f"{UNNAMED}{reading.index}")
        if reading.mig is None and uuid in partitioned:
            reading = reading._replace(problem=reading.problem or "its MIG mode cannot be read")
        readings[uuid] = reading
    return readings


def assess(
    cards: Sequence[Card],
    scan: Scan,
    now: float,
    recover_after: float,
    in_use: Collection[str] = (),
) -> list[Card]:
    """Return the cards as they stand after this scan. A failed scan says nothing about any card.

    A card that was set aside comes back once it has read well for `recover_after` seconds.
    `in_use` has the UUIDs of the cards that this queue's jobs have.
    """
    if scan.error:
        return list(cards)
    whole = [card for card in cards if not card.parent]
    of_whole = scan._replace(cards=[reading for reading in scan.cards if not reading.parent])
    whole = _assess_whole_cards(whole, of_whole, now, recover_after)
    known_instances = [card for card in cards if card.parent]
    return whole + instances.assess(known_instances, whole, identify(cards, scan), in_use)


def _assess_whole_cards(
    cards: Sequence[Card], scan: Scan, now: float, recover_after: float
) -> list[Card]:
    known = {card.uuid: card for card in cards}
    readings = identify(cards, scan)
    assessed = []
    for uuid, reading in readings.items():
        card = known.get(uuid, Card(uuid, None))._replace(index=reading.index)
        assessed.append(_after_reading(card, reading, now, recover_after))

    all_answered = all(reading.uuid or reading.fault or reading.denied for reading in scan.cards)
    for card in cards:
        if card.uuid in readings or card.uuid.startswith(UNNAMED):
            continue
        missing = card._replace(index=None)
        # It might be a card that could not be read. That sets it aside, but confirms no loss.
        if all_answered or not card.fault:
            missing = _after_fault(missing, _MISSING, now)
        assessed.append(missing)
    return assessed


def _after_reading(card: Card, reading: Reading, now: float, recover_after: float) -> Card:
    if reading.uuid:
        card = card._replace(
            bus=reading.bus or card.bus,
            name=reading.name or card.name,
            memory_total=reading.memory_total or card.memory_total,
        )
    if not reading.problem:
        card = card._replace(is_partitioned=bool(reading.mig))
    if reading.has_failed_remap and not (reading.fault or card.remap_is_forgiven):
        reading = reading._replace(fault="reset", problem=_FAILED_REMAP, mend=_REPLACE)
    if reading.fault:
        return _after_fault(card, reading, now)
    if reading.problem or not card.fault:
        return card

    # The card is set aside, and has just read well.
    if card.needs_enable:
        return card._replace(fault="quarantined", confirmed=False)
    if card.healthy_since is None:
        return card._replace(healthy_since=now, confirmed=False)
    if now - card.healthy_since >= recover_after:
        return card._replace(fault=None, reason=None, mend=None, healthy_since=None)
    return card


def _after_fault(card: Card, reading: Reading, now: float) -> Card:
    if reading.fault == "damaged":
        card = card._replace(needs_enable=True)
    was_failing_already = card.fault is not None and card.healthy_since is None
    if not was_failing_already:
        return _after_new_fault(card, reading, now)
    is_lost = reading.fault == "lost"
    if is_lost and card.fault != "lost":
        # One such reading keeps jobs away, but it takes two in a row to end a job.
        return card._replace(
            fault="lost", reason=reading.problem, mend=reading.mend, confirmed=False
        )
    return card._replace(mend=reading.mend or card.mend, confirmed=is_lost)


def _after_new_fault(card: Card, reading: Reading, now: float) -> Card:
    failed_within_a_day = now - (card.since or 0) < DAY
    strikes = card.strikes + 1 if failed_within_a_day else 1
    return card._replace(
        fault="lost" if reading.fault == "lost" else "quarantined",
        reason=reading.problem,
        mend=reading.mend,
        since=now,
        healthy_since=None,
        strikes=strikes,
        needs_enable=card.needs_enable or strikes >= MAX_STRIKES,
    )


def disable(cards: Sequence[Card], uuid: str) -> list[Card]:
    """Return all cards, with this one disabled."""
    changed = [card._replace(disabled=True) if card.uuid == uuid else card for card in cards]
    return instances.switched(changed, uuid, is_enabled=False)


def enable(cards: Sequence[Card], uuid: str) -> list[Card]:
    """Return all cards, with the faults of this one wiped. If it has left, it is forgotten."""
    kept = []
    for card in cards:
        if card.uuid != uuid or card.parent:
            kept.append(card)
        elif card.index is not None:
            kept.append(_without_faults(card))
    return instances.switched(kept, uuid, is_enabled=True)


def _without_faults(card: Card) -> Card:
    return Card(card.uuid, card.index, card.bus, card.name, card.memory_total)._replace(
        remap_is_forgiven=card.remap_is_forgiven or card.mend == _REPLACE,
        is_partitioned=card.is_partitioned,
        disabled_instances=card.disabled_instances,
    )
