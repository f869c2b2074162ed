"""Builds the commands as typer has them, for help, completion and errors."""

from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from tsq.cli import grammar
from tsq.cli.commands.list import print_overview
from tsq.cli.grammar import ALIASES
from tsq.cli.parameters import for_typer
from tsq.core.errors import UsageError
from tsq.version import __version__

# The headings of `tsq --help`, each with its commands.
PURPOSES = {
    "Queue jobs": "add run clone sweep retry",
    "Watch them": "list top tail wait exec",
    "See how they went": "report results plot metrics files show log grep",
    "Steer them": "kill requeue signal hold release urgent edit rm clean",
    "Share the machine": "gpus users slots groups",
    "Look after the queue": "pause resume daemon service doctor",
    "For programs": "api",
}
# The commands that have subcommands, each with its help.
_GROUPS = {
    "gpus": grammar.function_of("gpus").__doc__,
    "daemon": "Control the daemon. None of these touches a job.",
    "service": "Run the daemon as a systemd user service.",
}


class _ByPurpose(TyperGroup):
    """The top command, which knows the aliases and lists its commands by purpose."""

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        return super().get_command(ctx, ALIASES.get(cmd_name, cmd_name))

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        def row(name: str) -> tuple[str, str]:
            aliases = [alias for alias, target in ALIASES.items() if target == name]
            names = ", ".join([name, *aliases])
            return f"{names:<16}", self.commands[name].get_short_help_str(formatter.width)

        for purpose, names in PURPOSES.items():
            with formatter.section(purpose):
                formatter.write_dl([row(name) for name in names.split()])


app = typer.Typer(
    cls=_ByPurpose,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _add_commands() -> None:
    groups = {name: typer.Typer(help=help) for name, help in _GROUPS.items()}
    for name in grammar.COMMANDS:
        command, settings = for_typer(grammar.function_of(name))
        group, _, last_word = name.rpartition("_")
        if name in groups:  # `tsq gpus` does something by itself too.
            groups[name].callback(invoke_without_command=True)(command)
        else:
            parent = groups[group] if group else app
            parent.command(last_word, **settings)(command)
    for name, each in groups.items():
        app.add_typer(each, name=name)


_add_commands()


@app.callback(invoke_without_command=True)
def tsq(
    context: typer.Context,
    # `main` has taken this away, unless its value is missing.
    host: Annotated[
        str | None,
        typer.Option(
            "-H", "--host", metavar="HOST", help="Use that machine's queue: A, A,B, all or any."
        ),
    ] = None,
    version: Annotated[bool, typer.Option("-V", "--version", help="Print the version.")] = False,
) -> None:
    """A GPU-aware job queue. With no command, it lists the jobs.

    \b
    Examples:
      tsq add -G 1 python train.py   queue a job that needs one GPU
      tsq list                       see what runs, and why the rest waits
      tsq tail 1                     follow its log
      tsq results --max val_acc      find the best run

    See tsq COMMAND --help, and man tsq.
    """
    if host is not None:
        raise UsageError("give -H once, before all else; for several hosts, write -H A,B")
    if version:
        print(f"tsq {__version__}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        print_overview()


def read(words: list[str]) -> dict[str, Any]:
    """Return the values of a command's parameters, without running it."""
    values: dict[str, Any] = {}
    run(words, values)
    return values


def run(words: list[str], only_read_into: dict[str, Any] | None = None) -> int:
    """Have typer run a command line. Its complaints become one line, in a `UsageError`."""
    try:
        status = app(words, prog_name="tsq", standalone_mode=False, obj=only_read_into)
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        message = " ".join(error.format_message().split()).removesuffix(".")
        see = " See" if message.endswith("?") else "; see"
        path = context.command_path if context else "tsq"
        raise UsageError(f"{message}{see} {path} --help") from None
    return status or 0
