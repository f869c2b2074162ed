"""`jobs/ID/ATTEMPT/`: a lock for life, a FIFO for control, and files for everything else."""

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
_RESULT_BYTES = 4096


class Spec(NamedTuple):
    """Enough to run the attempt, and to rebuild the job's row if the index is lost."""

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
        identity = job.id, job.attempt, job.batch, job.name, job.sweep, job.priority
        return cls(*identity, job.created_at, stuck_after, job.task, job.launch)


class Started(NamedTuple):
    """Written before the job's first instruction."""

    at: float | None = None
    host: str | None = None
    runner_pid: int | None = None
    pipes: Sequence[str] = ()
    gpus: Sequence[int] = ()  # Those that Slurm gave it.
    reads_stop: bool = False  # It looks for stop.json, as the first release did not.
    reads_limits: bool = False  # Likewise for limits.json.


class Live(NamedTuple):
    """Rewritten while the job runs."""

    pid: int | None = None
    usage: Mapping[str, float | None] = {}
    stuck: str | None = None
    warning: str | None = None
    born: float | None = None  # Seconds after the boot; tells the pid from a reuse of it.
    silent: str | None = None  # Why --stall is likely to stop it, though it works.
    # The fraction done and the seconds left. The first release's runners do not read them.
    progress: Sequence[Any] | None = None
    memory: int = 0  # What it holds now, if it has a `--ram`.


class Summary(NamedTuple):
    """What the runner has learned of the job's work. The first release's runners wrote none."""

    metrics: Mapping[str, float] = {}  # From the log alone.
    result: Mapping[str, Any] | None = None
    complaint: str | None = None  # About the result.
    port: int | None = None
    is_ready: bool = False
    argv: Sequence[str] | None = None  # If placeholders made it differ from the task's.
    commit: str | None = None
    dirty: bool | None = None


def limits_of(task: Task) -> dict[str, Any]:
    return {name: getattr(task, name) for name in (*LIVE_FIELDS, "vram")}


