"""The checks that `add` and `edit` both make of a task."""

import importlib.util
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from tsq.core import values
from tsq.core.errors import TsqError
from tsq.core.gpu.cards import is_known_to_cuda
from tsq.core.job.record import Context, Task
from tsq.daemon.requests.parts import Parts
from tsq.daemon.socket import Request
from tsq.home import paths
from tsq.home.programs import TOKEN
from tsq.index.dependencies import Parents, standing_of
from tsq.index.reader import Reader
from tsq.index.schema import Kind


def check_words(argv: Sequence[str]) -> None:
    values.checked("in the command", values.texts, argv)


def inherited_gpu_ids(context: Context | None) -> list[str] | None:
    """Return the submitter's CUDA_VISIBLE_DEVICES, read as CUDA reads it, unless tsq set it."""
    if context is None or TOKEN in context.env or "CUDA_VISIBLE_DEVICES" not in context.env:
        return None
    words = [word.strip() for word in context.env["CUDA_VISIBLE_DEVICES"].split(",")]
    # CUDA stops at the first word that names no card.
    return list(itertools.takewhile(lambda word: word.isdecimal() or is_known_to_cuda(word), words))


def standings(index: Reader, ids: Sequence[int], kind: Kind) -> Parents:
    return {job.id: standing_of(job, kind) for job in index.jobs(ids)}


def parents_named_in(index: Reader, options: Mapping[str, Any]) -> dict[Kind, Parents]:
    """Return the jobs that `--after-any` and `--after` name. For one in both, `--after` wins."""
    kinds: list[Kind] = ["after_any", "after"]
    return {
        kind: standings(index, index.select(options[kind]), kind)
        for kind in kinds
        if kind in options
    }


def check_can_notify(parts: Parts, task: Task) -> None:
    if task.notify and not parts.shared.settings.notify.urls:
        raise TsqError(f"--notify needs [notify] urls in {paths.settings_path()}")
    if task.notify and not importlib.util.find_spec("apprise"):
        raise TsqError("--notify needs Apprise; install tsq again as '.[notify]'")


def admit(
    parts: Parts, request: Request, task: Task, given: Mapping[str, Any], env: Mapping[str, str]
) -> list[str]:
    """Refuse a task that could never run, or return notes for the person who gave it."""
    check_can_notify(parts, task)
    return parts.backends[task.backend].admit(request, task, given, env)
