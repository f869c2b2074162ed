"""The methods of `tsq.Queue` that say how jobs went."""

from __future__ import annotations

from tsq.api import link

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from tsq.api.link import Place
    from tsq.api.options import Duration, Path, Selection, Selector, Texts


class Results:
    home: Place

    def results(
        self,
        jobs: Selection | None = None,
        *,
        metric: Texts = (),
        mean_over: Texts = (),
        max: str | None = None,
        min: str | None = None,
        at_best: bool = False,
        where: Texts = (),
        limit: int | None = None,
    ) -> list[dict[str, Any]]:
        """Return the rows of `tsq results --json`, except that NaN stays NaN."""
        how = {"metric": metric, "mean_over": mean_over, "where": where, "limit": limit}
        goal = {"max": max, "min": min, "at_best": at_best}
        return list(link.call(self.home, "results", jobs=jobs, **how, **goal))

    def metrics(
        self, jobs: Selection | None = None, *, metric: Texts = (), where: Texts = ()
    ) -> list[dict[str, Any]]:
        """Return a row for each point of each curve."""
        return list(link.stream(self.home, "metrics", jobs=jobs, metric=metric, where=where))

    def plot(self, jobs: Selection | None = None, *, output: Path | None = None, **how: Any) -> str:
        """Return a drawing as text, or write it to `output`. `how` has `tsq plot`'s options."""
        kind = None if output is None else str(output).rpartition(".")[2]
        drawing = link.call(self.home, "plot", jobs=jobs, kind=kind, **how)
        if output is None:
            return str(drawing)
        with open(output, "wb") as file:
            file.write(drawing)
        return str(output)

    def files(
        self, job: Selector | None = None, pattern: str = "*", *, to: Path | None = None
    ) -> list[dict[str, Any]]:
        """Return the rows of `tsq files --json`. With `to`, copy the files into that directory."""
        listed = list(link.call(self.home, "files", job=job, pattern=pattern))
        if to is None:
            return listed
        from tsq.api.fetching import fetch

        return fetch(self.home, listed, str(to))

    def space(self, jobs: Sequence[int] = (), *, logs: bool = False) -> dict[str, int]:
        """Return the bytes of the queue, and those freed by removing these jobs or their `logs`."""
        return dict(link.call(self.home, "space", ids=jobs, logs=logs))

    def report(
        self, jobs: Selection | None = None, *, since: Duration | None = None
    ) -> dict[str, Any]:
        """Return what `tsq report --json` prints. Without `jobs`, `since` is a day."""
        return dict(link.call(self.home, "report", jobs=jobs, since=since))
