"""Plays out what the queues of other users will do with the cards, when it is their turn."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import partial

from tsq.core.fairness.turns import LOAD_DIGITS, Holder, Neighbours, Rank, User, Want
from tsq.core.gpu.occupancy import Offer
from tsq.core.schedule import placement, waits
from tsq.core.schedule.board import Board, Found, Offers, Reservation
from tsq.core.schedule.needs import Need

_AFTER_EVERYONE = Rank(load=math.inf, mean=0, waiting_since=0, uid=0)


def _need_of(want: Want) -> Need:
    # Placement asks only whether a need has a family, so any name will do.
    family = "theirs" if want.is_auto else ""
    return Need(gpus=want.gpus, vram=want.vram, seconds=want.seconds, family=family)


class Rivals:
    """The other users who wait for cards. Their jobs are placed on the board, on paper only."""

    def __init__(
        self,
        neighbours: Neighbours,
        board: Board,
        servers: Collection[int],
        site_limit: Callable[[Offers], placement.Limit],
    ) -> None:
        self._board = board
        self._servers = servers
        self._site_limit = site_limit
        self._me = neighbours.me
        self._wants_of_my_other_queues = neighbours.other_queues
        self._waiting = [user for user in neighbours.others if user.wants]
        self._placed = defaultdict[tuple[int, str], float](float)  # By uid and card, on paper.
        self.offered: set[int] = set()  # The users for whom cards lie ready.
        self.whose_turn = self._name_the_turn()

    def _next_user(self) -> User:
        return min(self._waiting, key=lambda user: user.rank)

    def _name_the_turn(self) -> str | None:
        """Return "your" or, say, "ann's". Return None if nobody else waits."""
        if not self._waiting:
            return None
        first = self._next_user()
        return f"{first.name}'s" if first.rank < self._me.rank else "your"

    def _count(self, user: User, need: Need, cards: Sequence[Offer]) -> User:
        """Return the user with one more job, on these cards."""
        taken = 0.0
        for offer in cards:
            share = placement.share_of(need, offer)
            self._placed[user.uid, offer.card.uuid] += share
            taken += share
        return user._replace(held=user.held + taken, room=user.room - taken)

    def count_as_mine(self, need: Need, cards: Sequence[Offer]) -> None:
        """Add cards that this queue has just taken to its user's load."""
        self._me = self._count(self._me, need, cards)

    def _rank_without(self, user: User, cards: Collection[str]) -> Rank:
        """Return the user's rank as it will be once their jobs have left these cards."""
        holders = self._board.ordinary_holders(cards)
        leaving = sum(holder.share for holder in holders if holder.uid == user.uid)
        leaving += sum(self._placed[user.uid, uuid] for uuid in cards)
        return user._replace(held=round(user.held - leaving, LOAD_DIGITS)).rank

    def overtaker(self, cards: Collection[str], user: User | None = None) -> User | None:
        """Return whose turn would come before this user's, if these cards were cleared for them.

        Clearing cards lowers the load of those who had them. To keep the cards would be in vain
        if one of those then took them back. Without a `user`, it is this queue's.
        """
        user = user or self._me
        rank = self._rank_without(user, cards)
        for other in (*self._waiting, self._me):
            could_use_them = any(not set(cards).isdisjoint(want.cards) for want in other.wants)
            comes_later = other.uid != user.uid and other.rank > user.rank
            if could_use_them and comes_later and self._rank_without(other, cards) < rank:
                return other
        return None

    def play_until_my_turn(self) -> None:
        """Let each user who ranks before this one take or keep cards."""
        if self._waiting:
            self._play_until(self._me.rank)

    def play_all(self) -> None:
        """Let everyone go before a preemptible job, even this user's other queues."""
        if self._wants_of_my_other_queues:
            self._waiting.append(self._me._replace(wants=self._wants_of_my_other_queues))
        self._play_until(_AFTER_EVERYONE)

    def _play_until(self, rank: Rank) -> None:
        while self._waiting:
            user = self._next_user()
            if user.rank >= rank:
                return
            self._waiting.remove(user)
            user = self._play_turn(user)
            if user.wants:
                self._waiting.append(user)

    def _play_turn(self, user: User) -> User:
        """Place one job of the user's first want, or else drop that want.

        Return the user as that leaves them.
        """
        want, *later_wants = user.wants
        if want.gpus > user.room:
            return user._replace(wants=later_wants)

        need = _need_of(want)
        found = self._board.find(partial(self._choose_cards, user, need, want), may_preempt=True)
        if not isinstance(found, Found):
            if want.is_overdue:
                self._reserve(user, need, want)
            return user._replace(wants=later_wants)

        are_free_now = self._board.give(found, partial(placement.promise, need, user=user.name))
        if are_free_now:
            self.offered.add(user.uid)
        wants = later_wants
        if want.jobs > 1:
            wants = [want._replace(jobs=want.jobs - 1), *later_wants]
        return self._count(user, need, found.cards)._replace(wants=wants)

    def _choose_cards(
        self, user: User, need: Need, want: Want, offers: Offers, gone: Sequence[Holder]
    ) -> list[Offer] | waits.Wait:
        candidates = (offers[uuid] for uuid in want.cards if uuid in offers)
        fitting = [offer for offer, why in self._board.obstacles(need, candidates) if not why]
        # This queue's preemptible jobs may be what keeps the user's other queues at the limit.
        limits = [self._site_limit(offers)] if user.uid == self._me.uid else []
        chosen = placement.choose(need, fitting, limits)
        if len(chosen) == need.gpus:
            return chosen
        return waits.NoCards(need.gpus, would_share=bool(need.vram), obstacles=())

    def _reserve(self, user: User, need: Need, want: Want) -> None:
        """Keep for the user's overdue job the cards that come free soonest."""
        cards = [uuid for uuid in want.cards if uuid in self._board.offers]
        gathering = self._board.soonest(need, cards, self._servers)
        if gathering and not self.overtaker(gathering.cards, user):
            owner = waits.KeptForUser(user.name)
            self._board.reservations.append(Reservation(owner, gathering.cards, gathering.ready_at))
