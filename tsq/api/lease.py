"""Cards for this very process: a job holds them, and does nothing but wait for its block to end."""

import contextlib
import ctypes
import fcntl
import os
import signal
import threading
import time
import uuid
from collections.abc import Iterator, Mapping
from typing import Any

from tsq.api import calls
from tsq.api.records import view
from tsq.client import wait
from tsq.client.change import changes
from tsq.client.daemon import revive
from tsq.client.read.gpus import Gpu, report
from tsq.client.status import current
from tsq.core.errors import TsqError, UsageError
from tsq.core.job.record import Record, Running
from tsq.core.text import count
from tsq.home.paths import Home
from tsq.home.programs import TOKEN
from tsq.index.access import read_index
from tsq.linux import files, locks

_OPTIONS = (
    "gpus vram gpu_type gpu_ids slots group name priority at after after_any timeout gpu_idle"
)
# What the settings' defaults must not do to a job that only waits.
_FIXED = {"retries": 0, "stall": 0}
_POLL = 0.5
# Not SIGINT, which a script's background jobs and Lightning's teardown ignore.
_INTERRUPT = signal.SIGRTMAX - 3
# The variables are the whole process's.
_ONE_AT_A_TIME = threading.Lock()
_SAY_WHY_AFTER = 3


def _hold(lock: str) -> None:
    """The job itself."""
    with contextlib.suppress(FileNotFoundError), open(lock) as file:
        fcntl.flock(file, fcntl.LOCK_SH)
    files.remove(lock)


def _cards_in_use() -> list[str] | None:
    """The UUIDs that this process sees, if it has started CUDA, which reads the variables once."""
    try:
        cuda, number = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD), ctypes.c_int()
    except OSError:
        return None
    if cuda.cuDeviceGetCount(ctypes.byref(number)):
        return None
    found, raw = [], ctypes.create_string_buffer(16)
    for device in range(number.value):
        cuda.cuDeviceGetUuid(raw, device)
        found.append(f"GPU-{uuid.UUID(bytes=raw.raw)}")
    return found


def _options(given: Mapping[str, Any]) -> dict[str, Any]:
    options = {"gpus": 1, **calls.check_options(given)}
    if key := min(options.keys() - _OPTIONS.split(), default=None):
        raise UsageError(
            f"{key} does not apply to a lease, which takes {', '.join(_OPTIONS.split())}"
        )
    if str(options.get("vram")).lower() == "auto":
        raise UsageError("a lease cannot be run again with more memory; give vram a size")
    if (gpus := int(options["gpus"])) and (seen := _cards_in_use()) is not None:
        if len(seen) < gpus or options.keys() & {"gpu_ids", "gpu_type"}:
            raise TsqError(
                f"this process has started CUDA with {count(len(seen), 'GPU')}, and cannot "
                "change them; restart it, and take the lease first"
            )
        options["gpu_ids"] = seen[:gpus]  # So that cuda:0 is still the first card of the lease.
    return {"vram": 0, **options, **_FIXED}


def _now(home: Home, job: int) -> Record:
    with read_index(home) as index:
        return current(home, index, index.job(job))


def _await_turn(home: Home, number: int) -> Record:
    began, said = time.monotonic(), None
    while not isinstance((job := _now(home, number)).phase, Running):
        if job.outcome:
            raise calls.job_error(view(home, [number])[0])
        waited = time.monotonic() - began
        if waited > _SAY_WHY_AFTER and not said and (said := view(home, [number])[0].reason):
            calls.log.warning("tsq: job %d: %s", number, said)
        revive(home)
        time.sleep(wait.pause_after(waited, 0))
    return job


@contextlib.contextmanager
def _variables(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})


def _loss(home: Home, held: Record) -> str | None:
    try:
        job = _now(home, held.id)
    except TsqError:
        return None  # An index that cannot be read takes no card away.
    if job.state == "running" and job.attempt == held.attempt and not job.stop:
        return None
    ending = job.stop or job.outcome
    return (ending and ending.reason) or "it was put back"


@contextlib.contextmanager
def _interrupted_if_lost(home: Home, job: Record) -> Iterator[None]:
    """The cards may go to another job, so the block is stopped as by Ctrl-C."""
    is_over, losses, holder = threading.Event(), list[str](), threading.get_ident()
    # Python can interrupt no other thread. Those learn of it as their block ends.
    is_main = threading.current_thread() is threading.main_thread()
    handler = signal.signal(_INTERRUPT, signal.default_int_handler) if is_main else None

    def watch() -> None:
        while not (losses or is_over.wait(_POLL)):
            losses.extend(filter(None, [_loss(home, job)]))
        if losses and is_main and not is_over.is_set():
            signal.pthread_kill(holder, _INTERRUPT)

    watcher = threading.Thread(target=watch, name="tsq-lease", daemon=True)
    watcher.start()
    try:
        try:
            yield
        finally:
            is_over.set()
            watcher.join()
    except (KeyboardInterrupt, SystemExit):  # Lightning turns the one into the other.
        if not losses:
            raise
    finally:
        if is_main:
            signal.signal(_INTERRUPT, handler)
    if losses:
        raise calls.job_error(view(home, [job.id])[0], f"the lease has ended: {losses[0]}")


@contextlib.contextmanager
def lease(home: Home, given: Mapping[str, Any]) -> Iterator[list[Gpu]]:
    options = _options(given)
    if not _ONE_AT_A_TIME.acquire(blocking=False):
        raise TsqError("this process has a lease already; ask for all its GPUs in one")
    try:
        with _held(home, options) as cards:
            yield cards
    finally:
        _ONE_AT_A_TIME.release()


@contextlib.contextmanager
def _held(home: Home, options: Mapping[str, Any]) -> Iterator[list[Gpu]]:
    home.create()
    os.makedirs(home.waiters, mode=0o700, exist_ok=True)
    path = f"{home.waiters}/{os.urandom(16).hex()}"
    lock, ids = locks.take(path), list[int]()
    assert lock is not None
    try:
        call, holder = calls.Call([path], params={}), os.getpid()
        ids += calls.submit(
            home, _hold, [call], options, name="lease", front_end={"holder": holder}
        )
        job = _await_turn(home, ids[0])
        assert job.launch
        by_uuid = {card.uuid: card for card in report(home).gpus} if job.launch.gpus else {}
        # With a token, jobs that are added meanwhile are not confined to these cards.
        variables = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", TOKEN: os.environ.get(TOKEN, "lease")}
        variables["CUDA_VISIBLE_DEVICES"] = job.launch.visible_devices or ""
        with _variables(variables if job.launch.gpus else {}), _interrupted_if_lost(home, job):
            yield [by_uuid[each] for each in job.launch.gpu_uuids]
    finally:
        files.remove(path)
        fcntl.flock(lock, fcntl.LOCK_UN)  # Forked workers have copies of the descriptor.
        os.close(lock)
        with contextlib.suppress(TsqError):  # Left waiting, it would end as soon as it started.
            if ids and _now(home, ids[0]).state in ("queued", "held"):
                changes.kill(home, {"selection": {"ids": ids}, "grace": None})
