"""Reads and writes an attempt's directory, `jobs/ID/ATTEMPT/`.

A held lock there shows that the runner lives, and a FIFO carries requests to stop to it. All else
is in files. Runners of older releases may still be running, so a field may be added to a file, but
none may be changed.
"""

import contextlib
import errno
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tsq.core.errors import NewerFormat
from tsq.core.job.record import Launch, Outcome, Record, Stop, Task
from tsq.core.job.states import ENDINGS
from tsq.core.stored import pack, unpack
from tsq.core.task.given import LIVE_FIELDS
from tsq.home.paths import Home
from tsq.linux import files, locks

FORMAT = 1
# So much room is set aside for `result.json` as the attempt starts.
_RESULT_BYTES = 4096


class Spec(NamedTuple):
    """What `spec.json` holds: enough to run the attempt, and to rebuild a lost index's row."""

    job: int
    attempt: int
    batch: int
    name: str | None
    sweep: str | None
    priority: int
    created_at: float
    stuck_after: float
    task: Task
    launch: Launch

    @classmethod
    def of(cls, job: Record, stuck_after: float) -> "Spec":
        assert job.launch
        return cls(
            job=job.id,
            attempt=job.attempt,
            batch=job.batch,
            name=job.name,
            sweep=job.sweep,
            priority=job.priority,
            created_at=job.created_at,
            stuck_after=stuck_after,
            task=job.task,
            launch=job.launch,
        )


class Started(NamedTuple):
    """What the `started` marker holds. The runner writes it before the job's first instruction."""

    at: float | None = None
    host: str | None = None
    runner_pid: int | None = None
    pipes: Sequence[str] = ()  # The job's output pipes, such as `pipe:[123]`.
    gpus: Sequence[int] = ()  # The cards that Slurm gave the job.
    reads_stop: bool = False  # The runner looks for stop.json. The first release's do not.
    reads_limits: bool = False  # The runner looks for limits.json. The first release's do not.


class Live(NamedTuple):
    """What `live.json` holds. The runner rewrites it while the job runs."""

    pid: int | None = None
    usage: Mapping[str, float | None] = {}
    stuck: str | None = None  # Why the job seems to be stuck.
    warning: str | None = None
    born: float | None = None  # When `pid` began, in seconds after the boot, to tell a reused pid.
    silent: str | None = None  # Why --stall is likely to stop the job, though it is working.
    # The fraction done and the seconds left. The first release's runners do not read them.
    progress: Sequence[Any] | None = None
    memory: int = 0  # The bytes of host memory that the job holds now, if it has a `--ram`.
    background: str | None = None  # What it waits for, once its shell has exited.
    is_saving: bool = False  # It is being stopped, and writes a save.


class Summary(NamedTuple):
    """What `summary.json` holds: all that the runner has learned of the job's work.

    The first release's runners write no such file.
    """

    metrics: Mapping[str, float] = {}  # The last value of each curve.
    result: Mapping[str, Any] | None = None  # What the job wrote to $TSQ_RESULT.
    complaint: str | None = None  # Why that result was ignored.
    port: int | None = None
    is_ready: bool = False
    argv: Sequence[str] | None = None  # If placeholders made it differ from the task's.
    commit: str | None = None
    dirty: bool | None = None
    sources: Mapping[str, str] | None = None  # Of each metric. None if the runner keeps no curves.
    ignored: Sequence[str] = ()  # Why each of some files gives no figures.
    has_resumed: bool = False  # It has loaded a checkpoint of an earlier attempt's.


class WrittenFile(NamedTuple):
    """One of the files in `files.json`, as the attempt has left it."""

    path: str
    size: int
    modified: int  # In nanoseconds.
    shared_with: int | None = None  # A job that wrote it at the same time.
    output_from: int | None = None  # If the job's output was redirected there: from which byte.


