"""For both command lines: stdout is for results, and stderr for one line at a time from tsq."""

from __future__ import annotations

import os
import sys

from tsq.core.errors import TsqError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable


def say(message: object) -> None:
    from tsq.core.text import inert

    print(f"tsq: {inert(str(message))}", file=sys.stderr, flush=True)


def print_lines(lines: Iterable[object]) -> None:
    sys.stdout.write("".join(f"{line}\n" for line in lines))


def print_json(value: object) -> None:
    import json

    print(json.dumps(value, indent=2 if sys.stdout.isatty() else None))


def print_json_list(values: Iterable[object]) -> None:
    """As `print_json` would, but one at a time."""
    import json

    is_spread, before = sys.stdout.isatty(), "["
    for value in values:
        text = json.dumps([value], indent=2)[1:-2] if is_spread else json.dumps(value)
        sys.stdout.write(before + text)
        before = "," if is_spread else ", "
    print("[]" if before == "[" else "\n]" if is_spread else "]")


def copy_out(chunks: Iterable[bytes]) -> None:
    for chunk in chunks:
        sys.stdout.buffer.write(chunk)
        sys.stdout.buffer.flush()


def wants_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.getenv("TERM") != "dumb"


def terminal_width(descriptor: int = 1) -> int | None:
    """None when the output goes to a file or a pipe, and need not fit anything."""
    if (columns := os.environ.get("COLUMNS", "")).isdecimal() and int(columns):
        return int(columns)
    try:
        return os.get_terminal_size(descriptor).columns or 80
    except OSError:
        return None


def run_command(command: Callable[[], int], on_error: Callable[[Exception], int]) -> int:
    """Ends as a Unix tool does: no traceback, and not a word about a closed pipe."""
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:  # Closed by the shell; the next file opened would take it.
            os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
            setattr(sys, name, os.fdopen(descriptor, "w" if descriptor else "r"))
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        status = command()
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return 130
    except TsqError as error:
        return on_error(error)
    except OSError as error:
        # Python would try stdout again on its way out, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return 0 if isinstance(error, BrokenPipeError) else on_error(error)
