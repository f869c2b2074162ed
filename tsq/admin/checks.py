"""One line of what the doctor says."""

from typing import Literal, NamedTuple

Status = Literal["ok", "warning", "problem"]


class Check(NamedTuple):
    topic: str
    status: Status
    detail: str
    mend: str | None = None
