"""Cuts shell text into words and operators as bash does, and notes how each part is quoted."""

import bisect
import contextlib
import re
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple


class Kind(Enum):
    WORD = auto()
    OPERATOR = auto()  # Such as `&&`, `;` or `(`.
    REDIRECTION = auto()  # Such as `2>`. The next word is its target.
    COMMENT = auto()
    NEWLINE = auto()  # With the here-documents that follow it.


class Quoting(Enum):
    NONE = auto()
    DOUBLE = auto()  # Also arithmetic, and a here-document that expands variables.
    SINGLE = auto()
    ESCAPES = auto()  # Within $'...'.
    VERBATIM = auto()  # A here-document whose delimiter is quoted.
    COMMENT = auto()


class Token(NamedTuple):
    kind: Kind
    text: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)


class Span(NamedTuple):
    start: int
    end: int


class Unclosed(ValueError):
    """A quote, a bracket or a here-document is still open at the end of the text."""

    def __init__(self, what: str, start: int) -> None:
        super().__init__(f"{what} is never closed")
        self.start = start


_DEEPEST = 100
_BLANKS = re.compile(r"[ \t]*")
_COMMENT = re.compile(r"#[^\n]*")
_REDIRECTION = re.compile(r"\d{0,4}(?:<<<|<<-?|>>|>&|<&|>\||<>|[<>](?!\())|&>>?")
_OPERATOR = re.compile(r"&&|\|\||;;&?|;&|\|&|[;&|)]|\((?!\()")
_PLAIN = re.compile(r"""[^ \t\n;&|()<>'"\\`$]*""")
_PLAIN_IN_QUOTES = re.compile(r"""[^"\\`$]*""")
_PLAIN_IN_BRACKETS = re.compile(r"""[^(){}'"\\`$]*""")
_REST_OF_SINGLE_QUOTES = re.compile(r"[^']*'")
_REST_OF_ESCAPES = re.compile(r"(?:[^'\\]|\\.)*+'", re.DOTALL)


