"""Patterns for the lines around an error, which tell whether the program got over it.

The patterns for the errors themselves are in `rules`.
"""

import re

# The line just before a traceback that the program has surely caught.
CAUGHT = re.compile(
    # Python: `Exception ignored in: <function tqdm.__del__>`
    r"Exception ignored (?:in|on|while)|--- Logging error ---|Error in atexit"
    # Optuna, scikit-learn and Transformers: `Trial 4 failed with parameters: {}`
    r"|Trial \d+ failed (?!with value)|fits failed with the following error|Thread-auto_conversion"
    # NumPy's warning of a module built for another version has a traceback without a line break.
    r"|most recent call last\):  File "
    # Web servers, about one request.
    r"|Exception occurred during processing of request|Exception in ASGI application"
    # asyncio, and a broken .pth file: `Error processing line 1 of /lib/a.pth:`
    r"|exception was never retrieved|^future: <|Error processing line \d+ of"
)

# Words for getting over an error. They prove less than `CAUGHT`, since a real crash may happen to
# follow such a line.
RECOVERS = re.compile(
    # `request failed, retrying`
    r"(?i)\b(?:retry|retrying|skipping|skipped|ignoring|ignored|falling back|continuing|caught"
    # `Reducing batch size to 32`, or `trying again`
    r"|(?:reduc|halv|lower|decreas)ing (?:the )?batch|trying (?:\d+|again|with|a|batch))\b"
)

# A logger's line which says that the traceback below it is the end: `ERROR:root:uncaught error`
GIVES_UP = re.compile(
    r"^ERROR: |(?i:fatal|critical|uncaught|unhandled|exit(?:ing|code)|abort|crash|\bdied)"
)

# A traceback with this first frame is of an error during cleanup, which Python prints and
# survives: `  File "a.py", line 3, in __del__`
CAUGHT_AT = re.compile(r"multiprocessing/(?:util|resource_tracker|resource_sharer)\.py|in __del__$")

# A traceback with this first frame was printed by a dataset that passes over a bad sample.
PROBABLY_CAUGHT_AT = re.compile(r"in __getitem__$")

# A line that speaks of trouble: `could not reach peer 1`. In "error: 0.2" the word is a metric.
_ERROR_BUT_NO_METRIC = r"error\b(?![ =:]+\d*\.\d)"
COMPLAINS = re.compile(
    rf"Error\b|(?i:\b(?:{_ERROR_BUT_NO_METRIC}|exception|warn|fail|retry|timed? ?out|waiting"
    r"|could not|unable|abort))"
)

# A line that shows work going on.
WORK = re.compile(
    # A counter or a metric: `step 12`, or `loss=0.3`
    r"(?i)(?:epoch|step|iter|batch|trial|loss|acc)\w{0,9}\W{1,4}\d"
    # A rate: `9.91it/s`
    r"|\d(?:it/s|s/it|ms/step)"
)

# A line that only trails an error, and so does not show that the program went on.
AFTERMATH = re.compile(
    # Indented text, native stack frames and wandb's summary: `frame #1: c10::Error::Error()`
    r"^(?:\s|#\d|frame #|wandb:"
    # Rules and boxes, and torchrun's summary: `Root Cause (first observed failure):`
    r"|[-=*│╭╰]|\[\d+\]:|Root Cause|Failures:|Last error)"
    # An address: `Thread 0x00007f3a`
    r"|0x[0-9a-f]{6}"
    # Advice from torch and Hydra, and torchrun's heading: `train.py FAILED`
    r"|CUDA_LAUNCH_BLOCKING|TORCH_USE_CUDA_DSA|FAILED$|^Search for|^Set the environment"
)
