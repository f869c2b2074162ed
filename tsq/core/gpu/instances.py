"""Follows the MIG instances of partitioned cards, which may change between any two scans.

An instance has no health of its own. It is as well as its card, for as long as it exists.
"""

from collections.abc import Collection, Mapping, Sequence

from tsq.core.gpu.cards import Card, Reading

_REMOVED = "its MIG instance was removed"


def assess(
    known: Sequence[Card],
    whole_cards: Sequence[Card],
    readings: Mapping[str, Reading],
    in_use: Collection[str],
) -> list[Card]:
    """Return the instances after a scan, the largest first. `whole_cards` are assessed already.

    One that was removed is forgotten, unless it is `in_use` by a job, which must then be stopped.
    """
    parents = {card.uuid: card for card in whole_cards}
    earlier = {card.uuid: card for card in known}
    found = []
    for uuid, reading in readings.items():
        if reading.parent in parents:
            size = reading.memory_total or earlier.get(uuid, reading).memory_total
            own = Card(uuid, None, None, reading.name, size, instance=reading.instance)
            found.append(_as_well_as(parents[reading.parent], own))
    for card in known:
        if card.uuid in readings or card.parent not in parents:
            continue
        parents_reading = readings.get(card.parent)
        if parents_reading is None or parents_reading.problem:  # Nobody has looked for it.
            found.append(_as_well_as(parents[card.parent], card))
        elif card.uuid in in_use:
            is_the_second_time = card.reason == _REMOVED
            found.append(card._replace(fault="lost", reason=_REMOVED, confirmed=is_the_second_time))
    return sorted(found, key=lambda card: -(card.memory_total or 0))


def switched(cards: Sequence[Card], uuid: str, *, is_enabled: bool) -> list[Card]:
    """Bring the instances into line, after a card or an instance was enabled or disabled."""
    parents = {card.uuid: card for card in cards if not card.parent}
    instances = [card for card in cards if card.parent in parents]
    for instance in instances:
        if instance.uuid == uuid and (parent := parents[instance.parent or ""]):
            others = [each for each in parent.disabled_instances if each != uuid]
            disabled = others if is_enabled else [*others, uuid]
            parents[parent.uuid] = parent._replace(disabled_instances=disabled)
    in_line = (
        each if each.reason == _REMOVED else _as_well_as(parents[each.parent or ""], each)
        for each in instances
    )
    return [*parents.values(), *in_line]


def _as_well_as(parent: Card, instance: Card) -> Card:
    return parent._replace(
        uuid=instance.uuid,
        name=instance.name,
        memory_total=instance.memory_total,
        disabled=parent.disabled or instance.uuid in parent.disabled_instances,
        disabled_instances=(),
        instance=instance.instance,
        parent=parent.uuid,
        is_partitioned=False,
    )
