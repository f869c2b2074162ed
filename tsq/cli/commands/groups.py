"""`tsq groups`."""

from tsq import console
from tsq.api.queue import Queue
from tsq.cli import table
from tsq.cli.grammar import JSON

_COLUMNS = ("group", "slots", "running", "queued", "held")


def groups(as_json: bool = JSON) -> None:
    """Show each group's slots and jobs."""
    found = Queue().groups()
    if as_json:
        console.print_json(found)
        return
    rows = [[*(column.upper() for column in _COLUMNS), ""]]
    for group in found:
        cells = [str(group[column]) for column in _COLUMNS]
        rows.append([*cells, "paused" if group["paused"] else ""])
    console.print_lines(table.render_whole(rows, begins_with_id_and_state=False))
