"""Defines one line of what the doctor says."""

from typing import Literal, NamedTuple

Status = Literal["ok", "warning", "problem"]


class Check(NamedTuple):
    """What the doctor found about one thing."""

    topic: str
    status: Status
    detail: str
    mend: str | None = None  # What the user should do about it.
