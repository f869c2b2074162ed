"""Warns of a sweep that tells Hydra to put several of its jobs in one directory."""

import re
from collections.abc import Iterable

from tsq.core.sweep.members import Variant

_OVERRIDE = re.compile(r"hydra\.(?:run|sweep)\.dir=\S+")
# Such a directory may differ between jobs, although its text does not.
_FILLED_LATER = re.compile(r"\{tsq\.|\$")


def warnings(jobs: Iterable[Variant]) -> list[str]:
    seen = set()
    for job in jobs:
        for override in set(_OVERRIDE.findall(" ".join(job.argv))):
            if (job.cwd, override) in seen and not _FILLED_LATER.search(override):
                return [f"several jobs have {override:.80}; put {{tsq.id}} in it, or leave it out"]
            seen.add((job.cwd, override))
    return []
