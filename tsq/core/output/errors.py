"""Finds the errors in a stream of lines: those that stand alone, and those that end tracebacks."""

import re
from dataclasses import dataclass
from enum import Enum, auto

from tsq.core.output import cues, lines, rules
from tsq.core.output.lines import Line
from tsq.core.output.rules import Kind

# Python's `Traceback (most recent call last):`, or the same words on the edge of rich's box.
_HEADER = re.compile(r"Traceback \(most recent call last\)(?::|(?P<box> [─-]))")
# `  File "run.py", line 3, in <module>`
_FRAME = re.compile(r'[ >] *File ".*", line \d+')
# Each line between a traceback's header and its exception starts with one of these.
_MARGINS = " \t>│╰"
# The exception that ends a traceback: `socket.timeout: timed out`, or `StopIteration`
_DOTTED_NAME = r"[\w<>]+\.[\w.<>]+"
_CLASS_NAME = r"[A-Z]\w*[a-z]\w*"
_RAISED = re.compile(rf"(?:{_DOTTED_NAME}|{_CLASS_NAME})(?::|$)")
_CHAINED = ("During handling of the above exception", "The above exception was the direct cause")
# `    assert torch.cuda.is_available()`
_ASSERTS_GPU = re.compile(r" +assert .*cuda\.is_available")
# TensorFlow's message stands far below its exception, and just above ` [[{{node dense/Relu}}]]`
_GRAPH_NODE = re.compile(r"\s+\[\[(?:\{\{)?node ")
# typer's message stands just below `╭─ Error ────╮`
_ERROR_BOX = re.compile("╭─+ Error ─")
_MOST_SOURCES = 256


class Caught(Enum):
    """Whether the program caught the exception whose traceback it printed."""

    NO = auto()
    PROBABLY = auto()
    SURELY = auto()


@dataclass
class Traceback:
    """A Python traceback, together with any that are chained to it."""

    caught: Caught
    is_of_a_thread: bool = False  # And not of the main thread.
    has_frames: bool = False
    asserts_gpu: bool = False  # Its last frame asserts that CUDA is available.


@dataclass
class Finding:
    """An error in the output, and how much the job had printed before it."""

    kind: Kind
    line: Line
    traceback: Traceback | None = None  # The one that this line ends.
    work_lines: int = 0  # The counts of `ErrorReader` when this line came.
    other_lines: int = 0
    cause_at: int = 0  # Where in the line its rule matched.
    signal: str | None = None  # For a death, as the line gives it: "9", "SIGKILL" or "Killed".

    @property
    def is_survived(self) -> bool:
        """Whether the line itself says that the program goes on, as with "...; retrying"."""
        text = self.line.text
        if self.kind is Kind.HARMLESS or cues.CAUGHT.search(text):
            return True
        # In these kinds such words mean no recovery, as in "Watchdog caught ... timeout".
        return self.kind not in (Kind.PEER, Kind.WRAPPER) and bool(cues.RECOVERS.search(text))

    @property
    def ends_uncaught_traceback(self) -> bool:
        return self.traceback is not None and self.traceback.caught is Caught.NO

    @property
    def words(self) -> str:
        """The line as a user is shown it: with its rank, and short enough for a table."""
        rank = f"{self.line.rank} " if self.line.rank else ""
        return lines.shorten(rank + self.line.text, len(rank) + self.cause_at)


@dataclass
class _Source:
    """What one process is in the middle of printing. The lines of several processes mingle."""

    open_traceback: Traceback | None = None  # Its exception has not come yet.
    last_traceback: Traceback | None = None
    next_is_chained: bool = False  # The next header continues the last traceback.
    previous_line: Line | None = None
    unfinished: Finding | None = None  # It ended with a colon, so the next line belongs to it.


