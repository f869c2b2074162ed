"""Patterns for the ways in which programs print how far they are. `meters` applies them.

A bar or a counter gives either the groups `done` and `total`, or `percent`. It may give `left`,
the time that it expects to take.
"""

import re

_INTEGER = r"\d{1,15}(?!\d)"
_WITH_COMMAS = r"\d{1,3}(?:,\d{3}){1,4}(?!\d)"
_LARGE_INTEGER = rf"(?:{_WITH_COMMAS}|{_INTEGER})"
_DONE = rf"(?P<done>{_INTEGER})"
_TOTAL = rf"(?P<total>{_INTEGER})"
_COUNT = rf"(?<![\d.]){_DONE}/{_TOTAL}"
_OUT_OF = r" ?(?:/|of) {0,9}"
_PERCENT = r"(?<![\d.])(?P<percent>\d{1,3})(?:\.\d{1,2})?%"
# Such as 00:30, 1:36:05 or "1 day, 0:00:05".
_TIME_LEFT = r"(?P<left>(?:\d{1,4} days?, )?\d{1,6}(?::\d\d){1,2})"
_START_OF_WORD = r"(?<![a-z])"

RICH_BLOCKS = "━╸╺"
_MORE_BLOCKS = r"[━─╸╺ ]{0,300}"
_RICH_BAR = rf"(?<![{RICH_BLOCKS}])[{RICH_BLOCKS}]{_MORE_BLOCKS}"
_TQDM_BAR = r"\|[^|]{0,400}\|"
_TQDM_ELAPSED = r"\[[\d:]+<"

# Whatever stands before the match is the bar's label.
BARS = [
    # tqdm: `41%|████      | 41/100 [00:04<00:05, 9.91it/s]`
    re.compile(
        rf"{_PERCENT}{_TQDM_BAR}(?: *{_COUNT} )?(?:[^\[]{{0,40}}{_TQDM_ELAPSED}{_TIME_LEFT})?"
    ),
    # tqdm with ncols=0: `41% 41/100 [00:04<00:05, 9.91it/s]`
    re.compile(rf"{_PERCENT} {_COUNT} {_TQDM_ELAPSED}{_TIME_LEFT}?"),
    # Ultralytics: `25% ━─── 1/4 2it/s`
    re.compile(rf"{_PERCENT} [━─╸]{_MORE_BLOCKS}{_COUNT}"),
    # Keras 3: `2/4 ━━━━━━ 3s`. Keras 2: `2/4 [=====>.....] - ETA: 3s`
    re.compile(rf"^ *{_COUNT} (?:[━─]|\[[=>.]{{5}})"),
    # rich, as Lightning sets it up: `━━━━━╺━━━━ 3/5 0:00:04 • 0:00:01`
    re.compile(rf"{_RICH_BAR}{_COUNT}(?: [-\d:]+ • {_TIME_LEFT})?"),
    # rich, as it comes: `━━━━╺━━━━━  40% 0:00:03`
    re.compile(rf"{_RICH_BAR}{_PERCENT}(?: {_TIME_LEFT})?"),
]

_STEP_WORD = (
    r"global[_ ]?steps?|steps?|iter(?:ation)?s?|updates?|batch(?:es)?|it|episodes?|rounds?|progress"
)
# The group `word` says what is counted.
COUNTERS = [
    # `step 1,000/10,000`, or mmengine's `Iter(train) [  50/1000]`
    re.compile(
        rf"(?i){_START_OF_WORD}(?P<word>{_STEP_WORD})(?:\(train\))?[ :=#\[]{{0,12}}"
        rf"(?P<done>{_LARGE_INTEGER}){_OUT_OF}(?P<total>{_LARGE_INTEGER})"
        r"(?![./]\d)"  # It is no fraction, and no date.
    ),
    # `Progress: 45%`
    re.compile(rf"(?i){_START_OF_WORD}(?P<word>progress):? {{1,3}}{_PERCENT}"),
    # `[100/1000] loss 0.3`, or with the epoch first: `[1/5][50/900] Loss_D: 0.3`
    re.compile(
        rf"(?i)^(?:\[{_INTEGER}/{_INTEGER}\])?"
        rf"\[ {{0,9}}{_DONE}/{_TOTAL}\]\W{{0,3}}(?:train\W)?loss"
    ),
]
# The steps that follow an epoch without a word of their own: `Epoch: [3][ 10/90]`
STEPS_IN_BRACKETS = re.compile(rf"\[ {{0,9}}{_DONE}/ {{0,9}}{_TOTAL}")
# In "Step 1/3: prepare the data", what follows the counter is a title: `: prepare the data`
TITLE = re.compile(r"\]?(?::| -) [A-Za-z]\D*$")

