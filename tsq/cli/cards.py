"""Describes the cards, who leases them and who waits, for people to read."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from tsq.api.records import Gpu, GpuReport, User
from tsq.cli import table
from tsq.core.text import count, inert, name_jobs
from tsq.core.units import GIB, as_clock, format_duration, format_size, format_soon

GPU_HEADER = ("GPU", "STATE", "NAME", "MEMORY", "UTIL", "NOTE")
USER_HEADER = ["USER", "GPUS", "WAITING", "GPU HOURS", "IDLE", "TURN"]
_BAR_CELLS = 10
_BRIEF_NAME_WIDTH = 10
_IDLE_SHOWN_AFTER = 60  # Seconds. Any job is idle while it loads.


class GpuCells(NamedTuple):
    """A card's row in a table."""

    number: str
    state: str
    name: str
    memory: str
    utilization: str
    note: str


def timestamp(moment: str) -> float:
    return datetime.fromisoformat(moment).timestamp()


def _time_since(moment: str) -> str:
    return format_duration(int(time.time() - timestamp(moment)))


def _soon(moment: str) -> str:
    return format_soon(timestamp(moment), time.time())


def _is_ours(holder: Mapping[str, Any], own_jobs: Sequence[int]) -> bool:
    """Return whether the holder of a lease is a job of this queue."""
    return holder["uid"] == os.geteuid() and holder["job"] in own_jobs


def _details(holder: Mapping[str, Any]) -> str:
    """Return what follows a holder's job id, such as ", train, for 5m, preemptible"."""
    text = ""
    if holder["name"]:
        text += f", {holder['name']}"
    if holder["started_at"]:
        text += f", for {_time_since(holder['started_at'])}"
    if holder["latest_end"]:
        text += f", until {_soon(holder['latest_end'])} at the latest"
    if holder["preemptible"]:
        text += ", preemptible"
    if holder["idle_since"] and time.time() - timestamp(holder["idle_since"]) >= _IDLE_SHOWN_AFTER:
        text += f", idle for {_time_since(holder['idle_since'])}"
    if holder["away"]:
        text += ", its daemon is away"
    return text


def holder_text(holder: Mapping[str, Any], own_jobs: Sequence[int]) -> str:
    """Describe the holder of a lease, naming the user unless it is a job of this queue."""
    if _is_ours(holder, own_jobs):
        return f"job {holder['job']}{_details(holder)}"
    return f"leased by {holder['user']} (job {holder['job']}){_details(holder)}"


def brief(holder: Mapping[str, Any], own_jobs: Sequence[int]) -> str:
    """Describe the holder of a lease for `top`, which has a third of a line for it."""
    words = [f"job {holder['job']}" if _is_ours(holder, own_jobs) else holder["user"]]
    if holder["name"]:
        words.append(table.clip(holder["name"], _BRIEF_NAME_WIDTH))
    if holder["started_at"]:
        words.append(_time_since(holder["started_at"]))
    if holder["latest_end"]:
        words.append("→" + _soon(holder["latest_end"]).replace(" on", ""))
    return " ".join(word for word in words if word)


def who_waits(users: Sequence[User]) -> str | None:
    """Name the users who wait, in the order of their turns, unless this user is alone."""
    waiting = [f"{each.user} ({count(each.waiting, 'job')})" for each in users if each.waiting]
    is_shared = any(each.uid != os.geteuid() for each in users)
    return f"waiting: {', then '.join(waiting)}" if waiting and is_shared else None


def user_cells(user: User) -> list[str]:
    gpus = f"{user.gpus:.3g}"
    if user.preemptible:
        gpus += f" +{user.preemptible:.3g} preemptible"
    if user.outside:
        gpus += f" +{len(user.outside)} outside tsq"
    hours = "?" if user.gpu_hours is None else f"{user.gpu_hours:,.1f}"
    idle = "GPU " + ",".join(map(str, user.idle)) if user.idle else ""
    turn = "next" if user.next else "daemon away" if user.away else ""
    return [user.user, gpus, f"{user.waiting:,}", hours, idle, turn]


