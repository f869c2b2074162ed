"""Cuts a file of shell commands into whole lines, and refuses one that cannot be cut."""

import bisect
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tsq.core.shell.commands import RESERVED, Command, commands_in
from tsq.core.shell.scanner import Kind, Quoting, Scanner, Token, Unclosed

LONGEST_LINE = 131_071  # The kernel's limit for one argument.
_CLOSERS = {"(": ")", "{": "}", "if": "fi", "case": "esac"}
_CLOSERS |= dict.fromkeys(("for", "while", "until", "select"), "done")
_JOINERS = ("&&", "||", "|", "|&")  # After one of these, a command goes on in the next line.
RUN_IT_WHOLE = "use --param, or run the file as one job, with tsq add bash FILE"


class BadLine(ValueError):
    def __init__(self, number: int, fault: str) -> None:
        super().__init__(f"line {number} {fault}")


class Edit(NamedTuple):
    """A change to a line, by places in the whole file."""

    start: int
    end: int
    text: str


class Line(NamedTuple):
    """One or more commands that end together, on what may be several lines of the file."""

    number: int
    tokens: list[Token]
    commands: list[Command]
    end: int  # With its here-documents.
    scanner: Scanner

    @property
    def start(self) -> int:
        return self.tokens[0].start

    def find(self, pattern: re.Pattern[str]) -> Iterator[re.Match[str]]:
        """Yield the matches that bash would expand: none in single quotes, or after a backslash."""
        text = self.scanner.text
        for match in pattern.finditer(text, self.start, self.end):
            is_expanded = self.scanner.quoting_at(match.start()) in (Quoting.NONE, Quoting.DOUBLE)
            if is_expanded and text[match.start() - 1 : match.start()] != "\\":
                yield match

    def text(self, edits: Iterable[Edit] = ()) -> str:
        """Return the line with these edits, and joined where a backslash continues it."""
        places = self.scanner.continuations
        own = places[bisect.bisect(places, self.start) : bisect.bisect(places, self.end)]
        joins = [Edit(place, place + len("\\\n"), "") for place in own]
        pieces, copied_up_to = [], self.start
        for edit in sorted([*edits, *joins]):
            if edit.start >= copied_up_to:
                pieces += [self.scanner.text[copied_up_to : edit.start], edit.text]
                copied_up_to = edit.end
        return "".join([*pieces, self.scanner.text[copied_up_to : self.end]]).rstrip(" \t\n")


class _Cutter:
    def __init__(self, text: str) -> None:
        self._text = text
        self._scanner = Scanner(text)
        self._counted = (0, 1)  # A place in the text, and the number of its line.
        self._tokens: list[Token] = []  # Those of the line that is being read.
        self._open: list[Token] = []  # Its brackets, loops and the like that are still open.

    def _number_at(self, place: int) -> int:
        counted_to, number = self._counted if place >= self._counted[0] else (0, 1)
        self._counted = place, number + self._text.count("\n", counted_to, place)
        return self._counted[1]

    def _refusal(self, place: int, fault: str) -> BadLine:
        return BadLine(self._number_at(place), fault)

    def _check_comment(self, comment: Token) -> None:
        """Refuse a comment that would silently cut the rest off a continued command."""
        if not self._tokens:
            return
        is_continued = "\\\n" in self._text[self._tokens[-1].end : comment.start]
        next_line = self._text[comment.end + 1 : comment.end + LONGEST_LINE].partition("\n")[0]
        lost_a_backslash = comment.text.endswith("\\") and next_line[:1] in (" ", "\t")
        if (is_continued or lost_a_backslash) and next_line.strip():
            fault = "has a comment inside a continued command, which would end it there; move it"
            raise self._refusal(comment.start, fault)

    def _check_word(self, word: Token) -> None:
        if re.fullmatch(r"\\[ \t](#.*)?", word.text) or re.search(r"(?<!\\)\\[ \t]$", word.text):
            rest = self._text[word.end : word.end + LONGEST_LINE].partition("\n")[0].strip()
            if not rest or rest.startswith("#") or "#" in word.text:
                fault = "goes on after its backslash, which then continues nothing; delete the rest"
                raise self._refusal(word.start, fault)

    def _follow_nesting(self, token: Token) -> None:
        before = self._tokens[-1] if self._tokens else None
        begins_a_command = (
            before is None
            or before.kind in (Kind.OPERATOR, Kind.NEWLINE)
            or before.text in RESERVED
            or (len(self._tokens) > 1 and self._tokens[-2].text == "function")
        )
        if not (begins_a_command or token.kind is Kind.OPERATOR):
            return
        if self._open and token.text == _CLOSERS[self._open[-1].text]:
            self._open.pop()
        elif token.text in _CLOSERS:
            self._open.append(token)

    def _goes_on(self) -> bool:
        """Return whether the line goes on past a newline. Refuse a loop or the like that does."""
        if self._open and self._open[0].text not in ("(", "{"):
            opener = self._open[0]
            fault = f"begins {opener.text!r} over several lines, which are no jobs; {RUN_IT_WHOLE}"
            raise self._refusal(opener.start, fault)
        last_two = [token.text for token in self._tokens[-2:]]
        return bool(self._open) or last_two[-1] in _JOINERS or last_two == ["(", ")"]

    def _finish_line(self, end: int) -> Line:
        tokens, self._tokens = self._tokens, []
        number = self._number_at(tokens[0].start)
        return Line(number, tokens, list(commands_in(tokens)), end, self._scanner)

    def _lines(self) -> Iterator[Line]:
        for token in self._scanner.tokens():
            if token.kind is Kind.COMMENT:
                self._check_comment(token)
            elif token.kind is not Kind.NEWLINE:
                self._check_word(token)
                self._follow_nesting(token)
                self._tokens.append(token)
            elif self._tokens and not self._goes_on():
                has_documents = token.text != "\n"
                yield self._finish_line(token.end if has_documents else self._tokens[-1].end)
            elif self._open:
                self._tokens.append(token)
            if self._tokens and token.end - self._tokens[0].start > LONGEST_LINE:
                fault = f"is over Linux's limit of {LONGEST_LINE:,} bytes"
                raise self._refusal(self._tokens[0].start, fault)
        if self._tokens and self._goes_on():
            raise self._refusal(self._tokens[0].start, "begins a command that never ends")
        if self._tokens:
            yield self._finish_line(self._tokens[-1].end)

    def lines(self) -> Iterator[Line]:
        try:
            yield from self._lines()
        except Unclosed as error:
            raise self._refusal(error.start, f"cannot be read: {error}") from None


def lines_of(text: str) -> Iterator[Line]:
    return _Cutter(text).lines()