class Attempt:
    def __init__(self, home: Home, job: int, number: int, path: str | None = None) -> None:
        self.home, self.job, self.number = home, job, number
        self.path = path or f"{home.job(job)}/{number}"
        self.log = f"{self.path}/output.log"
        self.error_log = f"{self.log}.e"
        self.result_file = f"{self.path}/returned.json"  # The job's own, in TSQ_RESULT.
        self.value_file = f"{self.path}/value.pickle"  # Of a Python call.
        self.slurm_id_file = f"{self.path}/slurm.id"
        self._lock = f"{self.path}/lock"
        self._control = f"{self.path}/control"

    @classmethod
    def of(cls, home: Home, job: Record) -> "Attempt":
        return cls(home, job.id, job.attempt)

    def through(self, directory: int) -> "Attempt":
        """Tied to this open directory, whatever comes to have its path."""
        return Attempt(self.home, self.job, self.number, f"/proc/self/fd/{directory}")

    def is_in_place(self) -> bool:
        """Whether the queue's own path still leads here."""
        try:
            return os.path.samefile(self.path, Attempt(self.home, self.job, self.number).path)
        except OSError:
            return False

    def has_control(self, control: int) -> bool:
        try:
            return os.path.samestat(os.fstat(control), os.stat(self._control))
        except FileNotFoundError:
            return False

    def _read(self, name: str) -> Any:
        """None if it is missing. Raises ValueError if it is damaged."""
        try:
            with open(f"{self.path}/{name}", "rb") as file:
                fields = json.loads(file.read())
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (IsADirectoryError, PermissionError) as error:
            raise ValueError(error.strerror) from None
        version = fields.get("format") if isinstance(fields, dict) else None
        if isinstance(version, int) and version > FORMAT:
            raise NewerFormat(
                f"job {self.job} has a {name} from a newer tsq; upgrade, and run tsq daemon restart"
            )
        return fields

    def _write(self, name: str, fields: dict[str, Any], *, durable: bool = False) -> None:
        files.write_json(f"{self.path}/{name}", {"format": FORMAT, **fields}, durable=durable)

    def create(self, spec: Spec) -> int:
        """Make the directory, or take over one that never ran, and return its lock, held."""
        os.makedirs(self.path, exist_ok=True)
        self._write("spec.json", pack(spec))
        if (lock := self.take_lock()) is None:
            raise OSError(errno.EBUSY, "its lock is taken")
        return lock

    def discard_if_unused(self) -> None:
        """Remove what a launch that never ran has left. One that did run is never removed."""
        if os.path.isdir(self.path) and not self.started():
            for name in os.listdir(self.path):
                os.unlink(f"{self.path}/{name}")
            os.rmdir(self.path)

    def exists(self) -> bool:
        return os.path.exists(f"{self.path}/spec.json")

    def spec(self) -> Spec | None:
        """None if it is missing or damaged."""
        try:
            return unpack(Spec, self._read("spec.json"))
        except ValueError:
            return None

    def take_lock(self) -> int | None:
        return locks.take(self._lock)

    def is_locked(self) -> bool:
        return locks.is_held(self._lock)

    def open_control(self) -> int:
        """The runner's end. It is open for writing too, so that it never reads an end of file."""
        if not os.path.exists(self._control):
            os.mkfifo(self._control, 0o600)
        return os.open(self._control, os.O_RDWR | os.O_NONBLOCK)

    def connect_control(self) -> int | None:
        """The daemon's end, which polls as an error once the runner's is closed."""
        try:
            return os.open(self._control, os.O_WRONLY | os.O_NONBLOCK)
        except OSError:
            return None

    def remove_control(self) -> None:
        """`grep -R` and `cat *` would hang on a FIFO left behind."""
        files.remove(self._control)

    def mark_started(self, started: Started) -> bool:
        """False if another runner got there first."""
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
        if not os.path.exists(f"{self.path}/started"):
            return None
        try:
            return unpack(Started, self._read("started"))
        except ValueError:
            return Started()  # It is being written. That it exists is what counts.

    def write_live(self, live: Live) -> None:
        self._write("live.json", pack(live))

    def beat(self) -> None:
        """The evidence of life under Slurm, where no lock can be tested."""
        os.utime(f"{self.path}/started")

    def heartbeat(self) -> float | None:
        """By the node's clock, so only a change means anything."""
        try:
            with open(f"{self.path}/started", "rb") as marker:  # Opening makes NFS look again.
                return os.fstat(marker.fileno()).st_mtime
        except FileNotFoundError:
            return None

    def live(self) -> Live:
        try:
            return unpack(Live, self._read("live.json"))
        except (ValueError, NewerFormat):
            return Live()

    def write_summary(self, summary: Summary) -> None:
        self._write("summary.json", pack(summary))

    def summary(self) -> Summary | None:
        try:
            return unpack(Summary, self._read("summary.json"))
        except (ValueError, NewerFormat):
            return None

    def write_stop(self, stop: Stop) -> None:
        """For a runner on another host, which no FIFO reaches."""
        self._write("stop.json", stop._asdict())

    def stop(self) -> Stop | None:
        self.refresh()
        try:
            return unpack(Stop, self._read("stop.json"))
        except (ValueError, OSError, NewerFormat):
            return None

    def write_limits(self, task: Task) -> None:
        self._write("limits.json", limits_of(task))

    def edited(self, task: Task) -> Task:
        """With the limits that an edit has given it since it started."""
        try:
            limits = self._read("limits.json")
            return task if limits is None else unpack(Task, {**task._asdict(), **limits})
        except (ValueError, TypeError, OSError, NewerFormat):
            return task

    def set_room_aside(self) -> None:
        """Without its result a job could not be removed, and its log may be what fills the disk."""
        files.set_room_aside(f"{self.path}/result.json.new", _RESULT_BYTES)

    def publish(self, result: Outcome) -> None:
        self._write("result.json", result._asdict(), durable=True)

    def result(self) -> Outcome | None:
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
        """A released runner writes by path, which may lead into a new queue's job of its id."""
        started = self.started()
        return started is not None and started.at in (None, result.started_at)

    def slurm_id(self) -> str | None:
        """sbatch writes this itself, so it outlasts a daemon that dies meanwhile."""
        try:
            with open(self.slurm_id_file, errors="replace") as file:
                # A site's wrapper may print a banner first.
                word = file.read().strip().rpartition("\n")[2].partition(";")[0]
        except FileNotFoundError:
            return None
        return word if word.isascii() and word.isdigit() else None

    def refresh(self) -> None:
        """Make NFS look again, where it would answer from its cache of missing files."""
        try:
            os.listdir(self.path)
        except OSError:
            pass


def send_stop(control: int, stop: Stop) -> None:
    try:
        os.write(control, json.dumps(stop._asdict()).encode() + b"\n")
    except (BrokenPipeError, BlockingIOError):
        pass  # The runner has gone, or has earlier copies yet to read.


def receive_stops(control: int) -> list[Stop]:
    # Each request is one atomic write, and this reads more than a FIFO holds.
    return [unpack(Stop, json.loads(line)) for line in os.read(control, 1 << 17).splitlines()]


def next_attempt(home: Home, job: Record) -> int:
    """An index restored from a backup may not know of a run, whose log must still be kept."""
    number = job.attempt + 1
    while Attempt(home, job.id, number).started():
        number += 1
    return number


def _numbers_in(path: str) -> list[int]:
    names = os.listdir(path) if os.path.isdir(path) else []
    return sorted(int(name) for name in names if name.isascii() and name.isdigit())


def all_attempts(home: Home) -> Iterator[tuple[int, list[Attempt]]]:
    for job in _numbers_in(home.jobs):
        yield job, [Attempt(home, job, number) for number in _numbers_in(home.job(job))]
