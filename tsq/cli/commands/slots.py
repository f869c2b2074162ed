"""`tsq slots`."""

from tsq.api.queue import Queue
from tsq.cli.grammar import IN_GROUP, JSON, takes


def slots(
    number: int | None = takes("[N]", kind=int),
    group: str | None = IN_GROUP,
    as_json: bool = JSON,
) -> None:
    """Print or set how many CPU jobs, or jobs of a group, run at once."""
    current = Queue().slots(number, group=group)
    if number is None or as_json:
        print(current)
