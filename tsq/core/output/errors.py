"""Finds the errors in a stream of lines: those that stand alone, and those that end tracebacks."""

import re
from dataclasses import dataclass
from enum import Enum, auto

from tsq.core.output import lines, rules
from tsq.core.output.rules import Kind

_HEADER = re.compile(r"Traceback \(most recent call last\)(:| [─-])")
_FRAME = re.compile(r'[ >] *File ".*", line \d+')
_RAISED = re.compile(r"(?:[\w<>]+\.[\w.<>]+|[A-Z]\w*[a-z]\w*)(?::|$)")
_CHAINED = ("During handling of the above exception", "The above exception was the direct cause")
_ASSERTS_GPU = re.compile(r" +assert .*cuda\.is_available")
# TensorFlow's message stands above this, and far below its exception.
_NODE = re.compile(r"\s+\[\[(?:\{\{)?node ")
_ERROR_BOX = re.compile("╭─+ Error ─")
_MOST_SOURCES = 256


class Caught(Enum):
    NO = auto()
    PROBABLY = auto()
    SURELY = auto()


@dataclass
class Traceback:
    """One with those that are chained to it."""

    caught: Caught
    is_a_threads: bool = False
    has_frames: bool = False
    asserts_gpu: bool = False


@dataclass
class Finding:
    kind: Kind
    line: lines.Line
    traceback: Traceback | None = None  # The one that it ends.
    cause_at: int = 0
    signal: str | None = None
    # How many lines of work, and of any other kind but errors, came before it.
    work: int = 0
    others: int = 0

    @property
    def is_survived(self) -> bool:
        """Whether a lone line says itself that the program goes on."""
        text = self.line.text
        recovers = self.kind not in (Kind.PEER, Kind.WRAPPER) and rules.RECOVERS.search(text)
        return self.kind is Kind.HARMLESS or bool(recovers or rules.CAUGHT.search(text))

    @property
    def words(self) -> str:
        rank = f"{self.line.rank} " if self.line.rank else ""
        return lines.shorten(rank + self.line.text, len(rank) + self.cause_at)


@dataclass
class _Source:
    """The lines of several processes mingle, so each has its own state."""

    open: Traceback | None = None
    last: Traceback | None = None
    is_chained: bool = False
    previous: lines.Line | None = None
    unfinished: Finding | None = None  # It ended with a colon.


class ErrorReader:
    def __init__(self) -> None:
        self._sources: dict[str, _Source] = {}
        self.work = self.others = 0
        self.uncaught = 0  # Tracebacks so far.

    def read(self, text: str) -> Finding | None:
        line = lines.parse(text)
        self.work += line.had_bar
        if not line.text.strip():
            return None
        if len(self._sources) >= _MOST_SOURCES:
            self._sources.clear()
        source = self._sources.setdefault(line.source, _Source())
        finding = None if self._follow_traceback(source, line) else self._find(source, line)
        source.previous = line
        return finding

    def _follow_traceback(self, source: _Source, line: lines.Line) -> bool:
        """Whether the line is part of one, short of its end."""
        if line.text.startswith(_CHAINED):
            source.is_chained = True
        elif header := _HEADER.search(line.text):
            is_chained = source.is_chained or line.text.startswith("Original ")
            above = source.previous.text if source.previous else ""
            if not (source.open and _HEADER.match(above)):  # Else two processes print at once.
                new = Traceback(_caught(source, line), above.startswith("Exception in thread"))
                source.open = (is_chained and source.last) or new
            source.is_chained, source.unfinished = False, None
            if header[1] != ":":  # rich draws its frames in a box.
                self._note_frame(source.open, "")
        elif source.open and line.text[0] in " \t>│╰":
            if _FRAME.match(line.text):
                self._note_frame(source.open, line.text)
            source.open.asserts_gpu = bool(_ASSERTS_GPU.match(line.text)) or (
                source.open.asserts_gpu and not _FRAME.match(line.text)
            )
        else:
            return False
        return True

    def _note_frame(self, traceback: Traceback, frame: str) -> None:
        if not traceback.has_frames:
            traceback.has_frames = True
            if rules.CAUGHT_AT.search(frame):
                traceback.caught = Caught.SURELY
            elif traceback.caught is Caught.NO and rules.PROBABLY_CAUGHT_AT.search(frame):
                traceback.caught = Caught.PROBABLY
            self.uncaught += traceback.caught is Caught.NO

    def _find(self, source: _Source, line: lines.Line) -> Finding | None:
        if unfinished := source.unfinished:
            source.unfinished = None
            text = lines.clip(f"{unfinished.line.text} {line.text.strip()}")
            unfinished.line = unfinished.line._replace(text=text)
        if message := _message_by_position(source.previous, line):
            return Finding(Kind.EXCEPTION, message, work=self.work, others=self.others)
        found, traceback = rules.classify(line.text), None
        is_work = not found and bool(rules.WORK.search(line.text))
        if source.open and _RAISED.match(line.text) and not rules.WORK.match(line.text):
            traceback, source.last, source.open = source.open, source.open, None
        if not (found or traceback):
            is_more_of_it = line.is_error and not rules.RECOVERS.search(line.text)
            is_about_errors = is_more_of_it or rules.COMPLAINS.search(line.text)
            if not (is_about_errors or rules.AFTERMATH.search(line.text)):
                self.work, self.others = self.work + is_work, self.others + (not is_work)
            return None
        finding = Finding(Kind.EXCEPTION, line, traceback, work=self.work, others=self.others)
        if found and not (traceback and found[0] in (Kind.HARMLESS, Kind.ERROR_LINE)):
            finding.kind, finding.cause_at = found[0], found[1].start()
            finding.signal = found[1][1] if finding.kind is Kind.DEATH else None
        if traceback and traceback.asserts_gpu:
            finding.kind = Kind.NO_GPU
        if line.text.endswith(":") and finding.kind in (Kind.ERROR_LINE, Kind.EXCEPTION):
            source.unfinished = finding
        return finding


def _message_by_position(above: lines.Line | None, line: lines.Line) -> lines.Line | None:
    """An error that no word of its own shows to be one."""
    if above and _ERROR_BOX.match(above.text):
        return line._replace(text=f"Error: {line.text.strip('│ ')}")
    return above if above and _NODE.match(line.text) and not rules.classify(above.text) else None


def _caught(source: _Source, header: lines.Line) -> Caught:
    context = [each for each in (source.previous, header) if each]
    if any(rules.CAUGHT.search(each.text) for each in context):
        return Caught.SURELY
    if header.is_remark:
        return Caught.PROBABLY
    for line in context:
        is_logged = line.is_remark and "Warning:" not in line.text
        is_heading = line.text.endswith(":") and not rules.WORK.search(line.text)
        is_about_it = rules.COMPLAINS.search(line.text) or is_heading
        is_recovery = is_logged or (rules.RECOVERS.search(line.text) and "Caught " not in line.text)
        if is_about_it and is_recovery and not _HEADER.match(line.text):
            return Caught.PROBABLY
    # As logging.exception writes it. A logger that marks each line is reporting a worker's end.
    above = source.previous
    is_plain = header.text.startswith("Traceback") and not (header.is_error or header.had_bar)
    if is_plain and above and above.is_error and not rules.GIVES_UP.search(above.text):
        return Caught.PROBABLY
    return Caught.NO
