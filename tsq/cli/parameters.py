"""Parameters that several typer commands share."""

import inspect
from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypeVar

import typer
from typer.core import TyperCommand

from tsq import console
from tsq.cli.table import clip
from tsq.client.arguments import selectors
from tsq.client.overview import Sweep, overview
from tsq.core.errors import TsqError
from tsq.core.parse.options import OPTIONS, Option
from tsq.core.text import inert
from tsq.home.paths import Home
from tsq.index.access import read_index

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Options end at the first word of the job's command.
TAKES_A_COMMAND = {"allow_interspersed_args": False}


class Plain(TyperCommand):
    """Shows its arguments as they are declared. Typer would add braces, dots and Python types."""

    def _arguments(self) -> list[Any]:
        return [each for each in self.params if each.param_type_name == "argument"]

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *(each.metavar for each in self._arguments())]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        arguments = self._arguments()
        options = (
            each.get_help_record(ctx) for each in self.get_params(ctx) if each not in arguments
        )
        sections = {
            "Arguments": [(each.metavar, each.help) for each in arguments if each.help],
            "Options": list(filter(None, options)),
        }
        for title, rows in sections.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)


class Commands(typer.Typer):
    def command(self, name: str | None = None, **options: Any) -> Callable[[_Function], _Function]:
        options.setdefault("cls", Plain)
        return super().command(name, **options)


class KeepsDashes(Plain):
    """Leaves `--` among the arguments, for a command that must know what came before it."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if "--" in args[:-1]:
            args.insert(args.index("--"), "--")
        return super().parse_args(ctx, args)


def complete_job(incomplete: str) -> list[tuple[str, str]]:
    try:
        rows = overview(Home(), waiting=100, finished=100).rows
    except TsqError:
        return []
    jobs = [(row.example if isinstance(row, Sweep) else row).job for row in rows]
    return [
        (str(job.id), clip(inert(f"{job.state}, {job.name or job.task.command}"), 60))
        for job in jobs
        if str(job.id).startswith(incomplete)
    ]


def job_argument(metavar: str, help: str) -> Any:
    return typer.Argument(
        metavar=metavar, help=help, autocompletion=complete_job, show_default=False
    )


_SELECTORS = "Ids, ranges such as 3-9, names, or quoted patterns such as 'eval*'."
Jobs = Annotated[list[str], job_argument("JOB...", _SELECTORS)]
SomeJobs = Annotated[list[str] | None, job_argument("[JOB...]", _SELECTORS)]
OneJob = Annotated[str, job_argument("JOB...", "A name or an id, then any more ids or ranges.")]
DefaultJob = Annotated[
    str | None, job_argument("[JOB]", "By default the newest running job, else the newest.")
]
Command = Annotated[list[str] | None, typer.Argument(metavar="CMD...", show_default=False)]
NewCommand = Annotated[list[str] | None, typer.Argument(metavar="[-- CMD...]", show_default=False)]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Print the commands; add nothing.")]
InGroup = Annotated[str | None, typer.Option("--group", metavar="NAME", help="Only this group.")]
Since = Annotated[
    str | None, typer.Option(metavar="D", help="Leave out jobs that ended longer ago.")
]
States = Annotated[
    list[str] | None, typer.Option("--state", metavar="STATE", help="Only jobs in this state.")
]


def switch(*flags: str, help: str) -> Any:
    return typer.Option(*flags, help=help, show_default=False)


def _parameter(option: Option, hidden: bool) -> inspect.Parameter:
    kind: Any = bool if option.negation else list[str] if option.repeats else str
    flags = [f"{option.flag}/{option.negation}"] if option.negation else option.flags
    declaration = typer.Option(
        None, *flags, metavar=option.metavar, help=option.help, hidden=hidden, show_default=False
    )
    keyword = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(option.name, keyword, default=declaration, annotation=kind | None)


def with_job_options(function: Callable[..., int]) -> Callable[..., int]:
    """Replace the command's `**given` with the table of options.

    Those that do not apply to it are hidden and not left out, so that the refusal can say why.
    """
    signature = inspect.signature(function)
    *own, _ = signature.parameters.values()
    extra = [_parameter(each, function.__name__ not in each.scope) for each in OPTIONS.values()]
    function.__signature__ = signature.replace(parameters=[*own, *extra])  # type: ignore[attr-defined]
    function.__annotations__ = {each.name: each.annotation for each in (*own, *extra)}
    return function


def mention_left_out(jobs: Sequence[str] | None) -> None:
    """A name that several adds have used is easily taken to mean them all."""
    if jobs:
        with read_index(Home()) as index:
            for note in index.left_out(selectors(jobs)):
                console.say(note)


def typed(given: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in given.items() if value is not None and value != []}
