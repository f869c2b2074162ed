"""`tsq users`."""

from tsq import console
from tsq.api.queue import Queue
from tsq.cli import cards
from tsq.cli.grammar import JSON


def users(as_json: bool = JSON) -> None:
    """Show who holds the GPUs, who waits, and whose turn is next."""
    report = Queue().gpu_report()
    if as_json:
        console.print_json([user.to_json() for user in report.users])
    else:
        console.print_lines(cards.user_lines(report))
