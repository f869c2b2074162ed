"""Which of the free cards go best together, and which are best taken alone."""

import itertools
from collections.abc import Iterable, Sequence

from tsq.core.gpu.occupancy import Offer

_MOST_COMPARED = 12  # Their sets are under a thousand.


def _links(ours: Iterable[Offer], theirs: Sequence[Offer]) -> list[int]:
    return [a.links.get(b.card.uuid, 0) for a in ours for b in theirs if a is not b]


def best_first(offers: Sequence[Offer], wanted: int) -> Sequence[Offer]:
    """The best set of so many, and then the rest.

    That is of one model, with the best worst link, since a ring is as slow as that, and then the
    best links in all. Last, it parts the fewest good links, which keeps connected pairs whole.
    """
    some = offers[:_MOST_COMPARED]
    are_alike = len({each.card.name for each in some}) <= 1 and len({*_links(some, some)}) <= 1
    if len(some) <= wanted or are_alike:
        return offers

    def badness(chosen: Sequence[Offer]) -> tuple[int, ...]:
        within, rest = _links(chosen, chosen), [each for each in some if each not in chosen]
        models = len({each.card.name for each in chosen})
        return models, -min(within, default=0), -sum(within), max(_links(chosen, rest), default=0)

    best = min(itertools.combinations(some, wanted), key=badness)
    return [*best, *(each for each in offers if each not in best)]
