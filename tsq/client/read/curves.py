"""Gives jobs' curves, for `tsq metrics` and for all that is drawn or taken from them."""

import contextlib
import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from tsq.attempt.curves import curves_of
from tsq.attempt.directory import Attempt, Summary
from tsq.attempt.log import LogReader
from tsq.attempt.written import files_of
from tsq.client.read.runs import records_of, runs_of
from tsq.client.selection import Jobs
from tsq.core import values
from tsq.core.curves.collection import Collection
from tsq.core.curves.curve import LOG, Curve, Key, Source
from tsq.core.job.record import Record
from tsq.core.output.returned import numbers_in
from tsq.core.results.table import resolve
from tsq.core.units import DAY, MIB, format_time
from tsq.home.paths import Home

_LAST_MOMENT = 2**37  # A date cannot be written much beyond that.


class Wanted(NamedTuple):
    """What `--metric` has asked for."""

    names: list[str]
    patterns: dict[str, re.Pattern[str]]  # For those names that were given one.

    @classmethod
    def parse(cls, metric: str | Sequence[str]) -> "Wanted":
        wanted = cls([], {})
        for word in values.checked("--metric", values.texts, metric):
            name, equals, source = word.partition("=")
            if equals and name:
                pattern = values.checked("--metric", values.pattern, source)
                wanted.patterns[name] = re.compile(pattern, re.MULTILINE)
                wanted.names.append(name)
            else:
                wanted.names.extend(values.checked("--metric", values.comma_list, word))
        return wanted


def _whole_lines(chunks: Iterable[bytes]) -> Iterator[str]:
    from tsq.core.output.lines import end_of_whole_lines, without_escapes

    def text_of(data: bytes) -> str:
        return without_escapes(data.decode("utf-8", "replace")).replace("\r", "\n")

    rest = b""
    for chunk in chunks:
        end = end_of_whole_lines(chunk) or len(chunk)
        yield text_of(rest + chunk[:end])
        rest = chunk[end:]
    yield text_of(rest)


def _output_of(home: Home, job: Record) -> Iterator[str]:
    """Yield its log, and then what it has redirected to files that are still as it left them."""
    with LogReader(Attempt.of(home, job).log) as log:
        yield from _whole_lines(log.read_new())
    for written, standing in files_of(home, job.id, job.attempt):
        if written.output_from is not None and standing == "unchanged":
            with contextlib.suppress(OSError), open(written.path, "rb") as file:
                file.seek(written.output_from)
                yield from _whole_lines(iter(functools.partial(file.read, MIB), b""))


def by_patterns(home: Home, job: Record, patterns: dict[str, re.Pattern[str]]) -> dict[str, Curve]:
    """Return the numbers in a job's output that each pattern matches, by its first group if any."""
    collection = Collection()
    for text in _output_of(home, job) if patterns and job.attempt else ():
        for name, pattern in patterns.items():
            for match in pattern.finditer(text):
                try:
                    value = float(match[1 if pattern.groups else 0] or "")
                except ValueError:
                    continue
                collection.add(Key(LOG, name), None, 0, value, "count")
    return {key.name: curve for key, curve in collection.curves.items()}


def with_patterns(home: Home, job: Record, wanted: Wanted) -> dict[str, Curve]:
    found = {
        name: each for name, each in curves_of(home, job).items() if name not in wanted.patterns
    }
    return found | by_patterns(home, job, wanted.patterns)


def _with_its_result(home: Home, job: Record, curves: dict[str, Curve]) -> dict[str, Curve]:
    """Add a single point for each number in `$TSQ_RESULT` that has no curve."""
    summary = (Attempt.of(home, job).summary() if job.launch else None) or Summary()
    ended_at = job.outcome.ended_at if job.outcome else 0
    for name, value in numbers_in(summary.result or {}).items():
        if name not in curves:
            curves[name] = Curve(Source("result"), "count")
            curves[name].add(0, ended_at, value)
    return curves


def _rows(job: int, name: str, curve: Curve) -> Iterator[dict[str, Any]]:
    source = str(curve.source)
    for step, time, value in zip(curve.shown_steps(), curve.times, curve.values, strict=True):
        yield {
            "id": job,
            "name": name,
            "step": int(step) if step % 1 == 0 else step,
            # The points of an earlier release's log have only an order.
            "time": format_time(time) if DAY < time < _LAST_MOMENT else None,
            "value": value,
            "source": source,
        }


def metrics(
    home: Home,
    *,
    jobs: Jobs | None,
    metric: str | Sequence[str] = (),
    where: str | Sequence[str] = (),
) -> Iterator[dict[str, Any]]:
    """Yield the rows of `tsq metrics --json`, a job at a time, so that any number fit in memory."""
    wanted, records = Wanted.parse(metric), records_of(home, jobs, where)
    names = None
    if wanted.names:
        known = [
            *wanted.patterns,
            *(n for run in runs_of(home, records) for n in run.result.metrics),
        ]
        names = [resolve(name, list(dict.fromkeys(known)), "metric") for name in wanted.names]
    for job in records:
        curves = _with_its_result(home, job, with_patterns(home, job, wanted))
        for name in curves if names is None else dict.fromkeys(names):
            if name in curves:
                yield from _rows(job.id, name, curves[name])