class Scanner:
    """Scans one text. Its notes are complete as far as `tokens` has got."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.continuations: list[int] = []  # Where a backslash joins two lines.
        self.substitutions: list[Span] = []  # Each outermost $(...) and `...`.
        self._at = 0
        self._depth = 0
        self._changes = [0]  # Where the quoting changes, and in `_quotings` to what.
        self._quotings = [Quoting.NONE]
        self._documents: list[tuple[Token, Token]] = []  # Each `<<` whose body is to come.

    def quoting_at(self, place: int) -> Quoting:
        return self._quotings[bisect.bisect_right(self._changes, place) - 1]

    def _quote(self, quoting: Quoting) -> Quoting:
        """Note the quoting from here on, and return the one that it replaces."""
        outer = self._quotings[-1]
        self._changes.append(self._at)
        self._quotings.append(quoting)
        return outer

    def _take(self, pattern: re.Pattern[str]) -> bool:
        match = pattern.match(self.text, self._at)
        if match:
            self._at = match.end()
        return match is not None

    def _next_is(self, *texts: str) -> bool:
        return self.text.startswith(texts, self._at)

    def tokens(self, closer: str = "") -> Iterator[Token]:
        """Yield the tokens up to the end of the text, or to a backquote if that is the `closer`."""
        previous = None
        while self._skip_blanks() and not (closer == "`" and self._next_is("`")):
            start = self._at
            token = Token(self._scan_token(closer), self.text[start : self._at], start)
            opens_a_document = previous and previous.text.lstrip("0123456789") in ("<<", "<<-")
            if previous and opens_a_document:
                self._documents.append((previous, token))
            previous = token
            yield token
        if self._documents and not closer:
            raise Unclosed("a here-document", self._documents[0][0].start)

    def _skip_blanks(self) -> bool:
        """Go on to the next token, and return whether there is one."""
        while self._take(_BLANKS) and self._next_is("\\\n"):
            self.continuations.append(self._at)
            self._at += 2
        return self._at < len(self.text)

    def _scan_token(self, closer: str) -> Kind:
        if self._next_is("\n"):
            self._at += 1
            while self._documents:
                self._scan_document(*self._documents.pop(0))
            return Kind.NEWLINE
        if self._next_is("#"):
            self._quote(Quoting.COMMENT)
            self._take(_COMMENT)
            self._quote(Quoting.NONE)
            return Kind.COMMENT
        if self._take(_REDIRECTION):
            return Kind.REDIRECTION
        if self._take(_OPERATOR):
            return Kind.OPERATOR
        self._scan_word(closer)
        return Kind.WORD

    def _scan_word(self, closer: str) -> None:
        start = self._at
        while self._take(_PLAIN) and self._at < len(self.text):
            before = self.text[self._at - 1] if self._at > start else ""
            if self._next_is("((") and not before:
                self._scan_brackets(")", Quoting.DOUBLE)
            elif self._next_is("<(", ">("):
                self._scan_commands(2, ")")
            elif self._next_is("(") and before == "=":  # An array.
                self._scan_commands(1, ")")
            elif self._next_is("(") and before and before in "?*+@!":  # An extended pattern.
                self._scan_brackets(")", Quoting.NONE)
            elif (closer == "`" and self._next_is("`")) or not self._scan_quoted_or_expanded():
                return

    def _scan_quoted_or_expanded(self, in_quotes: bool = False) -> bool:
        """Scan what a quote, a backslash or a dollar begins here. Return False if none does."""
        start = self._at
        if self._next_is("\\"):
            if self._next_is("\\\n"):
                self.continuations.append(start)
            self._at = min(start + 2, len(self.text))
        elif self._next_is("$(("):
            self._at += 1
            self._scan_brackets(")", Quoting.DOUBLE)
        elif self._next_is("$(", "`"):
            self._scan_commands(*((1, "`") if self._next_is("`") else (2, ")")))
            while self.substitutions and self.substitutions[-1].start > start:
                self.substitutions.pop()
            self.substitutions.append(Span(start, self._at))
        elif self._next_is("${"):
            self._at += 1
            self._scan_brackets("}", self._quotings[-1])
        elif self._next_is("$'") and not in_quotes:
            self._scan_literal(2, Quoting.ESCAPES, _REST_OF_ESCAPES)
        elif self._next_is("'") and not in_quotes:
            self._scan_literal(1, Quoting.SINGLE, _REST_OF_SINGLE_QUOTES)
        elif self._next_is('"'):
            self._scan_double_quotes()
        elif self._next_is("$", "'"):
            self._at += 1
        return self._at > start

    def _scan_literal(self, opener: int, quoting: Quoting, rest: re.Pattern[str]) -> None:
        start = self._at
        self._at += opener
        outer = self._quote(quoting)
        if not self._take(rest):
            raise Unclosed("a quote", start)
        self._quote(outer)

    def _descend(self) -> None:
        self._depth += 1
        if self._depth > _DEEPEST:
            raise Unclosed("a bracket", self._at)

    def _scan_double_quotes(self) -> None:
        start = self._at
        self._at += 1
        outer = self._quote(Quoting.DOUBLE)
        while self._take(_PLAIN_IN_QUOTES) and not self._next_is('"'):
            if not self._scan_quoted_or_expanded(in_quotes=True):
                raise Unclosed("a quote", start)
        self._at += 1
        self._quote(outer)

    def _scan_brackets(self, closer: str, quoting: Quoting) -> None:
        """Scan from the bracket that is here to the one that closes it."""
        start, opener = self._at, self.text[self._at]
        self._descend()
        outer = self._quote(quoting)
        still_open = 0
        while self._take(_PLAIN_IN_BRACKETS) and self._at < len(self.text):
            if self._scan_quoted_or_expanded(in_quotes=quoting is Quoting.DOUBLE):
                continue
            still_open += {opener: 1, closer: -1}.get(self.text[self._at], 0)
            self._at += 1
            if not still_open:
                self._quote(outer)
                self._depth -= 1
                return
        raise Unclosed("a bracket", start)

    def _scan_commands(self, opener: int, closer: str) -> None:
        """Scan the commands of a substitution, whose quotes are their own."""
        start = self._at
        self._at += opener
        self._descend()
        outer = self._quote(Quoting.NONE)
        still_open = [closer]
        for token in self.tokens(closer):
            if token.text in ("(", "case"):
                still_open.append(")" if token.text == "(" else "esac")
            elif token.text == still_open[-1]:
                still_open.pop()
            if not still_open:
                break
        else:
            if not self._next_is("`"):
                raise Unclosed("a backquote" if closer == "`" else "a bracket", start)
            self._at += 1
        self._quote(outer)
        self._depth -= 1

    def _scan_document(self, redirection: Token, word: Token) -> None:
        delimiter = re.sub(r"""['"\\]""", "", word.text)
        indent = r"\t*" if redirection.text.endswith("-") else ""
        last_line = re.compile(f"^{indent}{re.escape(delimiter)}$", re.MULTILINE)
        if not (found := last_line.search(self.text, self._at)):
            raise Unclosed("a here-document", redirection.start)
        expands = delimiter == word.text
        outer = self._quote(Quoting.DOUBLE if expands else Quoting.VERBATIM)
        while expands and self._take(_PLAIN_IN_QUOTES) and self._at < found.start():
            if self._next_is('"'):  # Here it quotes nothing.
                self._at += 1
            else:
                self._scan_quoted_or_expanded(in_quotes=True)
        self._at = found.end()
        self._quote(outer)
        self._at = min(self._at + 1, len(self.text))


def scan_as_far_as_possible(text: str) -> Scanner:
    """Return a scanner that has read this text. bash will say what is wrong with any rest."""
    scanner = Scanner(text)
    with contextlib.suppress(Unclosed):
        for _ in scanner.tokens():
            pass
    return scanner
