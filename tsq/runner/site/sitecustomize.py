"""Starts what tsq puts into a job's Python, and then runs the `sitecustomize` that this one hides.

Python runs this after it has read its .pth files, so it holds in any environment. That may be of
any version, and has no tsq. Even Python 2 must get through this file, so it has no annotations.
"""

import os
import sys

_here = os.path.dirname(os.path.abspath(__file__))

if "TSQ_SNAPSHOT" in os.environ and "TSQ_WORK_TREE" in os.environ:
    __import__("tsq_snapshot").keep_to(os.environ["TSQ_WORK_TREE"], os.environ["TSQ_SNAPSHOT"])

if "TSQ_TRACK" in os.environ and hasattr(sys, "addaudithook"):
    try:
        __import__("tsq_track").install(os.environ["TSQ_TRACK"])
    except Exception:  # No curve is worth a job.
        pass

# Python imports only the first of this name.
sys.path[:] = [each for each in sys.path if os.path.abspath(each) != _here]
_this_module = sys.modules.pop(__name__)
try:
    __import__(__name__)
except ImportError as error:
    if getattr(error, "name", __name__) != __name__:
        raise
finally:
    sys.modules.setdefault(__name__, _this_module)