def limits_of(task: Task) -> dict[str, Any]:
    """Return the fields of a task that an edit can change while the attempt runs."""
    # An older runner refuses the whole file if `notify` is null, and no runner reads it.
    fields = (*LIVE_FIELDS, "vram", "has_own_grace")
    return {name: getattr(task, name) for name in fields if name != "notify"}


class Attempt:
    """The directory of one run of a job. Making this object touches no file."""

    def __init__(self, home: Home, job: int, number: int, path: str | None = None) -> None:
        self.home, self.job, self.number = home, job, number
        self.path = path or f"{home.job(job)}/{number}"
        self.log = f"{self.path}/output.log"
        self.error_log = f"{self.log}.e"
        self.curves = f"{self.path}/curves"
        self.result_file = f"{self.path}/returned.json"  # The job writes it, as $TSQ_RESULT.
        self.value_file = f"{self.path}/value.pickle"  # What a Python call returned.
        self.slurm_id_file = f"{self.path}/slurm.id"
        self._lock = f"{self.path}/lock"
        self._control = f"{self.path}/control"

    @classmethod
    def of(cls, home: Home, job: Record) -> "Attempt":
        """Return the job's latest attempt."""
        return cls(home, job.id, job.attempt)

    def through(self, directory: int) -> "Attempt":
        """Return this attempt tied to an open directory, whatever later comes to have its path."""
        return Attempt(self.home, self.job, self.number, f"/proc/self/fd/{directory}")

    def is_in_place(self) -> bool:
        """Return whether the attempt's usual path in the queue still leads to this directory."""
        try:
            return os.path.samefile(self.path, Attempt(self.home, self.job, self.number).path)
        except OSError:
            return False

    def has_control(self, control: int) -> bool:
        """Return whether this descriptor is of the FIFO in this very directory."""
        try:
            return os.path.samestat(os.fstat(control), os.stat(self._control))
        except FileNotFoundError:
            return False

    def _read(self, name: str) -> Any:
        """Return a file's JSON value, or None if it is missing or a power cut has left it blank.

        Raises ValueError if it is damaged, and NewerFormat if a newer tsq wrote it.
        """
        try:
            with open(f"{self.path}/{name}", "rb") as file:
                content = file.read()
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (IsADirectoryError, PermissionError) as error:
            raise ValueError(error.strerror) from None
        fields = json.loads(content) if content.strip(b"\0") else None
        version = fields.get("format") if isinstance(fields, dict) else None
        if isinstance(version, int) and version > FORMAT:
            raise NewerFormat(
                f"job {self.job} has a {name} from a newer tsq; upgrade, and run tsq daemon restart"
            )
        return fields

    def _write(self, name: str, fields: dict[str, Any]) -> None:
        files.write_json(f"{self.path}/{name}", {"format": FORMAT, **fields})

    def create(self, spec: Spec) -> int:
        """Make the directory, or take over one that never ran, and return its lock, held."""
        os.makedirs(self.path, exist_ok=True)
        self._write("spec.json", pack(spec))
        if (lock := self.take_lock()) is None:
            raise OSError(errno.EBUSY, "its lock is taken")
        return lock

    def discard_if_unused(self) -> None:
        """Remove the directory if its attempt never ran. That of one which did run always stays."""
        if os.path.isdir(self.path) and not self.started():
            for name in os.listdir(self.path):
                os.unlink(f"{self.path}/{name}")
            os.rmdir(self.path)

    def exists(self) -> bool:
        return os.path.exists(f"{self.path}/spec.json")

    def spec(self) -> Spec | None:
        """Return the attempt's spec, or None if that is missing or damaged."""
        try:
            return unpack(Spec, self._read("spec.json"))
        except ValueError:
            return None

    def take_lock(self) -> int | None:
        """Take the attempt's lock and return its descriptor, or None if the lock is busy."""
        return locks.take(self._lock)

    def is_locked(self) -> bool:
        return locks.is_held(self._lock)

    def open_control(self) -> int:
        """Open the runner's end of the FIFO, making the FIFO if need be.

        It is open for writing too, so that the runner never reads an end of file.
        """
        if not os.path.exists(self._control):
            os.mkfifo(self._control, 0o600)
        return os.open(self._control, os.O_RDWR | os.O_NONBLOCK)

    def connect_control(self) -> int | None:
        """Open the daemon's end of the FIFO, or return None if no runner has the other end.

        The descriptor polls as an error once the runner's end is closed.
        """
        try:
            return os.open(self._control, os.O_WRONLY | os.O_NONBLOCK)
        except OSError:
            return None

    def remove_control(self) -> None:
        """Remove the FIFO, since `grep -R` and `cat *` would hang on one that was left behind."""
        files.remove(self._control)

    def mark_started(self, started: Started) -> bool:
        """Write the `started` marker. Return False if another runner got there first."""
        path = f"{self.path}/started"
        try:
            descriptor = files.create(path, os.O_WRONLY | os.O_EXCL)
        except FileExistsError:
            return False
        try:
            files.write_all(descriptor, json.dumps(started._asdict()).encode() + b"\n")
        except OSError:
            os.unlink(path)
            raise
        finally:
            os.close(descriptor)
        return True

    def started(self) -> Started | None:
        """Return the `started` marker, or None if no runner has begun the attempt."""
        if not os.path.exists(f"{self.path}/started"):
            return None
        try:
            return unpack(Started, self._read("started"))
        except ValueError:
            return Started()  # It is being written. That it exists is what counts.

    def mark_stopping(self) -> None:
        """Tell a chunk of Python calls that the one which it is in will not have finished."""
        with contextlib.suppress(OSError):
            os.close(files.create(f"{self.path}/stopping"))

    def write_live(self, live: Live) -> None:
        self._write("live.json", pack(live))

    def beat(self) -> None:
        """Touch the marker to show that the runner lives. Under Slurm no lock can show that."""
        os.utime(f"{self.path}/started")

    def heartbeat(self) -> float | None:
        """Return when the runner last touched its marker, or None if there is no marker.

        The time is by the node's clock, so only a change in it means anything.
        """
        try:
            with open(f"{self.path}/started", "rb") as marker:  # Opening makes NFS look again.
                return os.fstat(marker.fileno()).st_mtime
        except FileNotFoundError:
            return None

    def live(self) -> Live:
        """Return the runner's latest report, or an empty one if there is none that can be read."""
        try:
            return unpack(Live, self._read("live.json"))
        except (ValueError, NewerFormat):
            return Live()

    def write_summary(self, summary: Summary) -> None:
        self._write("summary.json", pack(summary))

    def summary(self) -> Summary | None:
        """Return the runner's summary, or None if there is none that can be read."""
        try:
            return unpack(Summary, self._read("summary.json"))
        except (ValueError, NewerFormat):
            return None

    def write_written(self, written: Sequence[WrittenFile]) -> None:
        self._write("files.json", {"files": [pack(each) for each in written]})

    def written(self) -> list[WrittenFile]:
        try:
            return unpack(list[WrittenFile], (self._read("files.json") or {}).get("files", []))
        except (ValueError, AttributeError, NewerFormat):
            return []

    def has_ended(self) -> bool:
        return os.path.exists(f"{self.path}/result.json")

    def write_stop(self, stop: Stop) -> None:
        """Leave a request to stop for a runner on another host, which no FIFO reaches."""
        self._write("stop.json", stop._asdict())

    def stop(self) -> Stop | None:
        """Return the request to stop that was left as a file, if there is one."""
        self.refresh()
        try:
            return unpack(Stop, self._read("stop.json"))
        except (ValueError, OSError, NewerFormat):
            return None

    def write_limits(self, task: Task) -> None:
        """Leave an edited task's limits where the attempt's runner will find them."""
        self._write("limits.json", limits_of(task))

    def edited(self, task: Task) -> Task:
        """Return the task with the limits that an edit has given it since the attempt started."""
        try:
            limits = self._read("limits.json")
            return task if limits is None else unpack(Task, {**task._asdict(), **limits})
        except (ValueError, TypeError, OSError, NewerFormat):
            return task

    def set_room_aside(self) -> None:
        """Reserve disk space for the attempt's outcome.

        Without an outcome the job could not be removed, and its own log may be what fills the disk.
        """
        files.set_room_aside(f"{self.path}/result.json.new", _RESULT_BYTES)

    def publish(self, result: Outcome) -> None:
        """Write how the attempt ended. From then on, every observer sees it as finished."""
        self._write("result.json", result._asdict())

    def sync_result(self) -> None:
        """Make the published outcome outlast a power cut, even if no daemon commits it."""
        with contextlib.suppress(OSError), open(f"{self.path}/result.json", "rb") as file:
            os.fsync(file)

    def result(self) -> Outcome | None:
        """Return how the attempt ended, or None if it has not. A damaged file reads as `lost`."""
        try:
            if (fields := self._read("result.json")) is None:
                return None
            if (result := unpack(Outcome, fields)).state not in ENDINGS:
                raise ValueError(f"its state is {result.state!r:.40}")
        except ValueError as error:
            written_at = os.lstat(f"{self.path}/result.json").st_mtime
            return Outcome("lost", written_at, reason=f"its result.json is damaged: {error}")
        return result if self._is_own(result) else None

    def _is_own(self, result: Outcome) -> bool:
        """Return whether this attempt's own runner wrote the outcome.

        An older release's runner writes by path. If its queue was deleted and made anew, that path
        leads into the directory of another job with the same id.
        """
        started = self.started()
        return started is not None and started.at in (None, result.started_at)

    def slurm_id(self) -> str | None:
        """Return the id that Slurm gave the attempt, or None if it has given none.

        sbatch writes the file itself, so the id outlasts a daemon that dies meanwhile.
        """
        try:
            with open(self.slurm_id_file, errors="replace") as file:
                printed = file.read()
        except FileNotFoundError:
            return None
        # sbatch prints `ID` or `ID;CLUSTER`, and a site's wrapper may print a banner first.
        last_line = printed.strip().rpartition("\n")[2]
        word = last_line.partition(";")[0]
        return word if word.isascii() and word.isdigit() else None

    def refresh(self) -> None:
        """Make NFS look again, where it would answer from its cache of missing files."""
        try:
            os.listdir(self.path)
        except OSError:
            pass


