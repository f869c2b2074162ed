"""Gives a new process the resource limits of another, as `ulimit` shows them."""

import resource
from collections.abc import Callable, Mapping, Sequence


def _at_most(wanted: int, most: int) -> int:
    """Return the lower of two resource limits, where a negative one is unlimited."""
    if wanted < 0:
        return most
    return wanted if most == resource.RLIM_INFINITY else min(wanted, most)


def setter(wanted: Mapping[str, Sequence[int]]) -> Callable[[], None] | None:
    """Return a function that sets these soft and hard limits, or None if this process has them.

    A hard limit cannot be raised, so where more is wanted, it gives all that there is.
    """
    changes = {}
    for name, (soft, hard) in wanted.items():
        if (kind := getattr(resource, name, None)) is not None:
            own_soft, own_hard = resource.getrlimit(kind)
            limits = _at_most(soft, own_hard), _at_most(hard, own_hard)
            if limits != (own_soft, own_hard):
                changes[kind] = limits

    def set_limits() -> None:
        for kind, limits in changes.items():
            resource.setrlimit(kind, limits)

    return set_limits if changes else None
