"""The cards, as the daemon sees them now."""

import dataclasses
from typing import Any, NamedTuple

from tsq.client.requests import ask
from tsq.core.gpu.cards import CardState
from tsq.home.paths import Home


@dataclasses.dataclass(frozen=True, kw_only=True)
class Gpu:
    """The fields of `tsq gpus --json`, described in tsq(1)."""

    index: int | None
    uuid: str | None
    name: str | None
    state: CardState
    reason: str | None
    memory_total: int | None
    memory_used: int | None
    utilization: int | None
    jobs: list[int]
    since: str | None
    mend: str | None = None

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)


class Report(NamedTuple):
    gpus: list[Gpu]
    trouble: str | None
    no_driver: bool


def report(home: Home, *, routine: bool = False) -> Report:
    result = ask(home, "gpus", {"routine": routine})
    names = [field.name for field in dataclasses.fields(Gpu)]
    # A daemon of another release may know more fields, or fewer.
    rows: list[dict[str, Any]] = [{name: gpu.get(name) for name in names} for gpu in result["gpus"]]
    gpus = [Gpu(**row) for row in rows]
    return Report(gpus, result["trouble"], result["no_driver"])
