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

from tsq.api import calls, link
from tsq.api.records import Gpu, GpuReport, Job, JobError
from tsq.api.waiting import Absence, pause_after
from tsq.core.errors import TsqError, UsageError
from tsq.core.job.states import FINAL, WAITING
from tsq.core.text import count
from tsq.home.paths import Home
from tsq.home.programs import TOKEN
from tsq.linux import files, locks

_POLL = 0.5
# Not SIGINT, which a script's background jobs and Lightning's teardown ignore.
_INTERRUPT = signal.SIGRTMAX - 3
# The variables are the whole process's.
_ONE_AT_A_TIME = threading.Lock()
_SAY_WHY_AFTER = 3


def _hold(lock: str) -> None:
    """Wait until the lease's block has ended and freed this lock. That is all the job does."""
    with contextlib.suppress(FileNotFoundError), open(lock) as file:
        fcntl.flock(file, fcntl.LOCK_SH)
    files.remove(lock)


def _cards_in_use() -> list[str] | None:
    """Return the UUIDs that this process sees if it has started CUDA, and else None."""
    try:
        cuda, number = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD), ctypes.c_int()
    except OSError:
        return None
    if cuda.cuDeviceGetCount(ctypes.byref(number)):
        return None
    found, card, own = [], ctypes.create_string_buffer(16), ctypes.create_string_buffer(16)
    for device in range(number.value):
        cuda.cuDeviceGetUuid(card, device)
        # Only for a MIG instance does the newer call give another UUID.
        getattr(cuda, "cuDeviceGetUuid_v2", cuda.cuDeviceGetUuid)(own, device)
        found.append(f"{'GPU' if own.raw == card.raw else 'MIG'}-{uuid.UUID(bytes=own.raw)}")
    return found


def _options(home: Home, given: Mapping[str, Any]) -> dict[str, Any]:
    # Unless it asks to share, it takes whole cards, whatever the settings' default `vram`.
    options = {"gpus": 1, "vram": 0, **calls.check_options(home, given, "lease")}
    if str(options["vram"]).lower() == "auto":
        raise UsageError("a lease cannot be run again with more memory; give vram a size")
    if (gpus := int(options["gpus"])) and (seen := _cards_in_use()) is not None:
        if len(seen) < gpus or options.keys() & {"gpu_ids", "gpu_type"}:
            raise TsqError(
                f"this process has started CUDA with {count(len(seen), 'GPU')}, and cannot "
                "change them; restart it, and take the lease first"
            )
        options["gpu_ids"] = seen[:gpus]  # So that cuda:0 is still the first card of the lease.
    return options


def _job(home: Home, number: int) -> Job:
    return Job.from_fields(link.call(home, "job", job=number))


def _await_turn(home: Home, number: int) -> dict[str, Any]:
    """Wait until the job runs, and return what it was given."""
    began, has_said_why, absence = time.monotonic(), False, Absence()
    while (held := link.call(home, "lease", job=number, revive_daemon=True))["state"] != "running":
        if held["state"] in FINAL:
            raise JobError.of(_job(home, number))
        absence.note(held)
        waited = time.monotonic() - began
        if waited > _SAY_WHY_AFTER and not has_said_why and (why := _job(home, number).reason):
            calls.log.warning("tsq: job %d: %s", number, why)
            has_said_why = True
        time.sleep(pause_after(waited, 0))
    return dict(held)


@contextlib.contextmanager
def _variables(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def _loss(home: Home, number: int, attempt: int) -> str | None:
    """Return why that attempt no longer holds the cards, or None while it does."""
    try:
        now = link.call(home, "lease", job=number)
    except TsqError:
        return None  # An index that cannot be read takes no card away.
    if now["state"] == "running" and now["attempt"] == attempt and not now["is_stopping"]:
        return None
    return str(now["ending"] or "it was put back")


@contextlib.contextmanager
def _interrupted_if_lost(home: Home, number: int, attempt: int) -> Iterator[None]:
    """Stop the block as Ctrl-C would if the lease ends, since its cards may go to another job."""
    is_over, losses, holder = threading.Event(), list[str](), threading.get_ident()
    # Python can interrupt no other thread. Those learn of it as their block ends.
    is_main = threading.current_thread() is threading.main_thread()
    handler = signal.signal(_INTERRUPT, signal.default_int_handler) if is_main else None

    def watch() -> None:
        while not (losses or is_over.wait(_POLL)):
            if loss := _loss(home, number, attempt):
                losses.append(loss)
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
        raise JobError.of(_job(home, number), f"the lease has ended: {losses[0]}")


@contextlib.contextmanager
def lease(home: Home, given: Mapping[str, Any]) -> Iterator[list[Gpu]]:
    options = _options(home, given)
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
        call, front_end = calls.Call([path], params={}), {"holder": os.getpid()}
        ids += calls.submit(
            home, _hold, [call], options, name="lease", use="lease", front_end=front_end
        )
        held = _await_turn(home, ids[0])
        cards, variables = [], {}
        if held["gpu_uuids"]:
            report = GpuReport.from_fields(link.call(home, "gpus"))
            by_uuid = {card.uuid: card for card in report.gpus}
            cards = [by_uuid[each] for each in held["gpu_uuids"]]
            variables = {
                "CUDA_VISIBLE_DEVICES": held["visible_devices"],
                "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
                # With a token, jobs that are added meanwhile are not confined to these cards.
                TOKEN: os.environ.get(TOKEN, "lease"),
            }
        with _variables(variables), _interrupted_if_lost(home, ids[0], held["attempt"]):
            yield cards
    finally:
        files.remove(path)
        fcntl.flock(lock, fcntl.LOCK_UN)  # Forked workers have copies of the descriptor.
        os.close(lock)
        with contextlib.suppress(TsqError):  # Left waiting, it would end as soon as it started.
            if ids and link.call(home, "lease", job=ids[0])["state"] in WAITING:
                link.call(home, "kill", jobs=ids)
