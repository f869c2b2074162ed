"""The cards, who holds them and who waits, for people."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from tsq.api.records import Gpu, GpuReport, User
from tsq.cli import table
from tsq.core.text import count, name_jobs
from tsq.core.units import as_clock, format_duration, format_soon

_BAR_CELLS = 10


def _times(holder: Mapping[str, Any]) -> Iterator[float | None]:
    for moment in (holder["started_at"], holder["latest_end"]):
        yield datetime.fromisoformat(moment).timestamp() if moment else None


def _is_ours(holder: Mapping[str, Any], own_jobs: Sequence[int]) -> bool:
    return holder["uid"] == os.geteuid() and holder["job"] in own_jobs


def _details(holder: Mapping[str, Any]) -> str:
    now, (start, end) = time.time(), _times(holder)
    parts = (
        holder["name"],
        start and f"for {format_duration(int(now - start))}",
        end and f"until {format_soon(end, now)} at the latest",
        holder["preemptible"] and "preemptible",
    )
    return "".join(f", {each}" for each in parts if each)


def holder_text(holder: Mapping[str, Any], own_jobs: Sequence[int]) -> str:
    job = f"job {holder['job']}"
    return (
        job if _is_ours(holder, own_jobs) else f"leased by {holder['user']} ({job})"
    ) + _details(holder)


def brief(holder: Mapping[str, Any], own_jobs: Sequence[int]) -> str:
    """For `top`, which has a third of a line."""
    start, end = _times(holder)
    parts = (
        f"job {holder['job']}" if _is_ours(holder, own_jobs) else holder["user"],
        holder["name"] and table.clip(holder["name"], 10),
        start and format_duration(int(time.time() - start)),
        end and f"→{format_soon(end, time.time()).replace(' on', '')}",
    )
    return " ".join(map(str, filter(None, parts)))


def who_waits(users: Sequence[User]) -> str | None:
    """In the order of their turns. Nothing where this user is alone."""
    waiting = [f"{each.user} ({count(each.waiting, 'job')})" for each in users if each.waiting]
    is_shared = any(each.uid != os.geteuid() for each in users)
    return f"waiting: {', then '.join(waiting)}" if waiting and is_shared else None


def user_lines(report: GpuReport) -> Iterator[str]:
    rows = [["USER", "GPUS", "WAITING", "GPU HOURS", "TURN"]]
    for user in report.users:
        held = f"{user.gpus:.3g}" + f" +{user.preemptible:.3g} preemptible" * bool(user.preemptible)
        rows.append(
            [user.user, held, f"{user.waiting:,}", f"{user.gpu_hours:.1f}", "next" * user.next]
        )
    header, *lines = table.render_whole(rows, False)
    yield header
    for user, line in zip(report.users, lines, strict=True):
        yield line
        cards: dict[str, list[str]] = {}
        for gpu in report.gpus:
            for holder in (each for each in gpu.holders if each["uid"] == user.uid):
                cards.setdefault(f"job {holder['job']}{_details(holder)}", []).append(
                    str(gpu.index)
                )
        yield from (f"  GPU {','.join(indices)}: {job}" for job, indices in cards.items())


def memory_bar(gpu: Gpu) -> str:
    if not gpu.memory_total or gpu.memory_used is None:
        return ""
    filled = min(_BAR_CELLS, round(_BAR_CELLS * gpu.memory_used / gpu.memory_total))
    figures = f"{gpu.memory_used / 2**30:.1f}/{gpu.memory_total / 2**30:.0f}G"
    return f"{'█' * filled}{'░' * (_BAR_CELLS - filled)} {figures}"


def gpu_note(gpu: Gpu) -> str:
    since = gpu.since and f"since {as_clock(gpu.since)}"
    holders = [holder_text(each, gpu.jobs) for each in gpu.holders]
    if not holders and gpu.jobs:
        holders = [name_jobs(gpu.jobs)]
    # That reason only names the holders.
    is_said = gpu.state == "leased" and any(each["job"] not in gpu.jobs for each in gpu.holders)
    return "; ".join(filter(None, (*holders, None if is_said else gpu.reason, since)))


def gpu_cells(gpu: Gpu) -> tuple[str, ...]:
    return (
        "-" if gpu.index is None else str(gpu.index),
        gpu.state,
        (gpu.name or "").removeprefix("NVIDIA "),
        memory_bar(gpu),
        "" if gpu.utilization is None else f"{gpu.utilization}%",
        gpu_note(gpu) + (f" ({gpu.uuid})" if gpu.index is None else ""),
    )


def gpu_lines(gpus: list[Gpu]) -> Iterator[str]:
    header = ("GPU", "STATE", "NAME", "MEMORY", "UTIL", "NOTE")
    return table.render(header, [gpu_cells(gpu) for gpu in gpus], ("NAME",))
