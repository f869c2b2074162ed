"""Which cards go together."""

from tsq.core.gpu.cards import Card
from tsq.core.gpu.occupancy import Offer
from tsq.core.schedule.topology import best_first


def choose(wanted, models, *pairs):
    def links(a):
        return {str(b): 110 if {a, b} in map(set, pairs) else 10 for b in range(len(models))}

    offers = [Offer(Card(str(n), n, name=m), "free", links=links(n)) for n, m in enumerate(models)]
    return [offer.card.index for offer in best_first(offers, wanted)[:wanted]]


def test_like_cards_keep_their_order():
    assert choose(2, "aaaa") == [0, 1]


def test_a_set_is_of_one_model_before_it_is_well_connected():
    assert choose(2, "abab", (0, 1)) == [0, 2]
    assert choose(3, "abab") == [0, 1, 2]


def test_the_best_connected_set_is_chosen_and_pairs_stay_whole():
    assert choose(2, "aaaa", (1, 3)) == [1, 3]
    assert choose(4, "aaaaaa", (0, 5), (2, 3)) == [0, 2, 3, 5]
    assert choose(1, "aaa", (0, 1)) == [2]
