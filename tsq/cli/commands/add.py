"""`tsq add`."""

from __future__ import annotations

from tsq import console
from tsq.api.queue import Queue
from tsq.cli.grammar import COMMAND, DRY_RUN, JSON, takes
from tsq.core.text import assignments, count, inert, json_safe, quote

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def add(
    command: list[str] | None = takes(COMMAND),
    dry_run: bool = DRY_RUN,
    as_json: bool = JSON,
    **given: Any,
) -> None:
    """Queue a command, and print its id.

    \b
    Examples:
      tsq add -G 1 -n baseline python train.py --lr 1e-3
      tsq add -G 1 -n grid --param lr=1e-3,1e-4 python train.py --lr {lr}
      tsq add -G 1 --after-each grid python eval.py --lr {lr}
      tsq add --after grid --shell 'python eval.py | tee scores.txt'
    """
    queue = Queue()
    print_added(queue, queue.submit(command or [], given, dry_run=dry_run), as_json)


def print_added(queue: Queue, sent: dict[str, Any], as_json: bool) -> None:
    for note in sent["notes"]:
        console.say(note)
    if "plan" in sent:
        _print_plan(sent["plan"], as_json)
    elif as_json:
        console.print_json_list(map(json_safe, queue.fields(sent["ids"])))
    else:
        console.print_lines(sent["ids"])


def _print_plan(plan: list[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        console.print_json(json_safe(plan))
    else:
        # A script of `tsq sweep` may get its values from a file alone.
        look_alike = len({repr((job["argv"], job["env"])) for job in plan}) < len(plan)
        for job in plan:
            variables = [f"{inert(name)}={quote(value)}" for name, value in job["env"].items()]
            labels = filter(None, [job["name"], assignments(job["params"]) if look_alike else ""])
            comment = f"  # {inert(text)}" if (text := " ".join(labels)) else ""
            print(" ".join([*variables, job["command"]]) + comment)
    console.say(f"would add {count(len(plan), 'job')}")
