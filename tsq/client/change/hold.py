"""`hold`, `release` and `urgent`: the changes to when a waiting job may start."""

from tsq.client.requests import ask
from tsq.client.selection import Jobs, is_pointless, named
from tsq.home.paths import Home
from tsq.protocol import verbs


def hold(home: Home, *, jobs: Jobs) -> None:
    if not is_pointless(home, selection := named(jobs)):
        ask(home, verbs.HOLD(selection))


def release(home: Home, *, jobs: Jobs) -> None:
    if not is_pointless(home, selection := named(jobs)):
        ask(home, verbs.RELEASE(selection))


def urgent(home: Home, *, jobs: Jobs) -> None:
    if not is_pointless(home, selection := named(jobs)):
        ask(home, verbs.URGENT(selection))
