"""Finds the words that say what a figure is of, and makes names and labels of them.

The words right before a name are part of it, as in `EMA val loss`. Those further off, at the start
of its line or in a heading, are its *label*.
"""

import functools
import re
from collections.abc import Sequence

from tsq.core.metrics.counters import EPOCH_WORDS, STEP_WORDS
from tsq.core.scores import SPLITS, has_split

Words = tuple[slice, ...]  # Their places in a line.

_MOST_IN_A_NAME = 4
_MOST_IN_A_LABEL = 3
# After one of these, a number says which one is meant, and is no counter.
_NUMBERED = r"top|fold|class|task|client|seed|split|layer|agent|domain|level|stage|phase|loader"
_WORD = re.compile(
    rf"(?<![\w./@-])(?<!\w')(?:(?i:{_NUMBERED})[ :#]{{1,2}}\d{{1,4}}(?![\d.%])"
    r"|[A-Za-z][\w@+-]{0,30}(?![\w@+-]|[./]\w))"
)
# No name reaches back across one of these.
_FILLERS = (
    r"an?|the|this|our|its|and|or|but|with|of|on|at|in|is|are|was|for|to|by|(?-i:[Pp]er)|as|so|far|over"
    r"|after|now|has|have|got|gives|new|cur|current|done|finished|complete|completed|ended|end|took"
    r"|achieved|reached|set|data|dataset|results?|metrics?|stats|summary|info|\w*[a-z]{2}ing"
)
_UNITS = r"[mun]?s|secs?|seconds|min|mins|minutes|h|[kmg]i?b|tokens|samples|images|imgs|examples|x"
_NO_QUALIFIER = re.compile(rf"(?i){_FILLERS}|(?:{EPOCH_WORDS}|epochs|{STEP_WORDS})[-_]?\d*")
# These end as verbs do, and are qualifiers all the same.
_QUALIFIER = re.compile(rf"(?i){SPLITS}|learning|running|moving|matching|ranking")
# These are on so many lines that they tell none apart.
_NO_LABEL = re.compile(
    r"(?i)(?:gpu|rank|worker|node|cuda|process)[-_]?\d*|run|model|network|main|trainer|progress"
    r"|start(?:ed|ing)?|train(?:ing)?|averaged?|avg|mean|total|values?|samples|images|eta|time"
    r"|type"
)
_UNIT = re.compile(rf"(?i){_UNITS}")
LONE_SPLIT = re.compile(rf"(?i)(?<![\w/.-])(?:{SPLITS})(?![\w/-]|\.\w)")


def _is_a_qualifier(text: str, word: re.Match[str]) -> bool:
    follows_a_number = re.search(r"\d ?$", text[max(0, word.start() - 2) : word.start()])
    if follows_a_number and _UNIT.fullmatch(word[0]):
        return False
    is_a_capital = len(word[0]) == 1 and word[0].isupper()  # As in `A loss` and `B loss`.
    return is_a_capital or bool(
        _QUALIFIER.fullmatch(word[0]) or not _NO_QUALIFIER.fullmatch(word[0])
    )


def qualifiers_before(text: str, start: int, end: int) -> Words:
    """Return the words that run up to `end` with single spaces between them."""
    found: list[slice] = []
    for word in reversed(list(_WORD.finditer(text, max(start, end - 120), end))):
        if text[word.end() : end] not in (" ", "'s ") or not _is_a_qualifier(text, word):
            break
        found.insert(0, slice(*word.span()))
        end = word.start()
    return tuple(found[-_MOST_IN_A_NAME:])


def label_in(text: str, start: int, end: int) -> Words:
    """Return the telling words of a stretch of a line."""
    found = [
        slice(*word.span())
        for word in _WORD.finditer(text, start, end)
        if not _NO_LABEL.fullmatch(word[0]) and _is_a_label(text, word)
    ]
    return tuple(found[-_MOST_IN_A_LABEL:])


def _is_a_label(text: str, word: re.Match[str]) -> bool:
    is_a_verb = word[0].lower().endswith("ing")  # As in `Saving: val_acc=0.9`.
    return is_a_verb or _is_a_qualifier(text, word)


def _joined(words: Sequence[str]) -> str:
    return re.sub(r"[\s:#]+(?!\.?\d+\.)", "_", "_".join(words)).lower()


@functools.lru_cache(maxsize=1024)
def name_and_label(name_words: tuple[str, ...], label_words: tuple[str, ...]) -> tuple[str, str]:
    """Join each. A name of one word keeps its spelling, and a label repeats nothing of the name."""
    is_one_word = len(name_words) == 1 and " " not in name_words[0]
    name = name_words[0] if is_one_word else _joined(name_words)
    own = set(re.split(r"[_/.]", name.lower()))
    news = [
        word
        for word in label_words
        if word.lower() not in own and not (LONE_SPLIT.fullmatch(word) and has_split(name))
    ]
    return name, _joined(list(dict.fromkeys(news)))
