"""A runner's dealings with the snapshot that its job runs in, if it has one."""

import os
import shutil
from collections.abc import Mapping

from tsq.attempt.directory import Attempt, Spec
from tsq.core.job.record import Outcome
from tsq.core.shell.scripts import files_appended_to
from tsq.core.text import inert
from tsq.home.paths import Home
from tsq.runner.scripts import shell_text
from tsq.runner.shared_environment import Guard
from tsq.runner.spawn import LaunchError
from tsq.snapshot import redirect, stand_ins, use
from tsq.snapshot.copy import Copy, is_within


def _copy_of(home: Home, spec: Spec) -> Copy | None:
    """Return the job's own snapshot, or that of the job which added it from within one."""
    if spec.task.snapshot:
        return Copy.at(f"{home.snapshots}/{spec.task.snapshot['name']}")
    if "/snapshots/" not in spec.task.cwd:
        return None
    snapshots = os.path.realpath(home.snapshots)
    if not is_within(spec.task.cwd, snapshots):
        return None
    name = spec.task.cwd.removeprefix(f"{snapshots}/").partition("/")[0]
    return Copy.at(f"{home.snapshots}/{name}")


class SnapshotUse:
    """One attempt's use of a copy. Without a copy, each method changes nothing."""

    def __init__(self, home: Home, spec: Spec) -> None:
        self._home, self._spec = home, spec
        self._tools = f"{Attempt(home, spec.job, spec.attempt).path}/{stand_ins.DIRECTORY}"
        self._copy = _copy_of(home, spec)
        self._notes: list[str] = []
        self._guard: Guard | None = None

    def _parents_copies(self) -> list[Copy] | None:
        names = self._spec.launch.parents_snapshots
        if names is None:
            return None
        return list(filter(None, (Copy.at(f"{self._home.snapshots}/{name}") for name in names)))

    def begin(self, spec: Spec, env: Mapping[str, str]) -> tuple[Spec, dict[str, str]]:
        """Bring the copy up to date. Return the command and the variables for running in it."""
        copy, task = self._copy, spec.task
        if not (copy and os.path.isdir(copy.tree)):
            return spec, dict(env)
        names = files_appended_to(shell_text(task.argv, task.cwd))
        appended_to = [os.path.normpath(os.path.join(copy.outside(task.cwd), n)) for n in names]
        try:
            self._notes += use.enter(copy, spec.job, self._parents_copies(), appended_to)
            env = redirect.in_variables(copy, env)
            env["PATH"] = stand_ins.write(copy, self._tools, env.get("PATH", os.defpath))
        except OSError as error:
            raise LaunchError(f"cannot prepare its snapshot: {error}") from None
        if task.snapshot:
            self._guard = Guard(task, env)
        argv = redirect.in_command(copy, task.argv, env.get("HOME", "~"))
        return spec._replace(task=task._replace(argv=argv)), env

    def variables_beside(self, env: Mapping[str, str]) -> dict[str, str]:
        """Return the variables for another command in the copy, which the job has prepared."""
        if not (self._copy and os.path.isdir(self._tools)):
            return dict(env)
        env = redirect.in_variables(self._copy, env)
        return env | {"PATH": f"{self._tools}:{env.get('PATH', os.defpath)}"}

    def outside(self, path: str) -> str:
        """Return the path in the work tree that a path in the copy stands for."""
        if not (self._copy and is_within(path, self._copy.real_top_of_copy)):
            return path
        return self._copy.top + path.removeprefix(self._copy.real_top_of_copy)

    def keep_up(self) -> None:
        if self._guard:
            self._guard.restore_if_changed()

    def deliver_so_far(self) -> None:
        """For a server, whose clients start while it runs. Any trouble shows at its end."""
        if self._copy:
            try:
                self._notes += use.deliver(self._copy, leaving=None)
            except OSError:
                pass

    def end(self, outcome: Outcome) -> Outcome:
        """Take the job's files to the work tree. A job whose files did not get there has failed."""
        if not self._copy:
            return outcome
        if self._guard:
            self._guard.restore()
        shutil.rmtree(self._tools, ignore_errors=True)
        try:
            self._notes += use.deliver(self._copy, leaving=self._spec.job)
        except OSError as error:
            why = f"{error.strerror or error} for {error.filename or 'a file'}"
            self._notes = [f"its files are still in {self._copy.tree}: {why}"]
            if outcome.state == "succeeded":
                outcome = outcome._replace(state="failed", blame="job")
        if len(self._notes) > 1:
            self._notes[0] += f" (and {len(self._notes) - 1:,} more like it)"
        reasons = filter(None, [outcome.reason, *map(inert, self._notes[:1])])
        return outcome._replace(reason="; ".join(reasons) or None)
