"""Puts the typer commands together."""

from typing import Annotated

import typer

from tsq import __version__
from tsq.cli import job_commands, listing, queue_commands
from tsq.core.errors import UsageError

app = typer.Typer(
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.add_typer(job_commands.commands)
app.add_typer(queue_commands.commands)
app.add_typer(queue_commands.gpu_commands, name="gpus")
app.add_typer(queue_commands.daemon_commands, name="daemon")
app.add_typer(queue_commands.service_commands, name="service")


@app.callback(invoke_without_command=True)
def tsq(
    context: typer.Context,
    version: Annotated[bool, typer.Option("-V", "--version", help="Print the version.")] = False,
) -> None:
    """A GPU-aware job queue. With no command, it lists the jobs.

    \b
    Examples:
      tsq add -G 1 python train.py   queue a job that needs one GPU
      tsq list                       see what runs, and why the rest waits
      tsq tail 1                     follow its log

    See tsq COMMAND --help, and man tsq.
    """
    if version:
        print(f"tsq {__version__}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        listing.print_overview()


def run(words: list[str]) -> int:
    try:
        status = app(words, prog_name="tsq", standalone_mode=False)
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        message = " ".join(error.format_message().split()).removesuffix(".")
        raise UsageError(
            f"{message}; see {context.command_path if context else 'tsq'} --help"
        ) from None
    return status or 0
