"""`tsq grep`."""

from tsq import console
from tsq.api.queue import Queue
from tsq.cli.grammar import JSON, SOME_JOBS, WHERE, switch, takes, takes_count
from tsq.cli.notes import narrowed
from tsq.core.text import assignments, inert, json_safe

_NOTHING_MATCHED = 1


def grep(
    pattern: str = takes("PATTERN", "A Python regular expression."),
    jobs: list[str] | None = SOME_JOBS,
    where: list[str] | None = WHERE,
    ignore_case: bool = switch("-i --ignore-case", "In any case."),
    fixed: bool = switch("-F --fixed-strings", "It is plain text."),
    most: int | None = takes_count("-m --max-count N", "Lines for each job."),
    ids_only: bool = switch("-l --ids", "Print the jobs' ids alone."),
    as_json: bool = JSON,
) -> int:
    """Search the logs of these jobs, or of all.

    \b
    Examples:
      tsq grep -i 'loss.*nan' grid
      tsq retry $(tsq grep -l 'NCCL error')
    """
    jobs = narrowed(jobs, where)
    if ids_only and most != 0:
        most = 1
    found = Queue().grep(pattern, jobs, ignore_case=ignore_case, fixed=fixed, max_count=most)
    if as_json:
        rows = [match.id if ids_only else match._asdict() for match in found]
        console.print_json(json_safe(rows))
        return 0 if rows else _NOTHING_MATCHED
    status = _NOTHING_MATCHED
    for job, params, line in found:
        status, label = 0, f"{job} {assignments(params)}".rstrip()
        print(job if ids_only else inert(f"{label}: {line.expandtabs()}"))
    return status
