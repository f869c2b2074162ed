"""Turns a task-spooler submission into a tsq job."""

import os
import subprocess
from typing import Any, NamedTuple

from tsq.api.records import Job
from tsq.attempt.directory import Attempt
from tsq.client.wait import wait_for_hooks
from tsq.core import values
from tsq.core.errors import TsqError
from tsq.core.text import quote, to_text
from tsq.protocol.messages import FrontEnd
from tsq.ts.arguments import Call, number
from tsq.ts.messages import warn
from tsq.ts.rows import Rows, level
from tsq.ts.spool import Spool

SENDMAIL = "/usr/sbin/sendmail"
# What `rows.level` does, for a hook's shell.
_LEVEL = "level=$(( (${TSQ_EXIT_CODE:-255} + 128) % 256 - 128 ))"


class _Parents(NamedTuple):
    """The jobs that a submission depends on."""

    named: list[int]  # As they were typed.
    existing: list[int]  # Those of them that the queue has.


def visible_devices(spool: Spool) -> list[str] | None:
    """Return the cards that TS_VISIBLE_DEVICES allows, or None if it is not set."""
    listing = spool.state["env"].get("TS_VISIBLE_DEVICES")
    if listing is None:
        return None
    if not listing.strip():
        raise TsqError("TS_VISIBLE_DEVICES is empty, so no GPU job could ever start.")
    return str(listing).split(",")


def _gpu_options(call: Call, spool: Spool) -> dict[str, Any]:
    if "-g" in call.flags:
        try:
            cards = values.gpu_list(call.flags["-g"])
        except ValueError as error:
            raise TsqError(f"-g takes GPU indices here, and gzip is -z: {error}") from None
        return {"gpus": len(cards), "gpu_ids": cards}
    gpus = number(call.flags.get("-G", "0"))
    return {"gpus": gpus, "gpu_ids": visible_devices(spool) if gpus else None, "vram": 0}


def _variables(call: Call, wants_gpus: bool) -> dict[str, str | None]:
    """Return the variables that a job would see under ts, which win over those that tsq sets."""
    if not call.fork:
        inherited = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "PYTHONUNBUFFERED")
        return {name: os.environ.get(name) for name in inherited}
    if wants_gpus:
        return {"PYTHONUNBUFFERED": "1"}
    return {"PYTHONUNBUFFERED": "1", "CUDA_VISIBLE_DEVICES": "-1"}


def _parents(call: Call, spool: Spool) -> _Parents | None:
    """Return the jobs that the last of -d, -D and -W names, or None if there is no such flag."""
    flags = [flag for flag in call.flags if flag in ("-d", "-D", "-W")]
    if not flags:
        return None
    if flags[-1] == "-d":
        rows = Rows(spool, call.fork).everything
        removed = spool.state["removed"]
        ids = [row.job.id for row in rows if row.has_started or row.job.id not in removed]
        newest = [max(ids)] if ids else []
        return _Parents(named=newest, existing=newest)
    words = call.flags[flags[-1]].split(",")
    if not call.fork:
        words = words[:1]
    named = [number(word) for word in words]
    return _Parents(named, existing=sorted(set(named).intersection(spool.queue.ids())))


def _mail_step(call: Call, command: str) -> str:
    """Return the shell command that mails a job's log, as -m asks."""
    if "-n" in call.flags or "-z" in call.flags:
        raise TsqError("Wrong usage: -m needs the plain log, so not -n or gzip.")
    if not os.access(SENDMAIL, os.X_OK):
        warn(f"-m: there is no {SENDMAIL}, so no mail will be sent; see tsq add --notify")
    to = quote(os.environ.get("TS_MAILTO") or os.environ.get("USER") or "nobody")
    template = r"'Subject: ts job %s ended with level %s\n\n%s\n\n'"
    head = f'printf {template} "$TSQ_JOB_ID" "$level" {command}'
    return f'{{ {head}; cat "$TSQ_LOG"; }} | {SENDMAIL} -oi -- {to}'


def _on_finish(call: Call) -> str:
    """Return the hook that does what TS_ONFINISH and -m ask, or "" if neither is given."""
    command = quote(" ".join(call.command))
    steps = []
    if program := os.environ.get("TS_ONFINISH"):
        step = f'{quote(program)} "$TSQ_JOB_ID" "$level"'
        if "-n" not in call.flags:
            step += f' "$TSQ_LOG" {command}'
        steps.append(step)
    if "-m" in call.flags:
        steps.append(_mail_step(call, command))
    if not steps:
        return ""
    # ts calls no hook for a job that never ran.
    return "; ".join(['[ -n "$TSQ_LOG" ] || exit 0', _LEVEL, *steps])


