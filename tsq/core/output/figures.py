"""Reads one line of output for names and their numbers."""

import contextlib
import re
from collections import Counter
from collections.abc import Iterator

from tsq.core.output import returned
from tsq.core.output.lines import plain
from tsq.core.output.metric_names import SCORES, SPLITS, has_split, is_bookkeeping, is_held_out

Metrics = dict[str, float]

_DECIMAL = r"(?:\d+\.\d*|\.\d+|\d+)"
_EXPONENT = r"(?:[eE][-+]?\d+)"
_NOT_FINITE = r"(?i:nan|inf(?:inity)?)"
_VALUE = rf"(?P<value>[-+]?(?:{_DECIMAL}{_EXPONENT}?|{_NOT_FINITE}))"
# A number is no value if it only begins something longer.
_NOTHING_CONTINUES_IT = (
    r"(?![\w/]"  # A size or a count: 3x224, 3ms, 3/10.
    r"|[-:.]\d"  # A date, a time or a version: 2026-12-26, 10:00, 2.13.0.
    r"|,\d{3}\b"  # A number with commas: 1,234.
    r"|%(?:\|| [━─╸]| \d+/\d))"  # The percentage of a progress bar.
)

_NAME = (
    r"[A-Za-z][\w/@.-]{0,60}"
    r"(?:(?<=\d):0?\.\d+(?=[:=])"  # It may end in a range, as mAP@0.5:0.95 does,
    r"|\([\w.-]{1,12}\))?"  # or in brackets, as mAP50(B) does.
)
# A word before a name that belongs to it, as in "best val loss" or "learning rate".
_QUALIFIER = rf"(?i:{SPLITS}|best|final|mean|avg|average|total|top-?\d|macro|micro|learning|grad)"
_EQUALS_OR_COLON = (
    r"(?:['\"]?(?: ?= {0,12}| ?: {1,12})"  # loss=1, or 'loss': 1
    r"|['\"]:"  # "loss":1
    r"|:(?=-?\d+\.\d))"  # loss:0.5, but not cuda:0
)
# What may stand between that sign and the value.
_WRAPPING = (
    r"(?:['\"]"  # '0.766'
    r"|(?:tensor|Array|array|np\.float\d+)\(\[?"  # tensor(0.25)
    r"|\d+/\d+ \("  # 9850/10000 (98%)
    r"|\[(?=[^],\s]+\]))"  # [500.], but not [3, 4]
)
_NAME_AND_SIGN = rf"(?P<name>{_NAME}){_EQUALS_OR_COLON}{_WRAPPING}?"
# Without a sign between them, only a well-known name and a fraction or percentage are a pair.
_WELL_KNOWN_NAME = rf"(?:\w{{1,20}}_)?(?i:{SCORES})(?:@\d+)?|lr"
_SCORE_AND_SPACE = rf"(?P<score>{_WELL_KNOWN_NAME})(?: is)? {{1,8}}(?=-?\d+[.e%]|nan)"
# A name and its value: `val_loss: 0.3`, `Acc@1 76.13`, or `the test accuracy is 0.93`
_PAIR = re.compile(
    r"(?<![\w/@.-])"
    rf"(?P<qualifiers>(?:{_QUALIFIER} ){{0,3}})"
    rf"(?:{_NAME_AND_SIGN}|{_SCORE_AND_SPACE})"
    rf"{_VALUE}{_NOTHING_CONTINUES_IT}"
)

