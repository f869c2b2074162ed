"""`tsq users`."""

from tsq import console
from tsq.api.queue import Queue
from tsq.cli import cards
from tsq.cli.grammar import JSON, takes


def users(
    since: str | None = takes("--since D", "Give the true GPU hours of this time, up to 90d."),
    as_json: bool = JSON,
) -> None:
    """Show who holds the GPUs, who waits, and whose turn is next.

    \b
    Example:
      tsq users --since 30d
    """
    report = Queue().gpu_report(since=since)
    if as_json:
        console.print_json([user.to_json() for user in report.users])
    else:
        console.print_lines(cards.user_lines(report))
    if silent := [user.user for user in report.users if user.gpu_hours is None]:
        console.say(f"an older tsq publishes no hours for {', '.join(silent)}")
