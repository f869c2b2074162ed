"""Works out what kind of line a shape is, and where its parts are."""

import functools
import re
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from tsq.core.metrics import masks, tables, words
from tsq.core.metrics.counters import Counters, counters_in
from tsq.core.metrics.pairs import Pair, pairs_in
from tsq.core.scores import is_score

LONGEST = 4000
_LONGEST_HEADING = 80
_MOST_WORDS_OF_A_HEADING = 8

# Few lines of other text pass this, and so few cost more than this one search.
_MAY_HOLD_A_FIGURE = re.compile(
    r"[=:]\W{0,40}(?:0|[-?]|(?i:n[aou/]|inf|<|un|ov|te|ar|np|tf))|0[.e%/\]]|(?i:nan|inf)\b|0\s*$"
    r"|[|│]|(?i:(?:ep|epoch|step|it|iter\w*|batch|update|episode|round|generation|loss|acc\w*)\W+0)"
)
_PLAIN_WORD = re.compile(r" [a-z]+(?= )")
_FEWEST_WORDS_OF_PROSE, _WORDS_FOR_A_SIGN = 40, 3
_RULE = re.compile(r"[-=_*+|:#~\s─━┃│┌┐└┘├┤┬┴┼┏┓┗┛┡┩┳╇═║]*")
_DECORATED = re.compile(r"[=*#>-]{2,} ?\w|\[[\w -]+\]$|.*(?::|: ?\{|\w/)$")
_SETTINGS_HEADING = re.compile(
    r"(?i).*\b(?:args|arguments|config\w*|cfg|h?params|hyper-?parameters|settings|options|flags)\b"
    r"|(?:model|trainer|optim\w*|data\w*|scheduler|callbacks|logger|loss|criterion|solver):$|\w+\($"
)
# `test: None`, or `val: data/val`
_NAMES_A_DATA_SET = re.compile(r"\w+: +(?:None|False|\S*/[A-Za-z])")
_RESULTS_HEADING = re.compile(r"(?i)results?|metrics|scores|summary|evaluation")
_ONE_KEY = re.compile(r"""['"]?[\w.-]+['"]?:(?: \S+)?$|- """)
# COCO names what it evaluates some lines before it gives the figures.
_KIND_OF_ANNOTATION = re.compile(r"(?:annotation type \*|IoU metric: )(\w+)")


class Kind(Enum):
    RULE = auto()  # It is blank, or a table's border.
    TEXT = auto()  # It may hold pairs or counters, or be a table's row.
    TROUBLE = auto()
    FRAME = auto()  # Of a traceback.
    HEADER = auto()  # Of a table.
    HEADING = auto()
    SETTINGS_HEADING = auto()
    LASTING_HEADING = auto()  # It holds across lines of other text.


class Layout(NamedTuple):
    kind: Kind
    pairs: Sequence[Pair] = ()
    counters: Counters = Counters()
    heading: words.Words = ()
    content: slice | None = None  # Without its prefix and its bar, if it may be a table's.
    is_indented: bool = False
    is_one_key: bool = False  # As a line of YAML is.

    @property
    def is_provisional(self) -> bool:
        """Whether its figures are those of a pass so far, which later lines bring up to date."""
        is_in_a_pass = self.counters.has_bar or self.counters.is_evaluation
        return is_in_a_pass or any(pair.is_an_average for pair in self.pairs)


def _kind_of_heading(text: str) -> Kind | None:
    heading = text.strip(" \t|│")
    if len(heading) > _LONGEST_HEADING or len(heading.split()) > _MOST_WORDS_OF_A_HEADING:
        return None
    if _NAMES_A_DATA_SET.match(heading):
        return None
    is_of_results = bool(_RESULTS_HEADING.search(heading))
    is_decorated = bool(_DECORATED.match(heading))
    if _SETTINGS_HEADING.match(heading) and (is_decorated or heading.endswith("(")):
        return Kind.HEADING if is_of_results else Kind.SETTINGS_HEADING
    is_a_lone_score = " " not in heading and is_score(heading)
    if is_of_results or is_decorated or is_a_lone_score or words.LONE_SPLIT.search(heading):
        return Kind.HEADING
    return None


def _without_pairs(text: str, found: Layout) -> Layout:
    if kind := _KIND_OF_ANNOTATION.search(text):
        return Layout(Kind.LASTING_HEADING, heading=(slice(*kind.span(1)),))
    if found.content and tables.may_be_a_header(text[found.content]):
        return found._replace(kind=Kind.HEADER)
    is_a_row = "0.0" in text
    if not (found.counters.has_bar or is_a_row) and (heading := _kind_of_heading(text)):
        label = words.label_in(text.rstrip("/ |").ljust(len(text)), 0, len(text))
        return found._replace(kind=heading, heading=label)
    return found


def _is_prose(shape: str) -> bool:
    """Return whether it is a sample of text, such as a model's answer, and so has no scores."""
    plain_words, signs = len(_PLAIN_WORD.findall(shape)), sum(map(shape.count, "=:|"))
    return plain_words > max(_FEWEST_WORDS_OF_PROSE, _WORDS_FOR_A_SIGN * signs)


@functools.lru_cache(maxsize=1024)
def layout_of(shape: str) -> Layout:
    if len(shape) >= LONGEST:  # The cut may have gone through a number.
        shape = shape[:LONGEST].rstrip("0.,e-+")
    if masks.is_a_frame(shape):
        return Layout(Kind.FRAME)
    if _is_prose(shape):
        return Layout(Kind.TEXT)
    may_hold_a_figure = _MAY_HOLD_A_FIGURE.search(shape)
    if not may_hold_a_figure and len(shape) > 2 * _LONGEST_HEADING and "  " not in shape:
        return Layout(Kind.TEXT)
    if masks.is_trouble(shape):
        return Layout(Kind.TROUBLE)
    line = masks.masked(shape)
    if _RULE.fullmatch(line.text) and not line.bar:
        return Layout(Kind.RULE)
    counters = counters_in(line) if may_hold_a_figure else Counters()
    found = Layout(
        Kind.TEXT,
        pairs_in(line.text, counters) if may_hold_a_figure else (),
        counters,
        content=slice(line.start, line.bar.start() if line.bar else len(shape)),
        is_indented=shape[line.start :].startswith(("  ", "\t")),
        is_one_key=bool(_ONE_KEY.match(line.text.strip())),
    )
    has_a_sure_pair = any(not pair.is_doubtful for pair in found.pairs)
    return found if has_a_sure_pair else _without_pairs(line.text, found)
