"""Writes the output of `tsq` and `tsq-ts`: results on stdout, and tsq's own lines on stderr."""

from __future__ import annotations

import os
import sys

from tsq.core.errors import TsqError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

_STDOUT = 1
_INTERRUPTED = 130  # The status that a shell gives for Ctrl-C.
USUAL_WIDTH = 80  # For a terminal that does not tell its own.


def say(message: object) -> None:
    """Print one line from tsq on stderr, with any control characters made harmless."""
    from tsq.core.text import inert

    print(f"tsq: {inert(str(message))}", file=sys.stderr, flush=True)


def print_lines(lines: Iterable[object]) -> None:
    sys.stdout.write("".join(f"{line}\n" for line in lines))


def print_json(value: object) -> None:
    import json

    print(json.dumps(value, indent=2 if sys.stdout.isatty() else None))


def print_json_list(values: Iterable[object]) -> None:
    """Print a list just as `print_json` would, without holding all of it in memory."""
    import json

    is_indented = sys.stdout.isatty()
    separator = "," if is_indented else ", "
    is_empty = True
    for value in values:
        if is_indented:  # Inside a list it gets the right indent.
            text = json.dumps([value], indent=2).removeprefix("[").removesuffix("\n]")
        else:
            text = json.dumps(value)
        sys.stdout.write(("[" if is_empty else separator) + text)
        is_empty = False
    if is_empty:
        print("[]")
    else:
        print("\n]" if is_indented else "]")


def copy_out(chunks: Iterable[bytes]) -> None:
    for chunk in chunks:
        sys.stdout.buffer.write(chunk)
        sys.stdout.buffer.flush()


def wants_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.getenv("TERM") != "dumb"


def terminal_width(descriptor: int = _STDOUT) -> int | None:
    """Return the width to fit, or None if the output goes to a file or a pipe. COLUMNS wins."""
    columns = os.environ.get("COLUMNS", "")
    if columns.isdecimal() and int(columns) > 0:
        return int(columns)
    try:
        return os.get_terminal_size(descriptor).columns or USUAL_WIDTH
    except OSError:
        return None


def _open_closed_streams() -> None:
    """Put /dev/null in place of a stream that the shell closed, or the next file would take it."""
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
            setattr(sys, name, os.fdopen(descriptor, "r" if name == "stdin" else "w"))


def run_command(command: Callable[[], int], on_error: Callable[[Exception], int]) -> int:
    """Run a command and return its status, with no traceback and no word about a closed pipe."""
    _open_closed_streams()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        status = command()
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return _INTERRUPTED
    except TsqError as error:
        return on_error(error)
    except OSError as error:
        # Python would try stdout again on its way out, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), _STDOUT)
        return 0 if isinstance(error, BrokenPipeError) else on_error(error)
