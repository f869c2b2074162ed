"""The options of a job, with one row for each.

Everything else follows from the rows: the command line and its help, the settings file, the Python
API, the Hydra launcher, `show`, and what `edit` may change. An option whose name is also a field of
`Task` is copied into it.

`tsq add` loads this module, so it imports nothing slow, not even `typing`.
"""

from __future__ import annotations

from tsq.core import values
from tsq.core.errors import UsageError
from tsq.core.units import format_duration, format_size, parse_duration

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping
    from typing import Any, Literal

    # What options can be given to: five commands, a Python function, and `Queue.lease`.
    Use = Literal["add", "run", "edit", "clone", "sweep", "call", "lease"]


class Usage:
    """An option or an argument as a manual writes it, such as `-e --env K=V...` or `[JOB]`."""

    def __init__(self, usage: str) -> None:
        words = usage.split()
        self.usage = usage
        self.flags = [word for word in words if word.startswith("-")]
        self.metavar = None if words[-1] in self.flags else words[-1].removesuffix("...")
        self.negation = next((flag for flag in self.flags if flag.startswith("--no-")), None)
        self.repeats = usage.endswith(("...", "...]"))
        self.is_required = not self.flags and not usage.startswith(("[", "CMD"))


class Kind:
    """A kind of value: how to read what was given for it, and how `tsq show` prints it."""

    def __init__(self, parse: Callable[[object], object], show: Callable[[Any], str] = str) -> None:
        self.parse, self.show = parse, show


class Option(Usage):
    def __init__(
        self,
        usage: str,
        kind: Kind,
        help: str,
        *,
        group: str,  # Its heading in `--help`.
        name: str | None = None,  # In Python and the settings, if that is not its flag.
        not_for: tuple[Use, ...] = (),
        lease: bool = False,  # `Queue.lease` takes it too.
        setting: bool = False,  # `[defaults]` in the settings may give it.
        live: bool = False,  # `edit` can change it while the job runs.
        per_job: bool = False,  # What it does depends on the job, as when it may hold a {K}.
        sweep: bool = False,  # It makes several jobs of one command.
        implies_gpu: bool = False,
        local_only: bool = False,  # It has no meaning on Slurm.
    ) -> None:
        self.flag = next(word for word in usage.split() if word.startswith("--"))
        super().__init__(f"{usage} --no-{self.flag[2:]}" if kind is SWITCH else usage)
        self.name: str = name or self.flag[2:].replace("-", "_")
        self.kind, self.help, self.group = kind, help, group
        self.setting, self.live, self.per_job, self.sweep = setting, live, per_job, sweep
        self.implies_gpu, self.local_only = implies_gpu, local_only
        self._not_for, self._lease = not_for, lease

    def applies_to(self, use: Use) -> bool:
        return self._lease if use == "lease" else use not in self._not_for


# These three import what `tsq add` seldom needs.


def _parse_parameters(value: object) -> dict[str, list[str]]:
    from tsq.core.sweep.parameters import parse_parameters

    return parse_parameters(value)


def parse_sbatch_options(value: object) -> list[str]:
    from tsq.core.slurm.translation import check_option

    return [check_option(option) for option in values.texts(value)]


def _show_signal(number: int) -> str:
    from tsq.core.job.stopping import signal_name

    return signal_name(number)


SWITCH = Kind(values.switch, show=lambda _: "")
TEXT = Kind(values.text)
COUNT = Kind(values.integer(0))
DURATION = Kind(parse_duration, format_duration)
JOBS = Kind(values.comma_list)

# The headings of `--help`, in their order.
GROUPS = (
    EVERYDAY := "Everyday",
    GPUS := "GPUs and memory",
    PLACE := "Place in the queue",
    COMMAND := "The command",
    SWEEPS := "Sweeps",
    SEARCH := "Search",
    OTHER_JOBS := "Other jobs",
    LIMITS := "Limits",
    SLURM := "Slurm",
)

_ALL_BUT_SWEEPS: tuple[Use, ...] = ("run", "edit", "clone", "call")
_ALL_BUT_ADD: tuple[Use, ...] = (*_ALL_BUT_SWEEPS, "sweep")

