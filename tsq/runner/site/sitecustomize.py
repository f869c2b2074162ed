"""Makes a snapshot job's Python import from the copy, where it would from the work tree.

Python runs this after it has read its .pth files, so it holds for editable installs in any
environment. It runs in the job's Python, which may be old, and has no tsq.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _in_copy(value: "Any", root: str, copy: str) -> "Any":
    if isinstance(value, list):
        return [_in_copy(each, root, copy) for each in value]
    if not (isinstance(value, str) and value.startswith("/")):
        return value
    # The work tree's own files may be gone by now. The copy's links lead back to ignored ones.
    # While one job's `uv sync` has the environment point at its copy, another job may start.
    copies = os.path.dirname(os.path.dirname(copy)) + "/"
    if value.startswith(copies) and not (value + "/").startswith(copy + "/"):
        value = "/".join([root, *value[len(copies) :].split("/")[2:]])
    for path in (value, os.path.realpath(value)):
        moved = copy + path[len(root) :]
        if (path + "/").startswith(root + "/") and not (path + "/").startswith(copy + "/"):
            is_copied = os.path.realpath(moved).startswith(os.path.realpath(copy))
            if is_copied and (os.path.exists(moved) or os.path.exists(moved + ".py")):
                return moved
    return value


def _redirect(root: str, copy: str) -> None:
    sys.path[:] = _in_copy(sys.path, root, copy)
    # The import hooks of setuptools, Hatch and others keep dicts of where each package is.
    for finder in sys.meta_path:
        module = sys.modules.get(getattr(finder, "__module__", ""))
        if module and "editable" in module.__name__:
            for name, table in [*vars(module).items(), *vars(finder).items()]:
                if isinstance(table, dict) and not name.startswith("__"):
                    table.update({key: _in_copy(each, root, copy) for key, each in table.items()})


def _run_the_one_that_this_hides() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [each for each in sys.path if os.path.abspath(each) != here]
    me = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, me)


if "TSQ_SNAPSHOT" in os.environ and "TSQ_WORK_TREE" in os.environ:
    _redirect(os.environ["TSQ_WORK_TREE"], os.environ["TSQ_SNAPSHOT"])
_run_the_one_that_this_hides()
