"""The commands that show the cards. They need no index."""

from tsq import console
from tsq.cli import sharing
from tsq.cli.grammar import JSON
from tsq.client.read import gpus as cards
from tsq.home.paths import Home


def users(as_json: bool = JSON) -> None:
    """Show who holds the GPUs, who waits, and whose turn is next."""
    report = cards.report(Home())
    if as_json:
        console.print_json([user.to_json() for user in report.users])
    else:
        console.print_lines(sharing.user_lines(report))


def gpus(as_json: bool = JSON) -> None:
    """Show each GPU's state, and who uses it."""
    report = cards.report(Home())
    if as_json:
        console.print_json([gpu.to_json() for gpu in report.gpus])
    elif report.gpus:
        console.print_lines(sharing.gpu_lines(report.gpus))
        console.print_lines(filter(None, [sharing.who_waits(report.users)]))
    if not report.gpus:
        console.say(report.trouble or "the driver lists no GPU")