def send_stop(control: int, stop: Stop) -> None:
    """Ask a runner to stop its job, through the daemon's end of its FIFO."""
    try:
        os.write(control, json.dumps(stop._asdict()).encode() + b"\n")
    except (BrokenPipeError, BlockingIOError):
        pass  # The runner has gone, or has earlier copies yet to read.


def receive_stops(control: int) -> list[Stop]:
    """Return the requests to stop that wait at the runner's end of its FIFO."""
    # Each request is one atomic write, and this reads more than a FIFO holds.
    return [unpack(Stop, json.loads(line)) for line in os.read(control, 1 << 17).splitlines()]


def next_attempt(home: Home, job: Record) -> int:
    """Return the number of the job's next attempt, passing over any that has run already.

    An index that was restored from a backup may not know of an attempt, whose log must be kept.
    """
    number = job.attempt + 1
    while Attempt(home, job.id, number).started():
        number += 1
    return number


def _numbers_in(path: str) -> list[int]:
    """Return the names in a directory that are numbers, in order."""
    names = os.listdir(path) if os.path.isdir(path) else []
    return sorted(int(name) for name in names if name.isascii() and name.isdigit())


def all_attempts(home: Home) -> Iterator[tuple[int, list[Attempt]]]:
    """Yield the id of each job that has a directory, with its attempts, both in order."""
    for job in _numbers_in(home.jobs):
        yield job, [Attempt(home, job, number) for number in _numbers_in(home.job(job))]
