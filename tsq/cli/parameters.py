"""Makes a typer command out of what `cli/grammar.py` declares."""

import inspect
from collections.abc import Callable
from typing import Any

import typer
from typer.core import TyperCommand

from tsq.cli import grammar
from tsq.cli.table import clip
from tsq.client.read.overview import Sweep, overview
from tsq.core.errors import TsqError
from tsq.core.options import GROUPS
from tsq.core.text import inert
from tsq.home.paths import Home


class Plain(TyperCommand):
    """Shows its arguments as they are declared. Typer would add braces, dots and Python types."""

    def _arguments(self) -> list[Any]:
        return [each for each in self.params if each.param_type_name == "argument"]

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *(each.metavar for each in self._arguments())]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """Write the arguments, then a job's options by their groups, and then the rest."""
        arguments = self._arguments()
        sections = {"Arguments": [(each.metavar, each.help) for each in arguments if each.help]}
        sections |= {group: [] for group in GROUPS}
        options = [each for each in self.get_params(ctx) if each not in arguments]
        groups = [getattr(option, "rich_help_panel", None) for option in options]
        title_of_the_rest = "Output" if any(groups) else "Options"
        for option, group in zip(options, groups, strict=True):
            if row := option.get_help_record(ctx):
                flags, help = row
                if group:
                    flags = flags.partition(" / ")[0]  # One sentence below stands for each --no-.
                sections.setdefault(group or title_of_the_rest, []).append((flags, help))
        for title, rows in sections.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)
        if any(groups):
            formatter.write_paragraph()
            formatter.write_text("A job's switch is turned off with --no-, as in --no-notify.")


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


def _declaration(each: grammar.Parameter) -> Any:
    if not each.flags:
        return typer.Argument(
            ... if each.is_required else None,
            metavar=each.usage,
            help=each.help or None,
            autocompletion=complete_job if "JOB" in each.usage and each.help else None,
            show_default=False,
        )
    flags = [flag for flag in each.flags if flag != each.negation]
    flags[-1] += f"/{each.negation}" if each.negation else ""
    return typer.Option(
        each.default,
        *flags,
        metavar=each.metavar,
        help=each.help,
        hidden=each.is_hidden,
        rich_help_panel=each.group,
        min=each.least,
        show_default=bool(each.default),
    )


def for_typer(function: Callable[..., int | None]) -> tuple[Callable[..., int], dict[str, Any]]:
    """A function with the signature that typer reads, and the settings of its command."""
    parameters = grammar.parameters_of(function)

    def command(context: typer.Context, **values: Any) -> int:
        return 0 if context.invoked_subcommand else grammar.call(function, values)

    keyword = inspect.Parameter.KEYWORD_ONLY
    signature = [inspect.Parameter("context", keyword, annotation=typer.Context)]
    for name, each in parameters.items():
        kind: Any = list[str] if each.repeats else each.kind
        declared = _declaration(each)
        signature.append(inspect.Parameter(name, keyword, default=declared, annotation=kind | None))
    command.__signature__ = inspect.Signature(signature)  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in signature}
    command.__doc__ = function.__doc__
    usages = {each.usage for each in parameters.values()}
    return command, {
        "cls": KeepsDashes if grammar.COMMAND_AFTER_JOBS in usages else Plain,
        "context_settings": {"allow_interspersed_args": grammar.COMMAND not in usages},
    }
