"""Plays out what the queues of other users will do with the cards, when it is their turn."""

import math
from collections.abc import Callable, Collection
from functools import partial

from tsq.core.fairness.turns import Neighbours, User, Want
from tsq.core.gpu.occupancy import Offer
from tsq.core.schedule import placement, waits
from tsq.core.schedule.board import Board, Found, Offers, Reservation
from tsq.core.schedule.needs import Need


class Rivals:
    def __init__(
        self,
        neighbours: Neighbours,
        board: Board,
        servers: Collection[int],
        site_limit: Callable[[Offers], placement.Limit],
    ) -> None:
        self._site_limit = site_limit
        self._board, self._servers, self._me = board, servers, neighbours.me
        self._other_queues = neighbours.other_queues
        self._users = [each for each in neighbours.others if each.wants]
        self.offered: set[int] = set()  # The users for whom cards lie ready.
        first = min(self._users, key=lambda each: each.rank, default=None)
        # None where nobody else waits.
        self.whose_turn = first and (f"{first.name}'s" if first.rank < self._me.rank else "your")

    def count(self, cards: float) -> None:
        """This queue has taken so many more."""
        self._me = self._me._replace(held=self._me.held + cards)

    def go_first(self) -> None:
        """Until it is this queue's turn."""
        if self._users:
            self._go_while_below(self._me.rank)

    def go_all(self) -> None:
        """Before a preemptible job, even this user's other queues."""
        if self._other_queues:
            self._users.append(self._me._replace(wants=self._other_queues))
        self._go_while_below((math.inf, 0, 0, 0))

    def _go_while_below(self, rank: tuple[float, float, float, int]) -> None:
        while self._users and (user := min(self._users, key=lambda each: each.rank)).rank < rank:
            self._users.remove(user)
            if (user := self._go(user)).wants:
                self._users.append(user)

    def _attempt(
        self, user: User, need: Need, want: Want, offers: Offers
    ) -> list[Offer] | waits.Wait:
        found = self._board.obstacles(need, (offers[each] for each in want.cards if each in offers))
        fitting = [offer for offer, why in found if not why]
        # This queue's preemptible jobs may be what keeps the user's other queues at the limit.
        limits = [self._site_limit(offers)] if user.uid == self._me.uid else []
        chosen = placement.choose(need, fitting, limits)
        return chosen if len(chosen) == need.gpus else waits.NoCards(need.gpus, bool(need.vram), ())

    def _go(self, user: User) -> User:
        """Starts one job of the first line, or else is done with that line."""
        (want, *others), board = user.wants, self._board
        need = Need(want.gpus, want.vram, seconds=want.seconds, family="theirs" * want.is_auto)
        if want.gpus > user.room:
            return user._replace(wants=others)
        if isinstance(found := board.find(partial(self._attempt, user, need, want), True), Found):
            taken = sum(placement.share_of(need, offer) for offer in found.cards)
            if board.give(found, partial(placement.promise, need, user=user.name)):
                self.offered.add(user.uid)
            rest = [want._replace(jobs=want.jobs - 1)] * (want.jobs > 1)
            return user._replace(
                held=user.held + taken, room=user.room - taken, wants=[*rest, *others]
            )
        cards = [each for each in want.cards if each in board.offers]
        if want.is_overdue and (kept := board.soonest(need, cards, self._servers)):
            board.reservations.append(Reservation(waits.KeptForUser(user.name), *kept))
        return user._replace(wants=others)