class ErrorReader:
    """Reads a job's output line by line, and returns each error as it comes.

    It also counts the lines that are not about errors. The counts since an error tell whether the
    job went on after it.
    """

    def __init__(self) -> None:
        self._sources: dict[str, _Source] = {}
        self.work_lines = 0  # Those that show work, such as a step or a progress bar.
        self.other_lines = 0  # Those that show neither work nor trouble.
        self.uncaught_tracebacks = 0

    def read(self, text: str) -> Finding | None:
        """Take the next line, which is `plain` already, and return the error that it reports."""
        line = lines.parse(text)
        if line.had_bar:
            self.work_lines += 1
        if not line.text.strip():
            return None
        if len(self._sources) >= _MOST_SOURCES:
            self._sources.clear()
        source = self._sources.setdefault(line.source, _Source())
        is_within_traceback = self._follow_traceback(source, line)
        finding = None if is_within_traceback else self._find_error(source, line)
        source.previous_line = line
        return finding

    def _follow_traceback(self, source: _Source, line: Line) -> bool:
        """Note a traceback's header or frame. Return False for other lines, even its exception."""
        if line.text.startswith(_CHAINED):
            source.next_is_chained = True
        elif header := _HEADER.search(line.text):
            traceback = _traceback_begun_by(line, source)
            source.open_traceback = traceback
            source.next_is_chained = False
            source.unfinished = None
            if header["box"]:  # The frames in rich's box do not look like Python's.
                self._note_frame(traceback, "")
        elif source.open_traceback and line.text[0] in _MARGINS:
            traceback = source.open_traceback
            if _FRAME.match(line.text):
                self._note_frame(traceback, line.text)
                traceback.asserts_gpu = False
            elif _ASSERTS_GPU.match(line.text):
                traceback.asserts_gpu = True
        else:
            return False
        return True

    def _note_frame(self, traceback: Traceback, frame: str) -> None:
        """At a traceback's first frame, settle whether it was caught, and count it if not."""
        if traceback.has_frames:
            return
        traceback.has_frames = True
        if cues.CAUGHT_AT.search(frame):
            traceback.caught = Caught.SURELY
        elif traceback.caught is Caught.NO and cues.PROBABLY_CAUGHT_AT.search(frame):
            traceback.caught = Caught.PROBABLY
        if traceback.caught is Caught.NO:
            self.uncaught_tracebacks += 1

    def _find_error(self, source: _Source, line: Line) -> Finding | None:
        """Return the error that a line reports, or else count the line."""
        if unfinished := source.unfinished:
            source.unfinished = None
            joined = lines.clip(f"{unfinished.line.text} {line.text.strip()}")
            unfinished.line = unfinished.line._replace(text=joined)
        if message := _error_known_by_position(source.previous_line, line):
            return Finding(Kind.EXCEPTION, message, None, self.work_lines, self.other_lines)

        classified = rules.classify(line.text)
        traceback = _close_traceback(source, line)
        if not (classified or traceback):
            self._count(line)
            return None

        finding = Finding(Kind.EXCEPTION, line, traceback, self.work_lines, self.other_lines)
        if classified:
            _apply_rule(finding, classified)
        if traceback and traceback.asserts_gpu:
            finding.kind = Kind.NO_GPU
        if line.text.endswith(":") and finding.kind in (Kind.ERROR_LINE, Kind.EXCEPTION):
            source.unfinished = finding
        return finding

    def _count(self, line: Line) -> None:
        """Count a line that is no error, unless it only says more about one."""
        text = line.text
        continues_an_error = line.is_error and not cues.RECOVERS.search(text)
        if continues_an_error or cues.COMPLAINS.search(text) or cues.AFTERMATH.search(text):
            return
        if cues.WORK.search(text):
            self.work_lines += 1
        else:
            self.other_lines += 1


def _traceback_begun_by(header: Line, source: _Source) -> Traceback:
    """Return the traceback that a header belongs to: a new one, or the one that it continues."""
    above = source.previous_line.text if source.previous_line else ""
    if source.open_traceback and _HEADER.match(above):
        return source.open_traceback  # Two processes without prefixes are printing at once.
    # A DataLoader repeats its worker's traceback under "Original Traceback".
    is_chained = source.next_is_chained or header.text.startswith("Original ")
    if is_chained and source.last_traceback:
        return source.last_traceback
    return Traceback(
        caught=_was_caught(source.previous_line, header),
        is_of_a_thread=above.startswith("Exception in thread"),
    )


def _close_traceback(source: _Source, line: Line) -> Traceback | None:
    """If this line is the exception that ends the open traceback, close that and return it."""
    # "Epoch: 3" from another process has the form of an exception too.
    if source.open_traceback and _RAISED.match(line.text) and not cues.WORK.match(line.text):
        source.last_traceback = source.open_traceback
        source.open_traceback = None
        return source.last_traceback
    return None


def _apply_rule(finding: Finding, classified: rules.Classified) -> None:
    """Give a finding the kind of the rule that matched its line."""
    if finding.traceback and classified.kind in (Kind.HARMLESS, Kind.ERROR_LINE):
        return  # Whatever its words, the end of a traceback is at least an exception.
    finding.kind = classified.kind
    finding.cause_at = classified.match.start()
    if classified.kind is Kind.DEATH:
        finding.signal = classified.match["signal"]


def _error_known_by_position(above: Line | None, line: Line) -> Line | None:
    """Return whichever of two lines is an error message by its place, and not by its words."""
    if above is None:
        return None
    if _ERROR_BOX.match(above.text):
        return line._replace(text=f"Error: {line.text.strip('│ ')}")
    if _GRAPH_NODE.match(line.text) and not rules.classify(above.text):
        return above
    return None


def _was_caught(above: Line | None, header: Line) -> Caught:
    """Judge from a traceback's header and the line above it whether its exception was caught."""
    context = [above, header] if above else [header]
    if any(cues.CAUGHT.search(line.text) for line in context):
        return Caught.SURELY
    if header.is_remark or any(_introduces_a_handled_error(line) for line in context):
        return Caught.PROBABLY
    if above and _is_from_logging_exception(above, header):
        return Caught.PROBABLY
    return Caught.NO


def _introduces_a_handled_error(line: Line) -> bool:
    """Tell whether a line is like "WARNING: could not read a.jpg" or "failed, retrying"."""
    text = line.text
    if _HEADER.match(text):
        return False
    is_a_heading = text.endswith(":") and not cues.WORK.search(text)
    if not (is_a_heading or cues.COMPLAINS.search(text)):
        return False
    # A line of Python's warnings, such as "UserWarning: ...", is not about what follows it.
    is_logged_as_a_remark = line.is_remark and "Warning:" not in text
    # A DataLoader says "Caught OSError in DataLoader worker" as it raises the error again.
    says_it_recovers = bool(cues.RECOVERS.search(text)) and "Caught " not in text
    return is_logged_as_a_remark or says_it_recovers


def _is_from_logging_exception(above: Line, header: Line) -> bool:
    """Tell whether a bare traceback follows a logged error, as `logging.exception` writes it.

    A logger that marks the traceback's own lines too is reporting the end of a worker.
    """
    is_bare = header.text.startswith("Traceback") and not (header.is_error or header.had_bar)
    return is_bare and above.is_error and not cues.GIVES_UP.search(above.text)
