"""Runs the hook that a JSON object on stdin describes: an `--on-finish` line, or a message.

On failure it prints why, and exits with 1. It keeps its own time limit, so that the limit holds
even if the daemon dies.
"""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from typing import Any

from tsq.attempt.log import LogReader
from tsq.core.job.record import SHELL
from tsq.core.output.lines import lines_of, shorten
from tsq.core.secrets import mask, secrets_in
from tsq.core.units import KIB, format_duration
from tsq.home import contexts
from tsq.home.paths import Home
from tsq.home.programs import HOOK_BEGAN
from tsq.hook.fitting import fitted
from tsq.linux.process import set_name
from tsq.snapshot import use
from tsq.snapshot.copy import Copy

# Only so much is read from the end of a line's own output, and from the end of a job's log.
_OUTPUT_BYTES = 4 * KIB
_LOG_BYTES = 32 * KIB
# A word that follows `source`, or that ends as a shell script or a file of variables does.
_SCRIPT = re.compile(r"(?<=\bsource )[\w./~-]+|(?<![\w./~-])[\w./~-]*\.(?:sh|env)\b")


def _run_line(hook: dict[str, Any]) -> str | None:
    """Run an `--on-finish` line in its job's environment. Return what went wrong, if anything."""
    context = contexts.load(Home(), hook["context"])
    if context is None:
        return "the job's environment is missing"
    env = {**context.env, **hook["env"]}  # None stands for a variable to unset.
    # The output goes to a file, since a process that the line leaves behind would keep a pipe open.
    with tempfile.TemporaryFile() as output:
        status = subprocess.call(
            [*SHELL, hook["line"]],
            env={name: value for name, value in env.items() if value is not None},
            cwd=hook["cwd"] if os.path.isdir(hook["cwd"]) else "/",
            umask=context.umask,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
        if "snapshot" in hook and (copy := Copy.at(f"{Home().snapshots}/{hook['snapshot']}")):
            use.deliver(copy, leaving=None)
        if status == 0:
            return None
        output.seek(max(0, os.fstat(output.fileno()).st_size - _OUTPUT_BYTES))
        lines = lines_of(output.read())
    failure = f"exited with code {status}"
    return f"{failure}: {shorten(lines[-1])}" if lines else failure


def _end_of_log(path: str, line_count: int, secrets: set[str]) -> list[str]:
    """Quote the last lines of a job's log."""
    with LogReader(path) as log:
        end_of_log = b"".join(log.last_lines(line_count))[-_LOG_BYTES:]
    # One line of the log may be many here, since each redrawing of a bar counts.
    return [shorten("│ " + mask(line, secrets)) for line in lines_of(end_of_log)[-line_count:]]


def _room_for_the_body(services: Any, title: str) -> int:
    """Return how many characters these Apprise services all take. Some put the title in there."""
    rooms = [each.body_maxlen - (0 if each.title_maxlen else len(title) + 2) for each in services]
    return int(max(1, min(rooms)))


def _secrets_of(hook: dict[str, Any]) -> set[str]:
    """Return the secrets of a message's job, with those in its scripts and in a `.env` file."""
    secrets = set(hook.get("secrets", ()))
    if context := hook.get("context") and contexts.load(Home(), hook["context"]):
        secrets |= secrets_in((), context.env)
    names = [".env", *_SCRIPT.findall(" ".join(hook.get("argv", ())))] if "cwd" in hook else []
    for path in (os.path.join(hook["cwd"], os.path.expanduser(name)) for name in set(names)):
        if os.path.isfile(path) and os.access(path, os.R_OK):
            with open(path, errors="replace") as file:
                secrets |= secrets_in([file.read(_LOG_BYTES)])
    return secrets


def _send_message(hook: dict[str, Any]) -> str | None:
    """Send a message to each address of the settings. Return what went wrong, if anything."""
    try:
        import apprise
    except ImportError:
        return "Apprise is not installed; install tsq with its notify extra"
    secrets = _secrets_of(hook)
    title, body = mask(hook["title"], secrets), mask(hook["body"], secrets)
    quotes_log = hook.get("log") and hook["log_lines"]
    log = _end_of_log(hook["log"], hook["log_lines"], secrets) if quotes_log else []
    # An address often holds a secret, so a failure names it by its place in the list.
    failed_places = []
    for place, url in enumerate(hook["urls"], start=1):
        service = apprise.Apprise()
        was_sent = service.add(url) and service.notify(
            fitted(body, log, _room_for_the_body(service, title)),
            title=title,
            body_format=apprise.NotifyFormat.TEXT,
        )
        if not was_sent:
            failed_places.append(str(place))
    if failed_places:
        return f"could not send to address {', '.join(failed_places)} of [notify] urls"
    return None


def main() -> int:
    set_name("tsq-hook")
    print(HOOK_BEGAN, flush=True)
    hook = json.load(sys.stdin)

    def give_up(*_: object) -> None:
        print(f"took over {format_duration(hook['timeout'])}", file=sys.stderr, flush=True)
        os.killpg(os.getpid(), signal.SIGKILL)

    signal.signal(signal.SIGALRM, give_up)
    signal.setitimer(signal.ITIMER_REAL, hook["timeout"])
    failure = _run_line(hook) if "line" in hook else _send_message(hook)
    if failure:
        print(failure, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
