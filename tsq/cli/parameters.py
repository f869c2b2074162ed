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

_JOBS_OFFERED = 100  # By completion: so many that wait, and so many that have finished.
_DESCRIPTION_WIDTH = 60


class Plain(TyperCommand):
    """A command whose help shows arguments as declared, without typer's braces and types."""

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
            row = option.get_help_record(ctx)
            if not row:  # It is hidden.
                continue
            flags, help = row
            if group:
                flags, _, _ = flags.partition(" / ")  # One sentence below stands for each --no-.
            sections.setdefault(group or title_of_the_rest, []).append((flags, help))
        for title, rows in sections.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)
        if any(groups):
            formatter.write_paragraph()
            formatter.write_text("A job's switch is turned off with --no-, as in --no-notify.")


class KeepsDashes(Plain):
    """A command that finds `--` among its arguments, to know what came before it."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if "--" in args[:-1]:
            args.insert(args.index("--"), "--")  # Typer drops only the first.
        return super().parse_args(ctx, args)


def complete_job(incomplete: str) -> list[tuple[str, str]]:
    """Return the ids that begin with what was typed, each with a description for the shell."""
    try:
        rows = overview(Home(), waiting=_JOBS_OFFERED, finished=_JOBS_OFFERED).rows
    except TsqError:
        return []
    completions = []
    for row in rows:
        job = row.example.job if isinstance(row, Sweep) else row.job
        if str(job.id).startswith(incomplete):
            description = inert(f"{job.state}, {job.name or job.task.command}")
            completions.append((str(job.id), clip(description, _DESCRIPTION_WIDTH)))
    return completions


def _declaration(each: grammar.Parameter) -> Any:
    """Return typer's declaration of an option or an argument."""
    if not each.flags:
        return typer.Argument(
            ... if each.is_required else None,
            metavar=each.usage,
            help=each.help or None,
            autocompletion=complete_job if "JOB" in each.usage and each.help else None,
            show_default=False,
        )
    flags = [flag for flag in each.flags if flag != each.negation]
    if each.negation:
        flags[-1] += f"/{each.negation}"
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
    """Return a wrapper with the signature that typer reads, and its command's settings."""
    parameters = grammar.parameters_of(function)

    def command(context: typer.Context, **values: Any) -> int:
        if context.invoked_subcommand:  # For `gpus enable`, typer calls `gpus` first.
            return 0
        if context.obj is not None:  # The words are only to be read.
            context.obj.update(values)
            return 0
        return grammar.call(function, values)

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
        "cls": KeepsDashes if grammar.keeps_dashes(usages) else Plain,
        "context_settings": {"allow_interspersed_args": grammar.COMMAND not in usages},
    }
