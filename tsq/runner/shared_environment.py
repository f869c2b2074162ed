"""Keeps a snapshot job from changing the Python environment that it shares with the work tree."""

import contextlib
import glob
import os
from collections.abc import Iterator, Mapping

from tsq.core.job.record import Task
from tsq.core.text import to_bytes
from tsq.core.units import KIB

# The variables that may name a job's Python environment.
_ENVIRONMENTS = ("UV_PROJECT_ENVIRONMENT", "VIRTUAL_ENV", "CONDA_PREFIX")
_PACKAGES = "lib/python*/site-packages"
# The files of an environment into which an installer writes a project's path, or the path by which
# it reached the environment.
_POINTERS = (
    "bin/*",
    f"{_PACKAGES}/*.pth",
    f"{_PACKAGES}/*editable*.py",
    f"{_PACKAGES}/*.dist-info/direct_url.json",
)
_LARGEST_POINTER = 64 * KIB


def _is_linked_environment(path: str) -> bool:
    return os.path.islink(path) and os.path.exists(f"{path}/pyvenv.cfg")


def _linked_environments(task: Task) -> Iterator[str]:
    """Yield the copy's links to virtual environments, at its top or beside a pyproject.toml."""
    assert task.snapshot
    copy = task.snapshot["path"]
    for directory, subdirectories, names in os.walk(copy):  # It follows no link.
        if directory == copy or "pyproject.toml" in names:
            paths = (f"{directory}/{name}" for name in subdirectories)
            yield from filter(_is_linked_environment, paths)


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


class Guard:
    """Points back at the work tree whatever a `uv sync` or `pip install -e` pointed at the copy.

    Until then, the user's other programs would import from the copy. The job itself still does.
    """

    def __init__(self, task: Task, env: Mapping[str, str]) -> None:
        assert task.snapshot
        self._copy, self._root = task.snapshot["path"], task.snapshot["root"]
        named = (env.get(name, "") for name in _ENVIRONMENTS)
        self._prefixes = {*_linked_environments(task), *filter(os.path.isabs, named)}
        self._changed_at = self._times_of_change()

    def _matching(self, pattern: str) -> list[str]:
        return [
            path
            for prefix in self._prefixes
            for path in glob.glob(f"{glob.escape(prefix)}/{pattern}")
        ]

    def _times_of_change(self) -> list[int]:
        with contextlib.suppress(OSError):
            return [os.stat(path).st_mtime_ns for path in self._matching(_PACKAGES)]
        return []

    def restore_if_changed(self) -> None:
        earlier, self._changed_at = self._changed_at, self._times_of_change()
        if earlier != self._changed_at:
            self.restore()

    def restore(self) -> None:
        for pattern in _POINTERS:
            for path in self._matching(pattern):
                if not os.path.realpath(path).startswith(f"{os.path.realpath(self._copy)}/"):
                    with contextlib.suppress(OSError):
                        _replace(path, to_bytes(self._copy), to_bytes(self._root))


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
