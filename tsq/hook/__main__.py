"""Runs the hook that stdin describes. On failure it prints why and exits with 1.

It keeps its own time limit, so that one is kept even if the daemon dies.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
from typing import Any

from tsq.attempt.log import LogReader
from tsq.core.job.record import SHELL
from tsq.core.output.lines import lines_of, shorten
from tsq.core.units import format_duration
from tsq.home import contexts
from tsq.home.paths import Home
from tsq.home.programs import HOOK_BEGAN
from tsq.linux.process import set_name

_LINES_IN_MESSAGE = 15  # For a released daemon, which does not say.


def _run_line(hook: dict[str, Any]) -> str | None:
    context = contexts.load(Home(), hook["context"])
    if context is None:
        return "the job's environment is missing"
    merged = {**context.env, **hook["env"]}
    # A file, since something that it leaves running would hold a pipe open.
    with tempfile.TemporaryFile() as output:
        status = subprocess.call(
            [*SHELL, hook["line"]],
            env={name: value for name, value in merged.items() if value is not None},
            cwd=hook["cwd"] if os.path.isdir(hook["cwd"]) else "/",
            umask=context.umask,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
        output.seek(max(0, os.fstat(output.fileno()).st_size - 4096))
        last_words = lines_of(output.read())[-1:]
    return ": ".join([f"exited with code {status}", *map(shorten, last_words)]) if status else None


def _send_message(hook: dict[str, Any]) -> str | None:
    try:
        import apprise
    except ImportError:
        return "Apprise is not installed; install tsq with its notify extra"
    body = hook["body"]
    if hook.get("log") and (wanted := hook.get("log_lines", _LINES_IN_MESSAGE)):
        with LogReader(hook["log"]) as log:
            lines = lines_of(b"".join(log.last_lines(wanted))[-32768:])[-wanted:]
        body = "\n".join([body, "", *(shorten("│ " + line) for line in lines)]).strip()
    # An address often holds a secret, so a failure names it by its place in the list.
    failed = []
    for place, url in enumerate(hook["urls"], start=1):
        service = apprise.Apprise()
        text = apprise.NotifyFormat.TEXT
        if not (service.add(url) and service.notify(body, title=hook["title"], body_format=text)):
            failed.append(str(place))
    return f"could not send to address {', '.join(failed)} of [notify] urls" if failed else None


def main() -> int:
    set_name("tsq-hook")
    print(HOOK_BEGAN, flush=True)
    hook = json.load(sys.stdin)

    def give_up(*_: object) -> None:
        print(f"took over {format_duration(hook['timeout'])}", file=sys.stderr, flush=True)
        os.killpg(os.getpid(), signal.SIGKILL)

    signal.signal(signal.SIGALRM, give_up)
    signal.setitimer(signal.ITIMER_REAL, hook["timeout"])
    if failure := _run_line(hook) if "line" in hook else _send_message(hook):
        print(failure, file=sys.stderr)
    return int(bool(failure))


if __name__ == "__main__":
    sys.exit(main())
