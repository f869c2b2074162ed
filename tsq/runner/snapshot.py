"""A runner's dealings with the snapshot that its job runs in, if it has one."""

import os
from collections.abc import Mapping

from tsq.attempt.directory import Spec
from tsq.core.job.record import Outcome
from tsq.core.text import inert
from tsq.home.paths import Home
from tsq.runner.shared_environment import Guard
from tsq.runner.spawn import LaunchError
from tsq.snapshot import redirect, use
from tsq.snapshot.copy import Copy, is_within


def _copy_of(home: Home, spec: Spec) -> Copy | None:
    """Return the job's own snapshot, or that of the job which added it from within one."""
    if spec.task.snapshot:
        return Copy.named(home, spec.task.snapshot["name"])
    if "/snapshots/" not in spec.task.cwd:
        return None
    snapshots = os.path.realpath(home.snapshots)
    if not is_within(spec.task.cwd, snapshots):
        return None
    return Copy.named(home, spec.task.cwd.removeprefix(f"{snapshots}/").partition("/")[0])


class Stay:
    """One attempt's stay in a copy. Without a copy, each method changes nothing."""

    def __init__(self, home: Home, spec: Spec) -> None:
        self._spec = spec
        self._copy = _copy_of(home, spec)
        self._notes: list[str] = []
        self._guard: Guard | None = None

    def begin(self) -> None:
        if self._copy and os.path.isdir(self._copy.tree):
            try:
                self._notes += use.enter(self._copy, self._spec.job, self._spec.launch.has_parents)
            except OSError as error:
                raise LaunchError(f"cannot prepare its snapshot: {error}") from None

    def redirected(self, spec: Spec, env: Mapping[str, str]) -> tuple[Spec, dict[str, str]]:
        """Return the command and the variables with their absolute paths led to the copy."""
        if not self._copy:
            return spec, dict(env)
        if spec.task.snapshot:
            self._guard = Guard(spec.task, env)
        argv = redirect.in_command(self._copy, spec.task.argv, env.get("HOME", "~"))
        env = redirect.in_variables(self._copy, env)
        return spec._replace(task=spec.task._replace(argv=argv)), env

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
