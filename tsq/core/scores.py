"""Tells from a metric's name whether it is a score, and which data it was measured on."""

import functools
import re

# The words for a split, which is the part of the data that a figure was measured on.
SPLITS = r"train(?:ing)?|val(?:i|id(?:ation|ating|ate)?)?|dev|test(?:ing)?|eval(?:uation|uating)?"
# The well-known measures of how good a model is.
_BETTER_LOW = (
    r"(?:log|mlog)?loss|cost|nll|ppl|perplexity|bp[bc]|m?err|m?error|wer|cer|eer|lpips|fid"
    r"|l\d|r?mse|mae|s?mape"
)
_BETTER_HIGH = (
    r"acc|accuracy|top-?\d|f\d|f-?(?:score|measure)|prec|precision|recall|[hm]mean|mcc|kappa"
    r"|auc|auroc|auprc|aucpr|sensitivity|specificity|exact_match|pass@\d+|bleu|chrf|rouge\w*"
    r"|meteor|cider|m?ap|m?iou|dice|psnr|ssim|r\d|spearman|pearson|ndcg|mrr|hits?(?=@)|rank-\d"
    r"|rew|reward|return"
)
SCORES = rf"{_BETTER_LOW}|{_BETTER_HIGH}|score|elbo|(?:log)?likelihood"
_COUNTERS = (
    r"epochs?|steps?|iter(?:ation)?s?|it|batch(?:es)?|updates?|episodes?|rounds?|fold|trial|run"
    r"|counter|patience"
)
_TIMINGS = (
    r"(?:run)?time|timesteps|timestamp|eta|elapsed|took|duration|sec(?:ond)?s?|ms|wall|speed"
    r"|throughput|[fuwis]ps|mfu|tflops"
)
_AMOUNTS = (
    r"num|n|number|count|samples|examples|tokens|flos|params|parameters|size|mem(?:ory)?|progress"
    r"|support|len|length"
)
_SETTINGS = r"lr|learning_rate|g?norm$|scale|seed|rank|pid|port|id|version|workers|momentum"
# These make a setting or a timing even of a name that holds a score, as in `loss_weight`.
_ABOUT_A_SCORE = r"scale|weight|coeff?|threshold|thresh|every|interval|time|stderr|std"


def _as_a_word(alternatives: str) -> str:
    """Return a pattern that finds "val" in "val_loss" and "val/acc", but not in "interval"."""
    return rf"(?<![a-z])(?:{alternatives})(?![a-z])"


# These are slow to compile, and a command needs few of them. `re` compiles each at its first use.
_SPLIT_WORD = _as_a_word(SPLITS)
_SCORE_WORD = _as_a_word(SCORES)
_LOW_WORD, _HIGH_WORD = _as_a_word(_BETTER_LOW), _as_a_word(_BETTER_HIGH)
_BOOKKEEPING_WORD = _as_a_word(f"{_COUNTERS}|{_TIMINGS}|{_AMOUNTS}|{_SETTINGS}")
_ENDS_ABOUT_A_SCORE = rf"(?<![a-z])(?:{_ABOUT_A_SCORE})$"
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")


def _search(pattern: str, name: str) -> re.Match[str] | None:
    """Find a word in `valLoss` too, and still in `mIoU`."""
    return re.search(pattern, name.lower()) or re.search(pattern, _HUMP.sub("_", name).lower())


def has_split(name: str) -> bool:
    """Tell whether a name says which data it was measured on, as "train_loss" does."""
    return bool(_search(_SPLIT_WORD, name))


@functools.lru_cache(maxsize=1024)
def is_score(name: str) -> bool:
    """Tell whether a name holds a well-known measure of quality, such as "loss" or "f1"."""
    return bool(_search(_SCORE_WORD, name)) and not re.search(_ENDS_ABOUT_A_SCORE, name.lower())


def is_better_high(name: str) -> bool | None:
    """Return None if the name does not tell. The loss in `dice_loss` outweighs the dice."""
    if not is_score(name):
        return None
    if _search(_LOW_WORD, name):
        return False
    return True if _search(_HIGH_WORD, name) else None


def is_held_out(name: str) -> bool:
    """Tell whether a name speaks of data that the model was not trained on, as "val_acc" does."""
    split = _search(_SPLIT_WORD, name)
    return split is not None and not split[0].lower().startswith("train")


def is_bookkeeping(name: str) -> bool:
    """Tell whether a name is that of a counter, a timing or a setting, and not of a result."""
    return not is_score(name) and bool(
        _search(_BOOKKEEPING_WORD, name) or re.search(_ENDS_ABOUT_A_SCORE, name.lower())
    )


def spelt_plainly(name: str) -> str:
    """Return "eval_loss" for "Eval/Loss", since trackers and logs spell one metric differently."""
    return re.sub(r"[/. -]", "_", name.lower())
