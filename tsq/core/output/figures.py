"""Reads one line for names and their numbers."""

import contextlib
import re
from collections import Counter
from collections.abc import Iterator

from tsq.core.output import returned
from tsq.core.output.lines import plain
from tsq.core.output.metric_names import SCORES, SPLITS, has_split, is_bookkeeping, is_held_out

Metrics = dict[str, float]

_NUMBER = r"[-+]?(?:(?:\d+\.\d*|\.\d+|\d+)(?:[eE][-+]?\d+)?|(?i:nan|inf(?:inity)?))"
# Not the start of a date, a version, a size, a count such as 3/10, or a bar.
_WHOLE = r"(?![\w/]|[-:.]\d|,\d{3}\b|%(?:\|| [━─╸]| \d+/\d))"
_NAME = r"[A-Za-z][\w/@.-]{0,60}(?:(?<=\d):0?\.\d+(?=[:=])|\([\w.-]{1,12}\))?"
_QUALIFIER = rf"(?i:{SPLITS}|best|final|mean|avg|average|total|top-?\d|macro|micro|learning|grad)"
_PAIR = re.compile(
    rf"(?<![\w/@.-])(?P<before>(?:{_QUALIFIER} ){{0,3}})(?:"
    rf"(?P<name>{_NAME})(?:['\"]?(?: ?= {{0,12}}| ?: {{1,12}})|['\"]:|:(?=-?\d+\.\d))"
    r"(?:['\"]|(?:tensor|Array|array|np\.float\d+)\(\[?|\d+/\d+ \(|\[(?=[^],\s]+\]))?"
    # Without a sign between them, only a well-known name and a fraction are a pair.
    rf"|(?P<score>(?:\w{{1,20}}_)?(?i:{SCORES})(?:@\d+)?|lr)(?: is)? {{1,8}}(?=-?\d+[.e%]|nan)"
    rf")(?P<value>{_NUMBER}){_WHOLE}"
)
# The tables of Lightning and Stable Baselines, and the columns that `Trainer.log_metrics` pads.
_ROW = re.compile(
    rf"[│| ]*(?P<name>[A-Za-z]\w*[_/][\w/@.-]{{1,60}}|{SCORES}) +[│|=]? +(?P<value>{_NUMBER})[│| ]*"
)
# "Accuracy of the network on the test images: 54 %"
_SENTENCE = re.compile(
    rf"(?i)(?P<name>{SCORES}) (?:of|on|for|over) (?P<rest>[^:=]{{1,80}}): +(?P<value>{_NUMBER}) ?%?"
)
_SPLIT = re.compile(rf"(?i)(?<![\w/.-])({SPLITS})(?![\w/.-])")
_WORD_BEFORE = re.compile(r"(?<![\w.-])([A-Za-z][\w-]{0,20})(?:'s)? $")
_VAGUE = ("score", "error")
# Figures in these are about something that went wrong, or are source code.
_TROUBLE = re.compile(
    r'(?:Warning|[a-z]Error|Exception)\b|^\s*(?:\[rank\d+\]: +)?File "|│ [❱ ] +\d+ '
)


def _names(line: str, matches: list[re.Match[str]]) -> Iterator[str]:
    """With the word before, where one alone would not do: "D loss: 1 G loss: 2", or "F1 score"."""
    phrases = [match["before"] + (match["name"] or match["score"]) for match in matches]
    uses = Counter(phrases)
    for match, phrase in zip(matches, phrases, strict=True):
        if uses[phrase] > 1 or phrase.lower() in _VAGUE:
            word = _WORD_BEFORE.search(line, max(0, match.start() - 30), match.start())
            phrase = f"{word[1]} {phrase}" if word else phrase
        yield phrase.replace(" ", "_").lower() if " " in phrase else phrase


def _pairs(line: str) -> Iterator[tuple[str, float]]:
    """In "val Loss: 0.3 Acc: 0.9", the accuracy is the validation's too."""
    matches, split, place = list(_PAIR.finditer(line)), None, 0
    has_held_out = any(map(is_held_out, _SPLIT.findall(line)))
    for match, name in zip(matches, _names(line, matches), strict=True):
        if has_held_out and (spoken_of := _SPLIT.findall(line, place, match.end("before"))):
            split = spoken_of[-1]
        elif has_split(name):
            split = None
        if split and not (has_split(name) or is_bookkeeping(name)):
            name = f"{split}_{name}".lower()
        place = match.end()
        yield name, float(match["value"])


def in_line(line: str) -> Metrics:
    line = plain(line).replace("\t", " ")
    if _TROUBLE.search(line):
        return {}
    if row := _ROW.fullmatch(line):
        return {row["name"]: float(row["value"])}
    if said := _SENTENCE.fullmatch(line):
        name = "_".join([*_SPLIT.findall(said["rest"])[:1], said["name"]]).lower()
        return {name: float(said["value"])}
    if line.startswith('{"') and line.count("{") > 1:
        with contextlib.suppress(ValueError):
            return returned.numbers_in(returned.parse(line.encode()))
    return dict(_pairs(line))