def _link_path(call: Call, spool: Spool) -> str | None:
    """Return where -O or --set_logdir wants the log. It gets a link, as logs never move."""
    if "-n" in call.flags or not ("-O" in call.flags or spool.state["logdir"]):
        return None
    path = f"{log_directory(spool)}/{call.flags.get('-O', 'ts-out')}.{os.urandom(3).hex()}"
    if not os.access(os.path.dirname(path), os.W_OK):
        raise TsqError(f"Cannot write a log in {os.path.dirname(path)}.")
    return path


def log_directory(spool: Spool) -> str:
    return str(spool.state["logdir"] or spool.state["env"].get("TMPDIR") or "/tmp")


def _tags(call: Call, spool: Spool) -> dict[str, Any]:
    """Return what must be stored with a job for it to be listed as ts would list it."""
    tags: dict[str, Any] = {
        "label": call.flags.get("-L"),
        "no_output": "-n" in call.flags,
        "lock_only": "-n" in call.flags and "-f" in call.flags,
        "pinned": "-g" in call.flags,
        "link": _link_path(call, spool),
    }
    if line := os.environ.get("TS_ENV"):
        printed = subprocess.run(line, shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        tags["environment"] = to_text(printed.stdout)
    return tags


def _name(label: str | None) -> str | None:
    """Return the label as a name for `tsq list`, or None if tsq would not take it as one."""
    try:
        return values.name(label)
    except ValueError:
        return None


def conclude(spool: Spool, job: Job, *, explain: bool = True) -> int:
    """Wait for a job and its hook, and return its exit status.

    Warn of what tsq did that ts would not have done.
    """
    job = spool.queue.wait(job)
    wait_for_hooks(spool.queue.home, [job.id])
    if explain and job.cause == "launch":
        warn(job.reason or "")
    if job.exit_code is not None and (ended := spool.queue.show(job)["leftovers"]):
        warn(f"ended what job {job.id} left running: {'; '.join(ended)}")
    return level(job) % 256


def submit(call: Call, spool: Spool) -> int:
    """Add the job that a command line describes, and with -f run it here. Return the status."""
    if "-z" in call.flags:
        warn("logs are not compressed; read this one with cat or zcat -f")
    home = spool.queue.home
    tags = _tags(call, spool)
    options = _gpu_options(call, spool)
    options["on_finish"] = _on_finish(call)
    options["name"] = _name(tags["label"])
    options["slots"] = max(0, number(call.flags.get("-N", "1")))
    never_runs = False
    if parents := _parents(call, spool):
        tags["parents"] = parents.named
        must_succeed = "-W" in call.flags or not call.fork
        options["after" if must_succeed else "after_any"] = parents.existing or None
        # Debian's skips a job whose parent does not exist. Held, it cannot start meanwhile.
        never_runs = not call.fork and parents.named != parents.existing
        options["hold"] = never_runs
    front_end: FrontEnd = {
        "tags": tags,
        "env": _variables(call, bool(options["gpus"])),
        "split_stderr": "-E" in call.flags and "-n" not in call.flags,
    }

    def add(fields: FrontEnd) -> int:
        # Verbatim, as ts has no defaults, and queues anything to fail or to wait.
        sent = spool.queue.submit(call.command, options, front_end=fields, verbatim=True)
        job: int = sent["ids"][0]
        if never_runs:
            spool.queue.kill(job)
        if link := tags["link"]:
            attempt = Attempt(home, job, 1)
            os.symlink(attempt.log, link)
            if front_end["split_stderr"]:
                os.symlink(attempt.error_log, f"{link}.e")
        if "-n" not in call.flags:
            print(job, flush=True)
        return job

    if "-f" not in call.flags:
        add(front_end)
        return 0
    from tsq.client.add import foreground
    from tsq.runner.handover import Foreground

    with foreground.place_in_the_queue(home) as waiter:
        job = add({**front_end, "waiter": waiter})
        if claim := foreground.wait_until_due(home, job):
            foreground.run(claim, Foreground(echo="-n" in call.flags))
    return conclude(spool, spool.queue.job(job))
