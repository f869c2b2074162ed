"""Tells from a metric's name whether it is a score, and which data it was measured on."""

import re

# The words for a split, which is the part of the data that a figure was measured on.
SPLITS = r"train(?:ing)?|val(?:id(?:ation|ating)?)?|dev|test(?:ing)?|eval(?:uation)?"
# The well-known measures of how good a model is.
SCORES = (
    r"loss|acc|accuracy|ppl|perplexity|f1|auc|auroc|bleu|rouge\w*|wer|cer|m?iou|dice|psnr|ssim|fid"
    r"|r?mse|mae|r2|reward|return|precision|recall|score|m?ap|err|error|nll|bpb|ndcg|mrr"
)
_COUNTERS = r"epochs?|steps?|iter(?:ation)?s?|it|batch(?:es)?|updates?|episodes?|fold|trial"
_TIMINGS = (
    r"(?:run)?time|timesteps|eta|elapsed|took|duration|sec(?:ond)?s?|ms|speed|throughput|fps|mfu"
)
_AMOUNTS = r"num|n|count|samples|examples|tokens|flos|params|parameters|size|mem(?:ory)?|progress"
_SETTINGS = r"lr|learning_rate|norm|scale|seed|rank|pid|port|id|version|workers"


def _as_a_word(alternatives: str) -> re.Pattern[str]:
    """Compile a pattern that finds "val" in "Val_loss" and "val/acc", but not in "interval"."""
    return re.compile(rf"(?i)(?<![a-z])(?:{alternatives})(?![a-z])")


_SPLIT_WORD = _as_a_word(SPLITS)
_SCORE_WORD = _as_a_word(SCORES)
_BOOKKEEPING_WORD = _as_a_word(f"{_COUNTERS}|{_TIMINGS}|{_AMOUNTS}|{_SETTINGS}")


def has_split(name: str) -> bool:
    """Tell whether a name says which data it was measured on, as "train_loss" does."""
    return bool(_SPLIT_WORD.search(name))


def is_score(name: str) -> bool:
    """Tell whether a name holds a well-known measure of quality, such as "loss" or "f1"."""
    return bool(_SCORE_WORD.search(name))


def is_held_out(name: str) -> bool:
    """Tell whether a name speaks of data that the model was not trained on, as "val_acc" does."""
    split = _SPLIT_WORD.search(name)
    return split is not None and not split[0].lower().startswith("train")


def is_bookkeeping(name: str) -> bool:
    """Tell whether a name is that of a counter, a timing or a setting, and not of a result."""
    return bool(_BOOKKEEPING_WORD.search(name)) and not is_score(name)