# A row of a table from Lightning or Stable Baselines: `│   test_loss   │   0.69   │`
# `Trainer.log_metrics` pads its lines likewise: `  eval_accuracy     =     0.8431`
_COMPOUND_NAME = r"[A-Za-z]\w*[_/][\w/@.-]{1,60}"
_ROW = re.compile(rf"[│| ]*(?P<name>{_COMPOUND_NAME}|{SCORES}) +[│|=]? +{_VALUE}[│| ]*")
# `Accuracy of the network on the test images: 54 %`
_SENTENCE = re.compile(
    rf"(?i)(?P<name>{SCORES}) (?:of|on|for|over) (?P<subject>[^:=]{{1,80}}): +{_VALUE} ?%?"
)
# A split as a word of its own, and not as part of a name or a path: `[test] acc=0.7`
_LONE_SPLIT = re.compile(rf"(?i)(?<![\w/.-])({SPLITS})(?![\w/.-])")
# The word that ends a text, without any possessive: `valid_1's `
_LAST_WORD = re.compile(r"(?<![\w.-])(?P<word>[A-Za-z][\w-]{0,20})(?:'s)? $")
_LAST_WORD_WITHIN = 30
_VAGUE_NAMES = ("score", "error")
# The numbers in these lines are about something that went wrong, or are source code.
_TROUBLE = re.compile(
    # `UserWarning: num_workers=0 is slow`
    r"(?:Warning|[a-z]Error|Exception)\b"
    # `[rank0]:   File "train.py", line 3`
    r'|^\s*(?:\[rank\d+\]: +)?File "'
    # Source code in rich's traceback: `│ ❱  12 lr = 0.1`
    r"|│ [❱ ] +\d+ "
)


def in_line(line: str) -> Metrics:
    """Return the figures in one line: "val loss 0.3" gives `{"val_loss": 0.3}`."""
    line = plain(line).replace("\t", " ")
    if _TROUBLE.search(line):
        return {}
    if row := _ROW.fullmatch(line):
        return {row["name"]: float(row["value"])}
    if sentence := _SENTENCE.fullmatch(line):
        name = sentence["name"]
        if split := _LONE_SPLIT.search(sentence["subject"]):
            name = f"{split[0]}_{name}"
        return {name.lower(): float(sentence["value"])}
    may_be_nested_json = line.startswith('{"') and line.count("{") > 1
    if may_be_nested_json:
        with contextlib.suppress(ValueError):
            return returned.numbers_in(returned.parse(line.encode()))
    return _pairs(line)


def _pairs(line: str) -> Metrics:
    """Return each name in a line with its value.

    A split carries on along the line: in "val Loss: 0.3 Acc: 0.9", the accuracy is `val_acc`. That
    holds only in a line that speaks of held-out data.
    """
    pairs = list(_PAIR.finditer(line))
    speaks_of_held_out = any(map(is_held_out, _LONE_SPLIT.findall(line)))
    figures: Metrics = {}
    split = None
    end_of_last_pair = 0
    for pair, name in zip(pairs, _names(line, pairs), strict=True):
        if speaks_of_held_out:
            splits_between = _LONE_SPLIT.findall(line, end_of_last_pair, pair.end("qualifiers"))
            if splits_between:
                split = splits_between[-1]
            elif has_split(name):
                split = None
        if split and not (has_split(name) or is_bookkeeping(name)):
            name = f"{split}_{name}".lower()
        figures[name] = float(pair["value"])
        end_of_last_pair = pair.end()
    return figures


def _names(line: str, pairs: list[re.Match[str]]) -> Iterator[str]:
    """Yield the name of each pair. One of several words is joined, as in `val_loss`.

    A name takes in the word before it if it is repeated, as in "D loss: 1 G loss: 2", or if it is
    vague, as in "F1 score: 0.8".
    """
    phrases = [pair["qualifiers"] + (pair["name"] or pair["score"]) for pair in pairs]
    uses = Counter(phrases)
    for pair, phrase in zip(pairs, phrases, strict=True):
        if uses[phrase] > 1 or phrase.lower() in _VAGUE_NAMES:
            start = max(0, pair.start() - _LAST_WORD_WITHIN)
            if before := _LAST_WORD.search(line, start, pair.start()):
                phrase = f"{before['word']} {phrase}"
        yield phrase.replace(" ", "_").lower() if " " in phrase else phrase
