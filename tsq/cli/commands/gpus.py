"""`tsq gpus`."""

from tsq import console
from tsq.api.queue import Queue
from tsq.cli import cards
from tsq.cli.grammar import JSON, takes
from tsq.home.paths import site_settings_path

_CARDS = takes("GPU...", "Indices or UUIDs.")


def gpus(as_json: bool = JSON) -> None:
    """Show each GPU's state, and who uses it."""
    report = Queue().gpu_report()
    if as_json:
        console.print_json([gpu.to_json() for gpu in report.gpus])
    elif report.gpus:
        console.print_lines(cards.gpu_lines(report.gpus))
        if waiting := cards.who_waits(report.users):
            print(waiting)
    if not report.gpus:
        console.say(report.trouble or "the driver lists no GPU")


def gpus_disable(chosen: list[str] = _CARDS) -> None:
    """Start none of your jobs on these GPUs."""
    Queue().disable_gpu(chosen)
    console.say(
        f"this binds only your queue; for all users, set [gpu] allow in {site_settings_path()}"
    )


def gpus_enable(chosen: list[str] = _CARDS) -> None:
    """Use these GPUs again, lifting any quarantine."""
    Queue().enable_gpu(chosen)