_EPOCH_NUMBER = rf"(?P<number>{_INTEGER})"
# `Epoch 3/10`, `Epoch(train)  [2]`, or timm's `Train: 3 [  50/1251]`
EPOCH = re.compile(
    r"(?i)(?<![a-z_'\"/-])"  # It is no key of a dict, and no part of a name or a path.
    r"(?:epoch(?:\(train\))?[ :=#\[]{1,6}|^train: )"
    rf"{_EPOCH_NUMBER}"
    r"(?![.%]\d*(?:\d|\|)|%)"  # It is no fraction, and not the percentage of a bar.
    rf"(?:{_OUT_OF}{_TOTAL})?"
)
# YOLO's row begins with the epoch and the card's memory: `  2/4   4.1G `. Others: `[1/5][50/900]`
UNNAMED_EPOCH = re.compile(rf"^[ \[]{{0,12}}{_EPOCH_NUMBER}/{_TOTAL}(?: +[\d.]+G |\]\[)")
# The text before an epoch that is only spoken of: `Best so far: `, or `steps per `
BEFORE_A_MENTION = re.compile(
    r"(?i)best|resum|restor|Namespace\(|(?:\b(?:per|each|every|at|from)\W|\()$"
)
# The text after an epoch that has ended: `: loss 0.2`, or ` took 3s`
REPORT_ON_AN_EPOCH = re.compile(r"(?i)loss|acc|done|finish|complete|took")
# `Fold 1/5`
FOLD = re.compile(rf"(?i){_START_OF_WORD}fold[ :#]{{1,3}}{_INTEGER}{_OUT_OF}\d")

# `eta: 0:10:00`
ETA = re.compile(rf"(?i)\beta[:=]? {{0,3}}{_TIME_LEFT}")
# In these lines that time is the whole run's, even within an epoch.
HAS_ETA_OF_WHOLE_RUN = re.compile(
    # mmengine: `Epoch(train)  [2][ 10/20]  eta: 0:00:05`
    r"Epoch\(train\)|Iter\(train\)|Epoch \[\d+\]\["
    # detectron2: `eta: 1:02:03  iter: 19`
    r"|eta: [^|]{1,24} iter: \d"
)

# The label of a bar that is not the job's real work: `Loading checkpoint shards: `
CHORE = re.compile(
    rf"(?i){_START_OF_WORD}"
    r"(?:(?:down|up|pre)?load|fetch|map\b|filter|tokeni[sz]|resolv|scann|extract|cach"
    r"|sav(?:e|ing)|writing|cast(?:ing)?\b|compil|captur|warm|pars(?:e|ing)|preprocess|sanity"
    r"|generating \w+ (?:split|examples)|packing|truncating|applying chat|adding (?:requests|eos)"
    r"|finding best)"
)
# A bar that counts bytes is a download: `120MB/s`, or `1.2GB/2.9GB`
BYTES = re.compile(r"[\d.?][kKMGT]?i?B/s|\d ?[kKMGT]i?B?/[\d.]+ ?[kKMGT]i?B")
# The label of an evaluation: `Validation: `, or YOLO's `Class  Images  Instances`
EVALUATION = re.compile(
    rf"(?i){_START_OF_WORD}(?:val(?:id\w*)?\b|val_?step|eval|test|predict|Class +Images)"
)