# fmt: off
_ROWS = [
    Option("-G --gpus N", Kind(values.integer(0, 4096)),
           "GPUs wanted (0).",
           group=EVERYDAY, setting=True, lease=True),
    Option("-n --name TEXT", Kind(values.name),
           "A name to use in place of the id.",
           group=EVERYDAY, lease=True, live=True, per_job=True),
    Option("--param K=A,B...", Kind(_parse_parameters),
           "One job for each value of {K}; K=1..20 and K=0..100..10 are ranges.",
           group=EVERYDAY, not_for=("run", "edit", "sweep", "call"), sweep=True),
    Option("--after JOB...", JOBS,
           "Start once these succeeded; else be skipped.",
           group=EVERYDAY, lease=True),
    Option("--timeout D", DURATION,
           "Stop after running so long.",
           group=EVERYDAY, setting=True, lease=True, live=True),
    Option("--retries N", Kind(values.integer(0, 1000)),
           "Further attempts after a failure, with a growing delay.",
           group=EVERYDAY, not_for=("run",), setting=True, live=True),
    Option("--snapshot", SWITCH,
           "Run from a copy of the git work tree as it is now.",
           group=EVERYDAY, per_job=True),
    Option("--notify", SWITCH,
           "Send a message when the job, or the whole sweep, has ended.",
           group=EVERYDAY, setting=True, live=True),

    Option("--vram SIZE", Kind(values.vram),
           "Memory needed on each GPU, which the job may then share; or auto, to measure it.",
           group=GPUS, setting=True, lease=True, implies_gpu=True, local_only=True),
    Option("--gpu-type TEXT", TEXT,
           "Choose only among the GPUs whose name holds this.",
           group=GPUS, setting=True, lease=True, implies_gpu=True),
    Option("--gpu-ids LIST", Kind(values.some_gpus, " ".join),
           "Choose only among these GPUs.",
           group=GPUS, lease=True, implies_gpu=True, local_only=True),
    Option("--ram SIZE", Kind(values.memory),
           "Host memory: wait until there is so much, and stop beyond it.",
           group=GPUS, setting=True),
    Option("--preemptible", SWITCH,
           "Use GPUs that nobody else wants, and be requeued when they do.",
           group=GPUS, not_for=("run",), live=True, local_only=True),

    Option("-p --priority N", Kind(values.integer(-values.MAX_INTEGER)),
           "A higher priority goes first (0).",
           group=PLACE, setting=True, lease=True, live=True),
    Option("--hold", SWITCH,
           "Do not start until released.",
           group=PLACE),
    Option("--at TIME", Kind(values.moment),
           "Do not start before 22:00, +2h or an ISO 8601 time.",
           group=PLACE, lease=True),
    Option("--stagger D", DURATION,
           "Start no sooner than this after the last job with --stagger.",
           group=PLACE, setting=True, local_only=True),
    Option("-N --slots N", COUNT,
           "Slots taken (0 with a GPU and no group, else 1).",
           group=PLACE, setting=True, lease=True),
    Option("--group NAME", Kind(values.group),
           "Take a slot in this pool, and not in the queue's own.",
           group=PLACE, lease=True, local_only=True),

    Option("--shell", SWITCH,
           "The command is one line for bash.",
           group=COMMAND, not_for=("sweep", "call"), per_job=True),
    Option("--cwd DIR", TEXT,
           "Run in this directory.",
           group=COMMAND, per_job=True),
    Option("-e --env K=V...", Kind(values.environment),
           "Set a variable.",
           group=COMMAND, per_job=True),
    Option("--tty", SWITCH,
           "Give it a terminal, for programs that draw only on one.",
           group=COMMAND),
    Option("--track", SWITCH,
           "Note the files that its Python writes, and read its trackers' curves (yes).",
           group=COMMAND, setting=True),

    Option("--params FILE", TEXT,
           "One job for each row of a CSV, TSV, JSON or YAML file.",
           group=SWEEPS, name="params_file", not_for=_ALL_BUT_ADD, sweep=True),
    Option("--chunk N", Kind(values.integer(1)),
           "Give each job so many values of its --param, as separate arguments.",
           group=SWEEPS, not_for=_ALL_BUT_ADD, sweep=True),
    Option("--from FILE", TEXT,
           "One job for each shell line of the file, or of stdin with -.",
           group=SWEEPS, name="from_file", not_for=_ALL_BUT_ADD, sweep=True),
    Option("--max-parallel N", COUNT,
           "Run at most so many of the sweep at once.",
           group=SWEEPS, not_for=("run",), live=True),
    Option("--max-failures N", COUNT,
           "Hold the rest of the sweep once so many have failed.",
           group=SWEEPS, not_for=("run",), live=True),
    Option("--once", SWITCH,
           "Leave out a job that waits, runs or has succeeded already.",
           group=SWEEPS, not_for=("run", "edit")),

    Option("--samples N", Kind(values.integer(1, 100_000)),
           "Draw so many jobs, from lists and from K=uniform(A,B), loguniform or randint.",
           group=SEARCH, not_for=_ALL_BUT_SWEEPS, sweep=True),
    Option("--search random|tpe", Kind(values.choice("random", "tpe")),
           "With tpe, choose each job from the results so far (random).",
           group=SEARCH, not_for=_ALL_BUT_SWEEPS, sweep=True),
    Option("--search-seed N", COUNT,
           "Draw the same jobs as before.",
           group=SEARCH, not_for=_ALL_BUT_SWEEPS, sweep=True),
    Option("--maximize NAME", TEXT,
           "The metric that makes a run the best, by being highest.",
           group=SEARCH, not_for=("run",), live=True),
    Option("--minimize NAME", TEXT,
           "The same, by being lowest.",
           group=SEARCH, not_for=("run",), live=True),
    Option("--stop-early", SWITCH,
           "Stop the runs that fall behind on that metric.",
           group=SEARCH, not_for=("run",), live=True),

    Option("--after-any JOB...", JOBS,
           "Start once these ended.",
           group=OTHER_JOBS, lease=True),
    Option("--after-each JOB", JOBS,
           "One job for each member of that sweep, with its parameters, after it alone.",
           group=OTHER_JOBS, not_for=_ALL_BUT_ADD, sweep=True),
    Option("--ready REGEX", Kind(values.sign_of_life),
           "It is a server, and ready once its output matches.",
           group=OTHER_JOBS, not_for=("run",), per_job=True),
    Option("--needs JOB", JOBS,
           "Start once that server is ready. It is stopped after the last such job.",
           group=OTHER_JOBS, not_for=("edit",)),
    Option("--on-finish CMD", TEXT,
           "A shell line to run when the job has ended.",
           group=OTHER_JOBS, setting=True, live=True),

    Option("--stall D", DURATION,
           "Stop after being silent so long.",
           group=LIMITS, setting=True, live=True),
    Option("--gpu-idle D", DURATION,
           "Stop after leaving its GPUs idle so long.",
           group=LIMITS, setting=True, lease=True, live=True, local_only=True),
    Option("--fail-on REGEX", Kind(values.pattern),
           "Stop when the output matches.",
           group=LIMITS, setting=True, live=True),
    Option("--fail-fast", SWITCH,
           "Stop at an uncaught traceback, or a fatal CUDA, NCCL or torchrun error.",
           group=LIMITS, setting=True, live=True),
    Option("--stop-signal SIG", Kind(values.stop_signal, _show_signal),
           "The signal that asks the job to stop (TERM).",
           group=LIMITS, setting=True, live=True, local_only=True),
    Option("--grace D", DURATION,
           "Time to save its work after that signal (30s, and up to 10m while it writes).",
           group=LIMITS, setting=True, live=True),
    Option("--max-log SIZE", Kind(values.log_size, format_size),
           "Keep the start and the end of a log that outgrows this.",
           group=LIMITS, setting=True),

    Option("--backend local|slurm", Kind(values.choice("local", "slurm")),
           "Where it runs (local).",
           group=SLURM, not_for=("run",)),
    Option("--sbatch OPT...", Kind(parse_sbatch_options, " ".join),
           "An option for sbatch, as in --sbatch=--mem=32G.",
           group=SLURM, not_for=("run",)),
]
# fmt: on

