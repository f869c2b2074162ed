"""What a metric's name says of it."""

import re

SPLITS = r"train(?:ing)?|val(?:id(?:ation|ating)?)?|dev|test(?:ing)?|eval(?:uation)?"
SCORES = (
    r"loss|acc|accuracy|ppl|perplexity|f1|auc|auroc|bleu|rouge\w*|wer|cer|m?iou|dice|psnr|ssim|fid"
    r"|r?mse|mae|r2|reward|return|precision|recall|score|m?ap|err|error|nll|bpb|ndcg|mrr"
)
_HAS_SPLIT = re.compile(rf"(?i)(?<![a-z])(?:{SPLITS})(?![a-z])")
_IS_SCORE = re.compile(rf"(?i)(?<![a-z])(?:{SCORES})(?![a-z])")
_IS_BOOKKEEPING = re.compile(
    r"(?i)(?<![a-z])(?:epochs?|steps?|iter(?:ation)?s?|it|batch(?:es)?|updates?|episodes?|fold|trial"
    r"|(?:run)?time|timesteps|eta|elapsed|took|duration|sec(?:ond)?s?|ms|speed|throughput|fps|mfu"
    r"|num|n|count|samples|examples|tokens|flos|params|parameters|size|mem(?:ory)?|progress"
    r"|lr|learning_rate|norm|scale|seed|rank|pid|port|id|version|workers)(?![a-z])"
)


def has_split(name: str) -> bool:
    """Whether it says which data it is of."""
    return bool(_HAS_SPLIT.search(name))


def is_score(name: str) -> bool:
    return bool(_IS_SCORE.search(name))


def is_held_out(name: str) -> bool:
    return bool((split := _HAS_SPLIT.search(name)) and not split[0].lower().startswith("train"))


def is_bookkeeping(name: str) -> bool:
    """A timing, a counter or a setting, as against a result."""
    return bool(_IS_BOOKKEEPING.search(name)) and not is_score(name)
