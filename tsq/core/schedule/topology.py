"""Decides which of the free cards go best together, and which are best taken alone."""

import itertools
from collections.abc import Iterable, Sequence

from tsq.core.gpu.occupancy import Offer

_MOST_COMPARED = 12  # So many cards make under a thousand sets of any one size.


def _links(ours: Iterable[Offer], theirs: Sequence[Offer]) -> list[int]:
    """Return the quality of each link from one of `ours` to another card of `theirs`."""
    return [
        one.links.get(other.card.uuid, 0) for one in ours for other in theirs if one is not other
    ]


def _count_models(offers: Iterable[Offer]) -> int:
    return len({offer.card.name for offer in offers})


def _are_alike(offers: Sequence[Offer]) -> bool:
    return _count_models(offers) <= 1 and len(set(_links(offers, offers))) <= 1


def best_first(offers: Sequence[Offer], wanted: int) -> Sequence[Offer]:
    """Return the cards with the best set of `wanted` first.

    Each of these rules breaks the ties of the one before it. The best set:

    1. has the fewest models;
    2. has the best worst link, since a ring is as slow as that;
    3. has the best links in all;
    4. is least linked to the other cards, which keeps connected pairs whole.
    """
    compared = [offer for offer in offers[:_MOST_COMPARED] if not offer.card.parent]
    if len(compared) <= wanted or _are_alike(compared):
        return offers

    def badness(chosen: Sequence[Offer]) -> tuple[int, ...]:
        rest = [offer for offer in compared if offer not in chosen]
        links_within = _links(chosen, chosen)
        worst_link = min(links_within, default=0)
        best_link_to_the_rest = max(_links(chosen, rest), default=0)
        return _count_models(chosen), -worst_link, -sum(links_within), best_link_to_the_rest

    best = min(itertools.combinations(compared, wanted), key=badness)
    return [*best, *(offer for offer in offers if offer not in best)]
