"""An `add` whose jobs are listed one by one, each with its own parameters."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tsq import protocol
from tsq.api.arguments import Command, plain, words
from tsq.client.add.submission import Submission
from tsq.client.requests import ask
from tsq.core import values
from tsq.core.errors import UsageError
from tsq.core.sweep import members as sweep
from tsq.core.sweep.placeholders import AT_START, keys_in
from tsq.home.paths import Home


def members_with(points: Iterable[object], what: str) -> list[protocol.Member]:
    members: list[protocol.Member] = []
    for point in points:
        if not isinstance(point, Mapping):
            raise UsageError(f"{what}: {point!r:.60} is not a dict, such as {{'lr': 0.1}}")
        members.append({"params": {str(key): str(value) for key, value in point.items()}})
    return members


class Listed(Submission):
    def __init__(
        self,
        command: Command,
        given: Mapping[str, Any],
        members: Sequence[protocol.Member],
        *,
        is_sweep: bool,
    ) -> None:
        self.members = sweep.combined(sweep.ALONE, list(map(sweep.check_member, members)))
        super().__init__(words(command), {**given, "param": {} if is_sweep else None})

    def check_keys(self) -> None:
        """As with `--param`, a key that fills nothing is a slip. So is one that some jobs lack."""
        options = self.options
        shared = [options["cwd"], options.get("name"), *options.get("env", {}).values()]
        used = keys_in([*shared, *(word for command in self.commands for word in command)])
        for key in dict.fromkeys(key for each in self.members for key in each.params):
            if key not in used:
                raise UsageError(f"param: {key} is never used; put {{{key}}} in the command")
            if lacking := next((each for each in self.members if key not in each.params), None):
                raise UsageError(f"param: {lacking.params} has no {key}")

    def _ask(self, home: Home, asked: protocol.AddJobs) -> protocol.Added:
        members: list[protocol.Member] = [
            {"params": dict(each.params), "words": list(each.words), "name": each.name}
            for each in self.members
        ]
        return ask(home, "add_listed_jobs", {**asked, "members": members})


def of_sweep(command: Command, given: Mapping[str, Any], param: object) -> Submission:
    if isinstance(param, Iterable) and not isinstance(param, str | Mapping):
        param = list(itertools.islice(param, sweep.MAX_JOBS + 1))
        if not param and (keys := keys_in(map(str, values.items(command))) - {*AT_START}):
            raise UsageError(f"param: the list is empty, so nothing fills {{{min(keys)}}}")
        if any(isinstance(each, Mapping) for each in param):
            listed = Listed(command, given, members_with(param, "param"), is_sweep=True)
            listed.check_keys()
            return listed
    return Submission(words(command), {**given, **plain({"param": param})})