def _job_lines(user: User, gpus: Sequence[Gpu]) -> Iterator[str]:
    """Yield a line for each of a user's jobs that leases cards."""
    cards_by_job: dict[str, list[str]] = {}
    for gpu in gpus:
        for holder in gpu.holders:
            if holder["uid"] == user.uid:
                job = f"job {holder['job']}{_details(holder)}"
                cards_by_job.setdefault(job, []).append(str(gpu.number))
    for job, cards in cards_by_job.items():
        yield f"  GPU {','.join(cards)}: {job}"
    yield from _outsider_lines(user.uid, gpus)


def _outsider_lines(uid: int | None, gpus: Sequence[Gpu]) -> Iterator[str]:
    for gpu in gpus:
        for each in gpu.outside:
            if each["uid"] == uid:
                memory = format_size(each["memory"]) if each["memory"] else None
                words = filter(None, [f"pid {each['pid']}", each["program"], memory, "outside tsq"])
                yield inert(f"  GPU {gpu.number}: {', '.join(words)}")


def user_lines(report: GpuReport) -> Iterator[str]:
    """Yield the table of `tsq users`, with each user's jobs under their row."""
    rows = [USER_HEADER, *map(user_cells, report.users)]
    header, *lines = table.render_whole(rows, begins_with_id_and_state=False)
    yield header
    for user, line in zip(report.users, lines, strict=True):
        yield line
        yield from _job_lines(user, report.gpus)
    if unknown := list(_outsider_lines(None, report.gpus)):
        yield "(in another container)"
        yield from unknown


def memory_bar(gpu: Gpu) -> str:
    if not gpu.memory_total or gpu.memory_used is None:
        return ""
    filled = min(_BAR_CELLS, round(_BAR_CELLS * gpu.memory_used / gpu.memory_total))
    figures = f"{gpu.memory_used / GIB:.1f}/{gpu.memory_total / GIB:.0f}G"
    return f"{table.bar(filled, _BAR_CELLS)} {figures}"


def gpu_note(gpu: Gpu) -> str:
    """Say who has a card, why it is in its state, and since when."""
    parts = [holder_text(each, gpu.jobs) for each in gpu.holders]
    if not parts and gpu.jobs:
        parts.append(name_jobs(gpu.jobs))
    has_other_holders = any(each["job"] not in gpu.jobs for each in gpu.holders)
    reason_only_names_holders = gpu.state == "leased" and has_other_holders
    if gpu.reason and not reason_only_names_holders:
        parts.append(gpu.reason)
    if gpu.since:
        parts.append(f"since {as_clock(gpu.since)}")
    return "; ".join(parts)


def _short_name(gpu: Gpu) -> str:
    """Return a card's model, or the profile of a MIG instance, which stands under its card."""
    name = gpu.name or ""
    if gpu.instance is None:
        return name.removeprefix("NVIDIA ")
    return "└ " + name.rpartition("MIG ")[2]


def gpu_cells(gpu: Gpu) -> GpuCells:
    note = gpu_note(gpu)
    if gpu.index is None:
        note += f" ({gpu.uuid})"
    return GpuCells(
        number=gpu.number or "-",
        state=gpu.state,
        name=_short_name(gpu),
        memory=memory_bar(gpu),
        utilization="" if gpu.utilization is None else f"{gpu.utilization}%",
        note=note,
    )


def gpu_lines(gpus: list[Gpu]) -> Iterator[str]:
    return table.render(GPU_HEADER, [gpu_cells(gpu) for gpu in gpus], elastic=("NAME",))


def lines_of_hosts(reports: Mapping[str, GpuReport]) -> Iterator[str]:
    rows = [(host, *gpu_cells(gpu)) for host in reports for gpu in reports[host].gpus]
    return table.render(("HOST", *GPU_HEADER), rows, elastic=("NAME",))