OPTIONS = {option.name: option for option in _ROWS}


def names_of_options(condition: Callable[[Option], object]) -> list[str]:
    return [option.name for option in _ROWS if condition(option)]


def jobs_named_in(options: Mapping[str, Any]) -> list[str]:
    """Return the ids and names that were given to `--after` and its like."""
    return [word for name in options if OPTIONS[name].kind is JOBS for word in options[name]]


def makes_a_sweep(names: Iterable[str]) -> bool:
    return any(name in OPTIONS and OPTIONS[name].sweep for name in names)


def _refusal(option: Option, use: Use) -> UsageError:
    if use == "lease":
        allowed = ", ".join(names_of_options(lambda other: other.applies_to("lease")))
        return UsageError(f"{option.name} does not apply to a lease, which takes {allowed}")
    if use == "call":
        return UsageError(f"{option.flag} is for commands, and does not apply to a function")
    return UsageError(f"{option.flag} does not apply to {use}; use it with add")


def parse_options(given: Mapping[str, object], use: Use = "add") -> dict[str, Any]:
    """Check the options that were given, and return their values in one standard form.

    None stands for an option that was not given.
    """
    options = {}
    for name, value in given.items():
        if value is None:
            continue
        if name not in OPTIONS:
            from tsq.core.text import suggest

            raise UsageError(f"unknown option {name!r}{suggest(name, OPTIONS)}")
        option = OPTIONS[name]
        if not option.applies_to(use):
            raise _refusal(option, use)
        options[name] = values.checked(option.flag, option.kind.parse, value)
    return options
