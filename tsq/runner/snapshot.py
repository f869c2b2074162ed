"""Keeps a snapshot job to its copy, though it shares the work tree's Python environment."""

import contextlib
import glob
import os
from collections.abc import Iterator, Mapping

from tsq import worktree
from tsq.core.errors import TsqError
from tsq.core.job.record import Task
from tsq.core.text import to_bytes
from tsq.core.units import KIB

# The directory of the `sitecustomize` that sends a job's imports to its copy.
_SITE = os.path.join(os.path.dirname(__file__), "site")
# The variables that may name a job's Python environment.
_ENVIRONMENTS = ("UV_PROJECT_ENVIRONMENT", "VIRTUAL_ENV", "CONDA_PREFIX")
# The files of an environment into which an installer writes a project's path, or the path by which
# it reached the environment.
_POINTERS = (
    "bin/*",
    "lib/python*/site-packages/*.pth",
    "lib/python*/site-packages/*editable*.py",
    "lib/python*/site-packages/*.dist-info/direct_url.json",
)
_LARGEST_POINTER = 64 * KIB


def prepare(task: Task) -> None:
    """Link a snapshot job's copy to the ignored files that are new in its work tree."""
    if (copy := task.snapshot) and os.path.isdir(copy["path"]):
        # Without git here, as on some nodes, the links made with the copy must do.
        with contextlib.suppress(TsqError, OSError):
            worktree.link_news(copy["root"], copy["path"])


def _is_linked_environment(directory: str, name: str) -> bool:
    # A name such as "0001.png" is ruled out first, which spares a look at each of many data files.
    has_extension = "." in name[1:]
    if has_extension and "env" not in name.lower():
        return False
    path = f"{directory}/{name}"
    return os.path.islink(path) and os.path.exists(f"{path}/pyvenv.cfg")


def _linked_environments(task: Task) -> Iterator[str]:
    """Yield the copy's links to virtual environments, at its top or beside a pyproject.toml."""
    assert task.snapshot
    copy = task.snapshot["path"]
    for subdirectory in worktree.directories(copy):
        directory = copy + subdirectory
        if directory == copy or os.path.exists(f"{directory}/pyproject.toml"):
            with contextlib.suppress(OSError):
                for name in os.listdir(directory):
                    if _is_linked_environment(directory, name):
                        yield f"{directory}/{name}"


def default_variables(task: Task, env: Mapping[str, str | None]) -> dict[str, str]:
    """Return the variable that stops `uv run` from syncing an environment that the job shares.

    uv would install the copy into the work tree's environment, in place of the work tree.
    """
    if not task.snapshot:
        return {}
    is_shared = (
        any(_linked_environments(task))
        or os.path.isabs(env.get("UV_PROJECT_ENVIRONMENT") or "")
        or "--active" in task.command
    )
    return {"UV_NO_SYNC": "1"} if is_shared else {}


def import_variables(task: Task, env: Mapping[str, str | None]) -> dict[str, str | None]:
    """Return the variables that make the job's Python import from its copy. None removes one."""
    if not task.snapshot:
        # A job that a snapshot job submitted uses the same copy only if it runs inside it.
        submitters_copy = env.get("TSQ_SNAPSHOT")
        if submitters_copy and not task.cwd.startswith(submitters_copy):
            return {"TSQ_SNAPSHOT": None}
        return {}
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
    """Replace a path in a small text file. Links and all other files are left alone."""
    if os.path.islink(path) or os.path.getsize(path) > _LARGEST_POINTER:
        return
    with open(path, "rb") as file:
        content = file.read()
        mode = os.fstat(file.fileno()).st_mode
    if old in content and b"\0" not in content:
        # By rename, since uv's files are hard links into its cache.
        fresh = f"{path}.{os.getpid()}"
        with open(fresh, "wb") as file:
            file.write(content.replace(old, new))
        os.chmod(fresh, mode)
        os.rename(fresh, path)
