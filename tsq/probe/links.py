"""How well two cards are connected. It only guides placement, so any call may fail unheeded."""

import contextlib
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import pynvml

from tsq.core.gpu.cards import Reading

# NVML's levels run from 0, for one board, to 50, across NUMA nodes.
_FARTHEST, _PER_NVLINK, _MOST_NVLINKS = 60, 100, 36


def _nvlink_peers(handle: Any) -> Counter[str]:
    """By bus. Behind an NVSwitch the peer is no card, and all pairs are as good."""
    peers = Counter[str]()
    for link in range(_MOST_NVLINKS):
        with contextlib.suppress(Exception):  # Most often, it has no such link.
            if pynvml.nvmlDeviceGetNvLinkState(handle, link):
                peers[pynvml.nvmlDeviceGetNvLinkRemotePciInfo(handle, link).busId] += 1
    return peers


def of(card: Reading, cards: Sequence[Reading], handles: Mapping[int, Any]) -> dict[str, int]:
    others = [each for each in cards if each is not card]
    peers, scores = _nvlink_peers(handles[card.index]) if others else Counter(), {}
    for other in others:
        level = _FARTHEST
        with contextlib.suppress(Exception):
            level = pynvml.nvmlDeviceGetTopologyCommonAncestor(
                handles[card.index], handles[other.index]
            )
        scores[other.uuid or ""] = _FARTHEST - level + _PER_NVLINK * peers[other.bus or ""]
    return scores
