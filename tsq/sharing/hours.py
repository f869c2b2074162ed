"""Reads the GPU hours that all queues have published."""

import time
from collections import defaultdict

from tsq.core.fairness import hours
from tsq.sharing import leases, postings

HOURS = postings.Kind("hours-", hours.MOST_BYTES, forgotten_after=hours.KEPT_FOR)


def seconds_by_uid(path: str, since: float) -> dict[int, float]:
    """Return each user's GPU seconds since that moment, of the attempts that have ended."""
    seconds = defaultdict[int, float](float)
    counted_queues = set()
    with leases.directory(path) as directory:
        for name in postings.latest_names(HOURS, directory):  # Of each user, the newest first.
            posting = postings.read(HOURS, directory, name)
            found = hours.decode(posting.content) if posting else None
            if posting and found and (posting.uid, found.queue) not in counted_queues:
                counted_queues.add((posting.uid, found.queue))
                seconds[posting.uid] += found.seconds_between(since, time.time())
    return seconds
