"""The options of `add`, `run`, `edit` and `clone`, defined once.

The quick parser, typer, the settings file, the Python API and the daemon all read this table.
"""

from __future__ import annotations

from tsq.core import values
from tsq.core.errors import UsageError
from tsq.core.units import parse_duration

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

    Options = dict[str, Any]


class Usage:
    """As in a manual: any flags, then a value's name, with `...` if it repeats."""

    def __init__(self, usage: str) -> None:
        words = usage.split()
        self.usage = usage
        self.flags = [word for word in words if word.startswith("-")]
        self.metavar = None if words[-1] in self.flags else words[-1].removesuffix("...")
        self.negation = next((each for each in self.flags if each.startswith("--no-")), None)
        self.repeats = usage.endswith(("...", "...]"))
        self.is_required = not self.flags and not usage.startswith(("[", "CMD"))


class Option(Usage):
    """`scope` lists where it applies besides `add`: run, edit, clone and the settings' defaults.

    What can be edited can be changed in a clone.
    """

    def __init__(
        self, name: str, usage: str, parse: Callable[[object], object], scope: str, help: str
    ) -> None:
        last = usage.rpartition(" ")[2]
        super().__init__(f"{usage} --no-{last[2:]}" if parse is values.switch else usage)
        self.name, self.parse, self.help = name, parse, help
        self.flag = self.flags[-1 - bool(self.negation)]
        self.scope = {"add", *scope.replace("edit", "edit clone").split()}


# These two import what `tsq add` can seldom afford to.
def _parameters(value: object) -> dict[str, list[str]]:
    from tsq.core.sweep.members import parse_parameters

    return parse_parameters(value)


def sbatch_options(value: object) -> list[str]:
    from tsq.core.slurm.translation import check_option

    return [check_option(each) for each in values.texts(value)]


_ALL = "run edit defaults"
_MAX = values.MAX_INTEGER

# fmt: off
OPTIONS = {option.name: option for option in [
    Option("gpus", "-G --gpus N", values.integer(0, 4096), _ALL,
           "GPUs wanted (0)."),
    Option("vram", "--vram SIZE", values.vram, _ALL,
           "Memory needed on each GPU, which the job may then share; or auto, to measure it."),
    Option("gpu_type", "--gpu-type TEXT", values.text, _ALL,
           "Choose only among the GPUs whose name holds this."),
    Option("gpu_ids", "--gpu-ids LIST", values.gpu_list, "run edit",
           "Choose only among these GPUs."),
    Option("ram", "--ram SIZE", values.memory, _ALL,
           "Host memory: wait until there is so much, and stop beyond it."),
    Option("slots", "-N --slots N", values.integer(0), _ALL,
           "Slots taken (0 with a GPU and no group, else 1)."),
    Option("group", "--group NAME", values.group, "run edit",
           "Take a slot in this pool, and not in the queue's own."),
    Option("preemptible", "--preemptible", values.switch, "edit",
           "Use GPUs that nobody else wants, and be requeued when they do."),
    Option("name", "-n --name TEXT", values.name, "run edit",
           "A name to use in place of the id."),
    Option("priority", "-p --priority N", values.integer(-_MAX), _ALL,
           "A higher priority goes first (0)."),
    Option("hold", "--hold", values.switch, "run edit",
           "Do not start until released."),
    Option("at", "--at TIME", values.moment, "run edit",
           "Do not start before 22:00, +2h or an ISO 8601 time."),
    Option("shell", "--shell", values.switch, "run edit",
           "The command is one line for bash."),
    Option("cwd", "--cwd DIR", values.text, "run edit",
           "Run in this directory."),
    Option("env", "-e --env K=V...", values.environment, "run edit",
           "Set a variable."),
    Option("snapshot", "--snapshot", values.switch, "run edit",
           "Run from a copy of the git work tree as it is now."),
    Option("after", "--after JOB...", values.comma_list, "run edit",
           "Start once these succeeded; else be skipped."),
    Option("after_any", "--after-any JOB...", values.comma_list, "run edit",
           "Start once these ended."),
    Option("after_each", "--after-each JOB", values.comma_list, "",
           "One job for each member of that sweep, with its parameters, after it alone."),
    Option("ready", "--ready REGEX", values.sign_of_life, "edit",
           "It is a server, and ready once its output matches."),
    Option("needs", "--needs JOB", values.comma_list, "run clone",
           "Start once that server is ready. It is stopped after the last such job."),
    Option("param", "--param K=A,B...", _parameters, "clone",
           "One job for each value of {K}; K=1..20 and K=0..100..10 are ranges."),
    Option("from_file", "--from FILE", values.text, "",
           "One job for each shell line of the file, or of stdin with -."),
    Option("max_parallel", "--max-parallel N", values.integer(0), "edit",
           "Run at most so many of the sweep at once."),
    Option("max_failures", "--max-failures N", values.integer(0), "edit",
           "Hold the rest of the sweep once so many have failed."),
    Option("once", "--once", values.switch, "clone",
           "Leave out a job that waits, runs or has succeeded already."),
    Option("retries", "--retries N", values.integer(0, 1000), "edit defaults",
           "Further attempts after a failure, with a growing delay."),
    Option("timeout", "--timeout D", parse_duration, _ALL,
           "Stop after running so long."),
    Option("stall", "--stall D", parse_duration, _ALL,
           "Stop after being silent so long."),
    Option("gpu_idle", "--gpu-idle D", parse_duration, _ALL,
           "Stop after leaving its GPUs idle so long."),
    Option("fail_on", "--fail-on REGEX", values.pattern, _ALL,
           "Stop when the output matches."),
    Option("fail_fast", "--fail-fast", values.switch, _ALL,
           "Stop at an uncaught traceback, or a fatal CUDA, NCCL or torchrun error."),
    Option("stop_signal", "--stop-signal SIG", values.stop_signal, _ALL,
           "The signal that asks the job to stop (TERM)."),
    Option("grace", "--grace D", parse_duration, _ALL,
           "Time to save its work after that signal (30s)."),
    Option("max_log", "--max-log SIZE", values.log_size, _ALL,
           "Keep the start and the end of a log that outgrows this."),
    Option("tty", "--tty", values.switch, "run edit",
           "Give it a terminal, for programs that draw only on one."),
    Option("on_finish", "--on-finish CMD", values.text, _ALL,
           "A shell line to run when the job has ended."),
    Option("notify", "--notify", values.switch, _ALL,
           "Send a message when the job, or the whole sweep, has ended."),
    Option("backend", "--backend local|slurm", values.choice("local", "slurm"), "edit",
           "Where it runs (local)."),
    Option("sbatch", "--sbatch OPT...", sbatch_options, "edit",
           "An option for sbatch, as in --sbatch=--mem=32G."),
]}
# fmt: on

NO_GPU_HINT = "this job gets no GPU; add -G 1 for one, or -G 0 to silence this"
# Those whose values are other jobs.
JOB_OPTIONS = ("after", "after_any", "after_each", "needs")


def parse_options(given: Mapping[str, object], command: str = "add") -> Options:
    """Check and normalise what was given. None stands for an option that was not."""
    options = {}
    for name, value in given.items():
        if value is None:
            continue
        if name not in OPTIONS:
            from tsq.core.text import suggest

            raise UsageError(f"unknown option {name!r}{suggest(name, OPTIONS)}")
        option = OPTIONS[name]
        if command not in option.scope:
            raise UsageError(f"{option.flag} does not apply to {command}; use it with add")
        try:
            options[name] = option.parse(value)
        except ValueError as error:
            raise UsageError(f"{option.flag}: {error}") from None
    return options
