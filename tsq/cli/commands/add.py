"""`tsq add`."""

from __future__ import annotations

from tsq import console
from tsq.cli.grammar import COMMAND, DRY_RUN, JSON, takes
from tsq.client.add.submission import Submission
from tsq.home.paths import Home

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def add(
    command: list[str] | None = takes(COMMAND),
    dry_run: bool = DRY_RUN,
    as_json: bool = JSON,
    **given: Any,
) -> int:
    """Queue a command, and print its id.

    \b
    Examples:
      tsq add -G 1 -n baseline python train.py --lr 1e-3
      tsq add -G 1 -n grid --param lr=1e-3,1e-4 python train.py --lr {lr}
      tsq add -G 1 --after-each grid python eval.py --lr {lr}
      tsq add --after grid --shell 'python eval.py | tee scores.txt'
    """
    return submit(Submission(command or [], given), dry_run=dry_run, as_json=as_json)


def submit(submission: Submission, *, dry_run: bool, as_json: bool) -> int:
    ids = submission.send(Home(), dry_run=dry_run)
    for note in submission.notes:
        console.say(note)
    if dry_run:
        from tsq.cli.dry_run import print_plan

        print_plan(submission, ids, as_json)
    elif as_json:
        from tsq.client.read.jobs import as_json as jobs_as_json

        console.print_json_list(jobs_as_json(Home(), ids))
    else:
        console.print_lines(ids)
    return 0
