"""`tsq clone`: an `add` that starts from what an earlier job was given."""

from collections.abc import Mapping
from typing import Any

from tsq.api.arguments import Command, words
from tsq.client.add.submission import Submission, check_start, prepare
from tsq.client.status import current, pick_one
from tsq.core.errors import TsqError, UsageError
from tsq.core.job.record import is_shell_line
from tsq.core.sweep.placeholders import keys_in
from tsq.core.task.building import as_typed
from tsq.core.text import assignments
from tsq.home import contexts, paths
from tsq.index.access import read_index
from tsq.index.schema import AFTER, AFTER_ANY
from tsq.protocol import AddJobs


class Clone(Submission):
    """It also waits for whatever the original still waits for."""

    def __init__(
        self, home: paths.Home, selector: int | str, command: Command, given: Mapping[str, Any]
    ) -> None:
        argv, changes = prepare(words(command), given, "clone")
        with read_index(home) as index:
            job = current(home, index, pick_one(index, selector))
            kinds = {"after": AFTER, "after_any": AFTER_ANY}
            parents = {key: index.open_parents(job.id, kind) for key, kind in kinds.items()}
        task, typed = job.shown_task, as_typed(job.shown_task)
        if (context := contexts.load(home, task.context)) is None:
            raise TsqError(f"the environment of job {job.id} is unreadable, so it cannot be cloned")
        self.like, self._context = (job.id, task), context
        kept: dict[str, Any] = {"cwd": typed["cwd"], "priority": job.priority}
        kept |= {key: list(map(str, ids)) for key, ids in parents.items() if ids}
        if name := typed.get("name", job.name):
            kept["name"] = name
        if not argv:
            kept["shell"] = is_shell_line(typed["argv"])
            argv = list(typed["argv"][-1:] if kept["shell"] else typed["argv"])
            if changes.get("shell", kept["shell"]) != kept["shell"]:
                raise UsageError("--shell is about a new command; give one after --")
        self.commands = [argv]
        self.options = kept | changes | {"env": typed["env"] | changes.get("env", {})}
        self._check_keys()
        self._check_sweep(given)

    def _check_keys(self) -> None:
        assert self.like
        (number, task), options = self.like, self.options
        used = keys_in(
            [*self.commands[0], *options["env"].values(), options["cwd"], options.get("name")]
        )
        for key in options.get("param", {}).keys() - used:
            if key in task.params and not task.template:
                why = (
                    "has it only as a label, or was added by an earlier tsq, which kept no template"
                )
            else:
                why = (
                    f"has no {{{key}}} to fill in, only {assignments(task.params) or 'fixed text'}"
                )
            raise UsageError(f"--param {key}: job {number} {why}; give a command after --")

    def _request(self, verbatim: bool) -> AddJobs:
        assert self.like
        env, umask, limits = self._context
        inherited = {key: [value] for key, value in self.like[1].params.items()}
        options = {**self.options, "param": inherited | self.options.get("param", {})}
        missing = check_start(self.commands, options, env)
        return {
            "commands": self.commands,
            "options": self.options,
            "context": {
                "env": dict(env),
                "umask": umask,
                "rlimits": {name: list(each) for name, each in limits.items()},
            },
            "settings": ["", paths.settings_path()],  # Today's defaults have no say.
            # What a snapshot holds may be gone from the work tree.
            "missing": missing[0] if missing and not self.like[1].snapshot else None,
            "may_be_built": bool(missing and missing[1]),
            "like": self.like[0],
        }
