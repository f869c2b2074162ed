"""Of the errors at the end of a job's output, the one that the others follow from."""

from collections.abc import Callable, Iterable, Sequence

from tsq.core.output.errors import Caught, ErrorReader, Finding
from tsq.core.output.rules import CAUSES, SHORTAGES, Kind

_LINES_READ = 3000
# An error was survived if so many lines of work, or of anything else, followed it.
_AFTER_A_TRACEBACK, _AFTER_A_LINE = (12, 300), (3, 25)
_JUST_ABOVE = 10
_SECONDARY = {Kind.PEER, Kind.VAGUE, Kind.WRAPPER, Kind.DEATH}
# The signals with which a launcher stops the other ranks, or a rank gives up on its peers.
_REACTIONS = {"6", "SIGABRT", "Aborted", "15", "SIGTERM", "2", "SIGINT"}


def _last_episode(findings: Sequence[Finding], work: int, others: int) -> list[Finding]:
    """The errors that the job did not go on long after."""
    episode: list[Finding] = []
    for finding in reversed(findings):
        most_work, most_others = _AFTER_A_TRACEBACK if finding.traceback else _AFTER_A_LINE
        if work - finding.work < most_work and others - finding.others < most_others:
            episode.append(finding)
    return episode[::-1]


def _is_caught(finding: Finding) -> bool:
    if finding.traceback:
        return finding.traceback.caught is Caught.SURELY
    return finding.is_survived


def _first(findings: Iterable[Finding], *tests: Callable[[Finding], object]) -> Finding | None:
    """The first that passes the first test that any passes."""
    findings = list(findings)
    return next((each for test in tests for each in findings if test(each)), None)


def _led_to(earlier: Finding, raised: Finding) -> bool:
    if earlier.traceback:
        return earlier.traceback is raised.traceback or earlier.line.source != raised.line.source
    is_just_above = earlier.work == raised.work and raised.others - earlier.others < _JUST_ABOVE
    return is_just_above and earlier.kind in SHORTAGES


def _behind(raised: Finding, errors: Sequence[Finding]) -> Finding:
    """A cause in itself or the lines below it, or else one that led to it."""
    place = next(at for at, each in enumerate(errors) if each is raised)
    above = [each for each in errors[:place] if _led_to(each, raised)]
    traced = [each for each in above if each.traceback]
    return _first([*traced, *errors[place:], *above], lambda each: each.kind in CAUSES) or raised


def _is_aftermath(raised: Finding) -> bool:
    """What the end of the main thread, or of another rank, brings on."""
    is_a_threads = raised.traceback is not None and raised.traceback.is_a_threads
    return is_a_threads or raised.line.text == "KeyboardInterrupt"


def _choose(errors: Sequence[Finding], remarks: Sequence[Finding]) -> Finding | None:
    raised = [
        each
        for each in errors
        if each.kind is Kind.EXCEPTION or (each.traceback and each.kind not in _SECONDARY)
    ]
    if raised := [each for each in raised if each.traceback] or raised:
        own = [each for each in raised if each.work == raised[-1].work and not _is_aftermath(each)]
        full_disk = [each for each in remarks if each.kind is Kind.NO_ROOM]
        return _behind((own or raised)[-1], [*full_disk, *errors])
    # Of error lines, the first of those that came together at the end.
    latest = max((each.others for each in errors if each.kind is Kind.ERROR_LINE), default=0)
    if any(each.kind in (Kind.PEER, Kind.VAGUE) for each in errors):
        errors = [*errors, *remarks]  # NCCL gives its reason only as a warning.
    return _first(
        errors,
        lambda each: each.kind in CAUSES,
        lambda each: each.kind is Kind.DEATH and each.signal not in _REACTIONS,
        lambda each: each.kind is Kind.CUDA,
        lambda each: each.kind is Kind.PEER and not each.traceback and each is errors[0],
        lambda each: each.kind is Kind.ERROR_LINE and each.others == latest,
        lambda each: each.kind is Kind.PEER,
        lambda each: each.kind is Kind.VAGUE,
        lambda each: each.kind is Kind.DEATH,
    )


def root_cause(lines: Sequence[str]) -> Finding | None:
    reader = ErrorReader()
    findings = [found for line in lines[-_LINES_READ:] if (found := reader.read(line))]
    episode = _last_episode(findings, reader.work, reader.others)
    live = [each for each in episode if not _is_caught(each)]
    errors = [each for each in live if each.traceback or not each.line.is_remark]
    remarks = [each for each in live if each.kind in CAUSES and each.line.is_remark]
    if found := _choose(errors, remarks):
        return found
    if errors:  # A launcher says that a rank failed, perhaps long before the others stopped.
        earlier = (f for f in reversed(findings) if f.traceback and f.kind is not Kind.WRAPPER)
        return _first(earlier, lambda each: not _is_caught(each)) or errors[0]
    return None
