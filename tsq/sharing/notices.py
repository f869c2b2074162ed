"""Reads the notices of all queues, and writes that of one."""

import functools
import time

from tsq.core.fairness import notice
from tsq.core.fairness.notice import Notice, Posted
from tsq.core.units import DAY
from tsq.sharing import leases, postings

_NOTICES = postings.Kind("notice-", notice.MOST_BYTES, forgotten_after=3 * DAY)
# Listing the directory may take this part of the time, however many stray files there are.
_LISTING_SHARE = 0.02
_CHEAP_LISTING = 0.002  # Seconds of CPU. A listing that costs no more is made at every read.

_decode = functools.lru_cache(maxsize=256)(notice.decode)


class Reader:
    """Reads every queue's notice, again and again, at a bounded cost."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._names: list[str] = []
        self._next_listing_at = 0.0

    def read(self) -> dict[str, Posted]:
        """Return the notices by file name.

        There are none if the directory cannot be read. Whoever takes a lease reports that.
        """
        found = {}
        try:
            with leases.directory(self._path) as directory:
                if time.monotonic() >= self._next_listing_at:
                    self._refresh_names(directory)
                for name in self._names:
                    posting = postings.read(_NOTICES, directory, name)
                    if posting and (content := _decode(posting.content)):
                        found[name] = Posted(posting.uid, content, posting.age)
        except OSError:
            return {}
        return found

    def _refresh_names(self, directory: int) -> None:
        """List the directory. The longer that takes, the longer it is until the next time."""
        began = time.process_time()
        self._names = postings.latest_names(_NOTICES, directory)
        cost = time.process_time() - began
        pause = cost / _LISTING_SHARE if cost > _CHEAP_LISTING else 0
        self._next_listing_at = time.monotonic() + pause


class Publisher(postings.Poster):
    """Writes one queue's notice."""

    def __init__(self, path: str, name: str | None) -> None:
        super().__init__(_NOTICES, path, name)

    def publish(self, content: Notice) -> None:
        self.post(content.encode())
