"""The methods of `tsq.Queue` that change jobs.

Each returns the ids of the jobs that it has changed or, with `dry_run`, would change.
"""

from __future__ import annotations

import os

from tsq.api import answers, link, submitter
from tsq.linux import lineage

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Unpack

    from tsq.api.link import Place
    from tsq.api.options import Command, Duration, Options, Selection, Texts
    from tsq.api.tuples import Removed


class Changes:
    home: Place

    def edit(
        self,
        jobs: Selection,
        command: Command = (),
        *,
        dry_run: bool = False,
        **options: Unpack[Options],
    ) -> list[int]:
        changed: list[int] = submitter.call_with(
            self.home,
            "edit",
            submitter.options_from_here(options, default_cwd=None),
            jobs=jobs,
            command=submitter.words_of(command),
            search_path=submitter.describe(self.home)["env"].get("PATH", os.defpath),
            dry_run=dry_run,
        )
        return changed

    def kill(
        self,
        jobs: Selection | None = None,
        *,
        grace: Duration | None = None,
        all: bool = False,
        dry_run: bool = False,
    ) -> list[int]:
        """Cancel jobs. This returns once the wish is stored, and `wait` once they have gone."""
        return list(link.call(self.home, "kill", jobs=jobs, grace=grace, all=all, dry_run=dry_run))

    def requeue(
        self,
        jobs: Selection,
        *,
        hold: bool = False,
        grace: Duration | None = None,
        dry_run: bool = False,
    ) -> list[int]:
        """Stop running jobs and put them back. This returns once the wish is stored."""
        how = {"hold": hold, "grace": grace, "dry_run": dry_run}
        return list(link.call(self.home, "requeue", jobs=jobs, **how))

    def signal(
        self, signal: int | str, jobs: Selection, *, dry_run: bool = False
    ) -> dict[int, bool]:
        """Send a signal, and say for each job that got it whether a process of it handles it."""
        signalled = link.call(self.home, "signal", signal=signal, jobs=jobs, dry_run=dry_run)
        return {job["id"]: job["handled"] for job in signalled}

    def retry(
        self,
        jobs: Selection | None = None,
        *,
        failed: bool = False,
        force: bool = False,
        with_dependents: bool = False,
        dry_run: bool = False,
    ) -> list[int]:
        """Queue finished jobs again."""
        how = {"failed": failed, "force": force, "with_dependents": with_dependents}
        caller = lineage.of_this_process()
        return list(
            link.call(self.home, "retry", jobs=jobs, lineage=caller, dry_run=dry_run, **how)
        )

    def hold(self, jobs: Selection, *, dry_run: bool = False) -> list[int]:
        return list(link.call(self.home, "hold", jobs=jobs, dry_run=dry_run))

    def release(self, jobs: Selection, *, dry_run: bool = False) -> list[int]:
        return list(link.call(self.home, "release", jobs=jobs, dry_run=dry_run))

    def urgent(self, jobs: Selection, *, dry_run: bool = False) -> list[int]:
        return list(link.call(self.home, "urgent", jobs=jobs, dry_run=dry_run))

    def rm(self, jobs: Selection, *, where: Texts = (), dry_run: bool = False) -> Removed:
        return answers.removed(link.call(self.home, "rm", jobs=jobs, where=where, dry_run=dry_run))

    def clean(
        self,
        *,
        older_than: Duration | None = None,
        state: str | Sequence[str] | None = None,
        all: bool = False,
        where: Texts = (),
        logs: bool = False,
        dry_run: bool = False,
    ) -> Removed:
        """Forget finished jobs. With `logs`, only delete their logs."""
        which = {"older_than": older_than, "state": state, "all": all, "where": where, "logs": logs}
        return answers.removed(link.call(self.home, "clean", dry_run=dry_run, **which))
