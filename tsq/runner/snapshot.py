"""Keeps a snapshot job to its copy, though it shares the work tree's Python environment."""

import contextlib
import glob
import os
from collections.abc import Iterator, Mapping

from tsq import worktree
from tsq.core.errors import TsqError
from tsq.core.job.record import Task
from tsq.core.text import to_bytes

_SITE = os.path.join(os.path.dirname(__file__), "site")
_ENVIRONMENTS = ("UV_PROJECT_ENVIRONMENT", "VIRTUAL_ENV", "CONDA_PREFIX")
# Where an installer writes a project's path, or the path by which it reached the environment.
_POINTERS = (
    "bin/*",
    "lib/python*/site-packages/*.pth",
    "lib/python*/site-packages/*editable*.py",
    "lib/python*/site-packages/*.dist-info/direct_url.json",
)
_LARGEST_POINTER = 1 << 16


def prepare(task: Task) -> None:
    if (copy := task.snapshot) and os.path.isdir(copy["path"]):
        # Without git here, as on some nodes, the links made with the copy must do.
        with contextlib.suppress(TsqError, OSError):
            worktree.link_news(copy["root"], copy["path"])


def _linked_environments(task: Task) -> Iterator[str]:
    """The work tree's virtual environments, beside any of its projects."""
    assert task.snapshot
    copy = task.snapshot["path"]
    for place in (copy + each for each in worktree.directories(copy)):
        if place == copy or os.path.exists(f"{place}/pyproject.toml"):
            with contextlib.suppress(OSError):
                for name in os.listdir(place):
                    # The first test spares a look at each of many data files.
                    is_candidate = "env" in name.lower() or "." not in name[1:]
                    path = f"{place}/{name}"
                    if (
                        is_candidate
                        and os.path.islink(path)
                        and os.path.exists(f"{path}/pyvenv.cfg")
                    ):
                        yield path


def default_variables(task: Task, env: Mapping[str, str | None]) -> dict[str, str]:
    """`uv run` would install the copy into the work tree's environment, in place of the tree."""
    is_shared = task.snapshot and (
        any(_linked_environments(task))
        or os.path.isabs(env.get("UV_PROJECT_ENVIRONMENT") or "")
        or "--active" in task.command
    )
    return {"UV_NO_SYNC": "1"} if is_shared else {}


def import_variables(task: Task, env: Mapping[str, str | None]) -> dict[str, str | None]:
    if not task.snapshot:
        outer = env.get("TSQ_SNAPSHOT")  # A snapshot job submitted this one.
        return {"TSQ_SNAPSHOT": None} if outer and not task.cwd.startswith(outer) else {}
    others = [each for each in (env.get("PYTHONPATH") or "").split(":") if each != _SITE]
    return {
        "PYTHONPATH": ":".join([_SITE, *others] if any(others) else [_SITE]),
        "TSQ_SNAPSHOT": task.snapshot["path"],
        "TSQ_WORK_TREE": task.snapshot["root"],
    }


def restore_environments(task: Task, env: Mapping[str, str | None]) -> None:
    """Point back at the work tree whatever a `uv sync` or `pip install -e` pointed at the copy."""
    if not task.snapshot:
        return
    copy, root = task.snapshot["path"], task.snapshot["root"]
    named = (env.get(name) or "" for name in _ENVIRONMENTS)
    for prefix in {*_linked_environments(task), *filter(os.path.isabs, named)}:
        for pattern in _POINTERS:
            for path in glob.glob(f"{glob.escape(prefix)}/{pattern}"):
                if not os.path.realpath(path).startswith(f"{os.path.realpath(copy)}/"):
                    with contextlib.suppress(OSError):
                        _replace(path, to_bytes(copy), to_bytes(root))


def _replace(path: str, old: bytes, new: bytes) -> None:
    if os.path.islink(path) or os.path.getsize(path) > _LARGEST_POINTER:
        return
    with open(path, "rb") as file:
        content, mode = file.read(), os.fstat(file.fileno()).st_mode
    if old in content and b"\0" not in content:
        # By rename, since uv's files are hard links into its cache.
        with open(fresh := f"{path}.{os.getpid()}", "wb") as file:
            file.write(content.replace(old, new))
        os.chmod(fresh, mode)
        os.rename(fresh, path)
