"""Scores how well two cards are connected. That only guides placement, so errors are ignored."""

import contextlib
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import pynvml

from tsq.core.gpu.cards import Reading

# NVML's distances run from 0, on one board, to 50, across NUMA nodes. An unknown one is farther.
_UNKNOWN_DISTANCE = 60
# One NVLink is worth more than any nearness on the PCI bus.
_SCORE_PER_NVLINK = 100
_MOST_NVLINKS = 36


def link_scores(
    card: Reading, cards: Sequence[Reading], handles: Mapping[int, Any]
) -> dict[str, int]:
    """Score a card's connection to each other card, by UUID. `handles` are by index."""
    others = [each for each in cards if each is not card]
    if not others:
        return {}
    handle = handles[card.index]
    nvlinks = _nvlinks_by_bus(handle)
    scores = {}
    for other in others:
        nearness = _UNKNOWN_DISTANCE - _distance(handle, handles[other.index])
        scores[other.uuid or ""] = nearness + _SCORE_PER_NVLINK * nvlinks[other.bus or ""]
    return scores


def _distance(handle: Any, other_handle: Any) -> int:
    try:
        return int(pynvml.nvmlDeviceGetTopologyCommonAncestor(handle, other_handle))
    except Exception:
        return _UNKNOWN_DISTANCE


def _nvlinks_by_bus(handle: Any) -> Counter[str]:
    """Count a card's NVLinks by the bus at their other end.

    Behind an NVSwitch the other end is no card, so all pairs of cards score alike.
    """
    nvlinks = Counter[str]()
    for link in range(_MOST_NVLINKS):
        with contextlib.suppress(Exception):  # Most often, it has no such link.
            if pynvml.nvmlDeviceGetNvLinkState(handle, link):
                nvlinks[pynvml.nvmlDeviceGetNvLinkRemotePciInfo(handle, link).busId] += 1
    return nvlinks
