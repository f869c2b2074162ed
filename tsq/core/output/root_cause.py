"""Picks, from the errors at the end of a job's output, the one that the others follow from.

For example, one rank runs out of memory, the others lose touch with it, and torchrun then raises
ChildFailedError. The user should be told of the first.
"""

from collections.abc import Callable, Iterable, Sequence

from tsq.core.output.errors import Caught, ErrorReader, Finding
from tsq.core.output.rules import CAUSES, SHORTAGES, Kind

_LINES_READ = 3000
# The job survived an error if so many lines of work followed it, or so many other lines.
_WORK_AFTER_A_TRACEBACK, _OTHERS_AFTER_A_TRACEBACK = 12, 300
_WORK_AFTER_A_LONE_LINE, _OTHERS_AFTER_A_LONE_LINE = 3, 25
# A shortage explains an exception that comes within so many lines of it.
_LINES_FROM_A_SHORTAGE = 10
# An exception of one of these kinds usually follows from another error.
_SECONDARY = {Kind.PEER, Kind.VAGUE, Kind.WRAPPER, Kind.DEATH}
# The signals with which a launcher stops the other ranks, or a rank gives up on its peers.
_REACTIONS = {"6", "SIGABRT", "Aborted", "15", "SIGTERM", "2", "SIGINT"}


def root_cause(lines: Sequence[str]) -> Finding | None:
    """Return the error that best explains a failure, given the last plain lines of the output."""
    reader = ErrorReader()
    findings = []
    for line in lines[-_LINES_READ:]:
        if finding := reader.read(line):
            findings.append(finding)

    suspects = [each for each in findings if not (_went_on_after(each, reader) or _is_caught(each))]
    errors = [each for each in suspects if each.traceback or not each.line.is_remark]
    warnings = [each for each in suspects if each.line.is_remark and each.kind in CAUSES]

    if exception := _main_exception(errors):
        full_disk = [each for each in warnings if each.kind is Kind.NO_ROOM]
        return _cause_of(exception, [*full_disk, *errors])
    if telling := _most_telling(errors, warnings):
        return telling
    if errors:  # A launcher says that a rank failed, perhaps long before the others stopped.
        return _last_own_traceback(findings) or errors[0]
    return None


def _went_on_after(error: Finding, reader: ErrorReader) -> bool:
    """Tell whether the job printed so much after an error that it must have survived it."""
    work = reader.work_lines - error.work_lines
    others = reader.other_lines - error.other_lines
    if error.traceback:
        return work >= _WORK_AFTER_A_TRACEBACK or others >= _OTHERS_AFTER_A_TRACEBACK
    return work >= _WORK_AFTER_A_LONE_LINE or others >= _OTHERS_AFTER_A_LONE_LINE


def _is_caught(error: Finding) -> bool:
    """Tell whether an error was surely handled. After a failure, "probably" is too weak."""
    if error.traceback:
        return error.traceback.caught is Caught.SURELY
    return error.is_survived


def _first_cause(errors: Iterable[Finding]) -> Finding | None:
    return next((each for each in errors if each.kind in CAUSES), None)


def _main_exception(errors: Sequence[Finding]) -> Finding | None:
    """Return the exception that ended the job: the last one that no other ending brought on."""
    exceptions = [each for each in errors if each.traceback and each.kind not in _SECONDARY]
    if not exceptions:
        exceptions = [each for each in errors if each.kind is Kind.EXCEPTION]
    if not exceptions:
        return None
    last = exceptions[-1]
    for exception in reversed(exceptions):
        no_work_since = exception.work_lines == last.work_lines
        if no_work_since and not _is_aftermath(exception):
            return exception
    return last


def _is_aftermath(exception: Finding) -> bool:
    """Tell whether an exception is of the sort that follows when the main thread or a rank ends."""
    if exception.traceback and exception.traceback.is_of_a_thread:
        return True
    return exception.line.text == "KeyboardInterrupt"


def _cause_of(exception: Finding, errors: Sequence[Finding]) -> Finding:
    """Return the cause behind an exception, such as a lack of memory, or else the exception.

    It looks in the tracebacks that led to the exception, then in the exception and the errors
    below it, and last in the lone lines that led to it.
    """
    place = next(place for place, each in enumerate(errors) if each is exception)
    leading = [each for each in errors[:place] if _led_to(each, exception)]
    tracebacks = [each for each in leading if each.traceback]
    lone_lines = [each for each in leading if not each.traceback]
    return _first_cause([*tracebacks, *errors[place:], *lone_lines]) or exception


def _led_to(earlier: Finding, exception: Finding) -> bool:
    """Tell whether an earlier error could have brought an exception on."""
    if earlier.traceback:
        is_chained = earlier.traceback is exception.traceback
        is_of_another_process = earlier.line.source != exception.line.source
        return is_chained or is_of_another_process
    return (
        earlier.kind in SHORTAGES
        and earlier.work_lines == exception.work_lines
        and exception.other_lines - earlier.other_lines < _LINES_FROM_A_SHORTAGE
    )


def _most_telling(errors: Sequence[Finding], warnings: Sequence[Finding]) -> Finding | None:
    """Return the error that says most about a failure which no exception explains."""
    # Of several error lines, the first of those that came together at the end says most.
    places = (each.other_lines for each in errors if each.kind is Kind.ERROR_LINE)
    last_place = max(places, default=0)
    if any(each.kind in (Kind.PEER, Kind.VAGUE) for each in errors):
        errors = [*errors, *warnings]  # NCCL gives its reason only as a warning.

    preferences: list[Callable[[Finding], bool]] = [
        lambda each: each.kind in CAUSES,
        lambda each: each.kind is Kind.DEATH and each.signal not in _REACTIONS,
        lambda each: each.kind is Kind.CUDA,
        # Such as NCCL's timeout, with no error before it.
        lambda each: each.kind is Kind.PEER and not each.traceback and each is errors[0],
        lambda each: each.kind is Kind.ERROR_LINE and each.other_lines == last_place,
        lambda each: each.kind is Kind.PEER,
        lambda each: each.kind is Kind.VAGUE,
        lambda each: each.kind is Kind.DEATH,
    ]
    for is_preferred in preferences:
        for error in errors:
            if is_preferred(error):
                return error
    return None


def _last_own_traceback(findings: Sequence[Finding]) -> Finding | None:
    """Return the last exception with a traceback that was neither caught nor a launcher's."""
    for finding in reversed(findings):
        if finding.traceback and finding.kind is not Kind.WRAPPER and not _is_caught(finding):
            return finding
    return None
