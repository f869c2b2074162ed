"""Finds the names in a line that have a number with them, as in `val loss: 0.3`."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from tsq.core.metrics import words
from tsq.core.metrics.counters import Counters
from tsq.core.metrics.words import LONE_SPLIT, Words
from tsq.core.scores import SCORES, has_split, is_bookkeeping, is_held_out, is_score

_DIGITS = r"\d{1,3}(?:,\d{3})+(?![,\d]\d|\d)|\d+"
NUMBER = rf"[-+]?(?:(?:(?:{_DIGITS})(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?|(?i:nan|inf(?:inity)?))"
# A number is no value if it only begins something longer.
_NOTHING_CONTINUES_IT = (
    r"(?![\w/#]"  # A size or a count: 3x224, 3ms, 3/10.
    r"|[-:.]\d"  # A date, a time or a version: 2026-12-26, 10:00, 2.13.0.
    r"|\.[a-z#]"  # A file's name: 0.41.ckpt
    r"|(?<![.\d]{4})(?<=\d),\d{1,2}\b(?![.,]))"  # A decimal comma: 0,85.
)
# What a job prints where it has no number, or one that cannot be read.
_NO_NUMBER = (
    r"""(?i:none|null|n/?a|<na>|undefined|overflow)\b|[-?]{1,3}(?![^\s,'"|])|[-+]?\d[\w,.#]*"""
)

_NAME = (
    r"[A-Za-z][\w/@.+-]{0,60}"
    r"(?:(?<=\d):0?\.\d+(?=[:=])"  # It may end in a range, as mAP@0.5:0.95 does,
    r"|\([\w.@%-]{1,12}\)|\[[\w.@-]{1,12}\])?"  # or in brackets, as mAP50(B) does.
)
# A unit, which is dropped, or what tells one kind of a score from another: `f1 (micro avg)`
_ASIDE = r"(?: \((?:%|[mu]?s|sec|[kKMG]i?B|(?P<aside>[A-Za-z][\w .@/-]{0,20}))\))?"
_SIGN = r"""['"]?(?:[ \t]{0,40}(?:[=:]|=>)[ \t]{0,24})"""
# What may stand between that sign and the value.
_WRAPPING = (
    r"""(?:['"]"""  # '0.766'
    r"|(?:tensor|Array|array|np\.float\d+|tf\.Tensor)\(\[?"  # tensor(0.25)
    r"|\d+ ?/ ?\d+ \( ?"  # 9850/10000 (98%)
    r"|\[(?=[^],\s]*[.n][^],\s]*\]))"  # [500.], but not [3, 4] or [3/9]
)
_PAIR = re.compile(
    rf"(?<![\w/@.-])(?P<name>{_NAME}){_ASIDE}"
    # `Accuracy of the network on the test images: 54 %`
    r"(?:(?: (?:of|on|for|over|at|after|in) (?P<subject>[^:=|,;]{1,80}?))?"
    rf"(?:(?P<sign>{_SIGN})| is )|[ \t]{{1,40}}){_WRAPPING}?"
    rf"(?:(?P<value>{NUMBER}){_NOTHING_CONTINUES_IT}|(?P<unreadable>{_NO_NUMBER}))"
    # `Loss 0.77 (0.35)`
    rf"(?:%? ?\( {{0,3}}(?P<says_so>(?i:avg|average|mean)[:=]? ?)?(?P<average>{NUMBER})\))?"
)
# A name with its settings: `BLEU|nrefs:1|case:mixed = 27.8`, or COCO's `Average Precision  (AP)
# @[ IoU=0.50 | area= all ] = 0.517`
_WITH_A_SIGNATURE = re.compile(
    r" *(?:(?P<name>[A-Za-z]\w{1,20})[|+]\S{1,200}"
    r"|[A-Za-z ]{1,40}\((?P<short>\w{1,8})\) +@\[(?P<settings>[^]]{1,120})\])"
    rf" = +(?P<value>{NUMBER})(?![\w.])"
)
_SETTING = re.compile(r"= *([\w.:]+)")
# A row of a table with two columns, as Lightning, Stable Baselines and W&B print.
_ROW = re.compile(rf"[│| \t]*(?P<name>{_NAME})[ \t]+[│|]?[ \t]*(?P<value>{NUMBER})[│| \t]*")
# The key of a nested dict, or the end of one.
_NESTING = re.compile(r"""['"](?P<key>[\w/ -]{1,40})['"]: ?\{|\{|\}""")
# `unless val_loss=0.1`, or `from score -1.3`
_BEFORE_A_MENTION = re.compile(
    r"(?i)\b(?:from|than|below|above|unless|until|if|expected|previous|was)\W(?:\w+ ){0,2}$"
)
_OF_THE_PAIR_BEFORE = re.compile(r"(?i)best|max|min|std")  # As in `psnr: 28.4 (best: 28.5)`.
_SAYS_IT_IS_AVERAGED = re.compile(r"(?i)averaged|stats")

# What begins a dump of settings, and a pair whose value is text.
_DUMP = re.compile(
    r"(?i:\b(?:args|arguments|config\w*|cfg|h?params|hyper-?parameters|settings|options|flags)\b)"
    r"\W{0,3}[:={]|\b[A-Z]\w{2,60}\((?=[^)]*=)"
)
_TEXT_PAIR = re.compile(
    r"""\w['"]?(?:=|: )['"(]?(?!(?i:nan|inf|tensor|np\.|array))[A-Za-z/.][^\d]"""
)
_MOST_SETTINGS_BESIDE_A_RESULT = 40
_ENDS_IN_A_SCORE = re.compile(rf"(?i)(?<![a-z])(?:{SCORES})[@_\d]*$")


class Pair(NamedTuple):
    name: Words
    value: slice | None  # None if it cannot be read.
    label: Words = ()
    is_an_average: bool = False  # It is the average so far, of a pass that goes on.
    is_doubtful: bool = False  # It counts only if the job has given this name a figure before.
    is_nested: bool = False  # The words of its name are the keys of dicts within dicts.


def _is_in_a_cell(text: str, match: re.Match[str]) -> bool:
    """Return whether it stands alone between bars, as in `| wps 15230 |`."""
    before, after = text[: match.start()].rstrip(), text[match.end() :].lstrip("% ")
    return before.endswith("|") and after[:1] in ("|", "")


def _is_a_pair(text: str, match: re.Match[str], phrase: str) -> bool:
    name, sign = match["name"], match["sign"]
    if match["subject"]:
        return is_score(name)
    if sign == ":":  # As in `cuda:0`, `host:8080` or `train.py:12`.
        return not (match["value"] or "0").isdigit() or is_score(name)
    if sign:
        return True
    is_telling = is_score(name) or name == "lr" or (is_held_out(name) and "_" in name)
    return is_telling or (is_score(phrase) and name == "value") or _is_in_a_cell(text, match)


def _matches(text: str) -> Iterator[tuple[re.Match[str], Words]]:
    """Yield each pair with the words before its name."""
    position = end_of_last = 0
    while match := _PAIR.search(text, position):
        qualifiers = words.qualifiers_before(text, end_of_last, match.start())
        start = qualifiers[0].start if qualifiers else match.start()
        if not _is_a_pair(text, match, text[start : match.end("name")]):
            position = match.end("name")
            continue
        if not _BEFORE_A_MENTION.search(text, max(end_of_last, match.start() - 60), match.start()):
            yield match, qualifiers
        position = end_of_last = match.end()


def _pair_of(text: str, match: re.Match[str], name: Words, takes_averages: bool) -> Pair:
    if match["unreadable"]:
        return Pair(name, None, is_doubtful=True)
    average = match["average"] or "0"
    is_a_change = average[0] == "+" or (average[0] == "-" and match["value"][0] != "-")
    if not average.isdigit() and ((takes_averages and not is_a_change) or match["says_so"]):
        return Pair(name, slice(*match.span("average")), is_an_average=True)
    # Without a sign, a whole number may be part of a sentence: `loss 3 times`.
    is_bare = match["value"].isdigit() and not (match["sign"] or _is_in_a_cell(text, match))
    is_a_percentage = text[match.end("value") :].lstrip().startswith("%")
    return Pair(name, slice(*match.span("value")), is_doubtful=is_bare and not is_a_percentage)


def _keys_around(text: str, position: int) -> Words:
    """Return the keys of the dicts that this place is within, the outermost first."""
    keys: list[slice | None] = []
    for mark in _NESTING.finditer(text, 0, position):
        if mark[0] == "}":
            del keys[-1:]
        else:
            keys.append(slice(*mark.span("key")) if mark["key"] else None)
    return tuple(key for key in keys if key)


def _last_split(text: str, start: int, end: int) -> Words:
    return tuple(slice(*each.span()) for each in LONE_SPLIT.finditer(text, start, end))[-1:]


def _within_the_line(text: str, counters: Counters) -> Iterator[Pair]:
    """Yield each pair, with the split and the label that the line has given it.

    A split carries on along the line: in "val Loss: 0.3 Acc: 0.9", the accuracy is `val_acc`. That
    holds only in a line that speaks of held-out data. Other words carry on as a label.
    """
    speaks_of_held_out = any(map(is_held_out, LONE_SPLIT.findall(text)))
    # A meter is printed within an epoch. At its end, a bracket holds a spread or a change.
    takes_averages = bool(counters.step or counters.done) or bool(_SAYS_IT_IS_AVERAGED.search(text))
    split: Words = ()
    label: Words = ()
    last_score: Words = ()
    end_of_last = 0
    for match, qualifiers in _matches(text):
        name = (*qualifiers, slice(*match.span("name")))
        if match["aside"] and is_score(match["name"]):
            name += (slice(*match.span("aside")),)
        elif len(name) == 1 and _OF_THE_PAIR_BEFORE.fullmatch(match["name"]):
            name += last_score
        if keys := _keys_around(text, match.start()) if "{" in text else ():
            pair = _pair_of(text, match, (*keys, *name), takes_averages)
            yield pair._replace(is_nested=True)
            continue
        phrase = text[name[0].start : match.end("name")]
        end_of_words = match.end("subject") if match["subject"] else match.start()
        if match["unreadable"] and (is_bookkeeping(phrase) or LONE_SPLIT.fullmatch(phrase)):
            continue
        if speaks_of_held_out or match["subject"]:
            split = _last_split(text, end_of_last, end_of_words) or (
                () if has_split(phrase) else split
            )
        label = words.label_in(text, end_of_last, name[0].start) or label
        is_a_result = not is_bookkeeping(phrase)
        if split and is_a_result and not has_split(phrase):
            name = (*split, *name)
        own_label = label + (
            words.label_in(text, *match.span("subject")) if match["subject"] else ()
        )
        pair = _pair_of(text, match, name, takes_averages)
        if pair.value is None or pair.value != counters.epoch or match["name"] != "Train":
            yield pair._replace(label=own_label if is_a_result else ())
        if qualifiers and is_score(phrase) and not label:
            label = words.label_in(text, qualifiers[0].start, qualifiers[-1].stop)
        last_score = (slice(*match.span("name")),) if is_score(match["name"]) else ()
        end_of_last = match.end()


def _is_a_result_among_settings(text: str, pair: Pair) -> bool:
    name = text[pair.name[-1]]
    has_a_fraction = pair.value is not None and not text[pair.value].isdigit()
    return has_a_fraction and is_score(name) and bool(_ENDS_IN_A_SCORE.search(name))


def pairs_in(text: str, counters: Counters) -> list[Pair]:
    """Return the pairs of a masked shape."""
    if signed := _WITH_A_SIGNATURE.match(text):
        name = [slice(*signed.span("name" if signed["name"] else "short"))]
        if signed["settings"]:
            settings = _SETTING.finditer(text, *signed.span("settings"))
            name += (slice(*each.span(1)) for each in settings)
        return [Pair(tuple(name), slice(*signed.span("value")))]
    if row := _ROW.fullmatch(text):
        is_compound = re.search(r"\w[_/]\w", row["name"]) or "|" in text or "│" in text
        if is_compound or (is_score(row["name"]) and not row["value"].isdigit()):
            return [Pair((slice(*row.span("name")),), slice(*row.span("value")))]
    pairs = list(_within_the_line(text, counters))
    if _DUMP.search(text) or (len(_TEXT_PAIR.findall(text)) >= 3 and not any(counters[:2])):
        is_all_settings = text.count("=") > _MOST_SETTINGS_BESIDE_A_RESULT
        return [] if is_all_settings else [p for p in pairs if _is_a_result_among_settings(text, p)]
    return pairs
