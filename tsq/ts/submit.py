"""Turns a task-spooler submission into a tsq job."""

import os
import subprocess
from typing import Any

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
_LEVEL = "level=$(( (${TSQ_EXIT_CODE:-255} + 128) % 256 - 128 ))"


def visible_devices(spool: Spool) -> list[str] | None:
    listing = spool.state["env"].get("TS_VISIBLE_DEVICES")
    if listing is not None and not listing.strip():
        raise TsqError("TS_VISIBLE_DEVICES is empty, so no GPU job could ever start.")
    return None if listing is None else str(listing).split(",")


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
    """These win over tsq's own."""
    if call.fork:
        return {"PYTHONUNBUFFERED": "1", **({} if wants_gpus else {"CUDA_VISIBLE_DEVICES": "-1"})}
    inherited = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "PYTHONUNBUFFERED")
    return {name: os.environ.get(name) for name in inherited}


def _parents(call: Call, spool: Spool) -> tuple[list[int], list[int]] | None:
    """The ids as typed, and those of them that were ever issued."""
    flags = [flag for flag in call.flags if flag in ("-d", "-D", "-W")]
    if not flags:
        return None
    if flags[-1] == "-d":
        rows = Rows(spool, call.fork).everything
        ids = [
            row.job.id
            for row in rows
            if row.has_started or row.job.id not in spool.state["removed"]
        ]
        return ([max(ids)],) * 2 if ids else ([], [])
    words = call.flags[flags[-1]].split(",")
    named = [number(word) for word in (words if call.fork else words[:1])]
    return named, sorted(set(named).intersection(spool.queue.ids()))


def _on_finish(call: Call) -> str:
    steps, command = [], quote(" ".join(call.command))
    if program := os.environ.get("TS_ONFINISH"):
        more = "" if "-n" in call.flags else f' "$TSQ_LOG" {command}'
        steps.append(f'{quote(program)} "$TSQ_JOB_ID" "$level"{more}')
    if "-m" in call.flags:
        if "-n" in call.flags or "-z" in call.flags:
            raise TsqError("Wrong usage: -m needs the plain log, so not -n or gzip.")
        if not os.access(SENDMAIL, os.X_OK):
            warn(f"-m: there is no {SENDMAIL}, so no mail will be sent; see tsq add --notify")
        to = quote(os.environ.get("TS_MAILTO") or os.environ.get("USER") or "nobody")
        head = (
            r"printf 'Subject: ts job %s ended with level %s\n\n%s\n\n' " + '"$TSQ_JOB_ID" "$level"'
        )
        steps.append(f'{{ {head} {command}; cat "$TSQ_LOG"; }} | {SENDMAIL} -oi -- {to}')
    # ts calls no hook for a job that never ran.
    return "; ".join(['[ -n "$TSQ_LOG" ] || exit 0', _LEVEL, *steps]) if steps else ""


def _link_path(call: Call, spool: Spool) -> str | None:
    """Logs stay in the queue's directory, and -O and --set_logdir place a link to one."""
    if "-n" in call.flags or not ("-O" in call.flags or spool.state["logdir"]):
        return None
    path = f"{log_directory(spool)}/{call.flags.get('-O', 'ts-out')}.{os.urandom(3).hex()}"
    if not os.access(os.path.dirname(path), os.W_OK):
        raise TsqError(f"Cannot write a log in {os.path.dirname(path)}.")
    return path


def log_directory(spool: Spool) -> str:
    return str(spool.state["logdir"] or spool.state["env"].get("TMPDIR") or "/tmp")


def _tags(call: Call, spool: Spool) -> dict[str, Any]:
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
    """A label that tsq can take as a name becomes one too, for `tsq list`."""
    try:
        return values.name(label)
    except ValueError:
        return None


def conclude(spool: Spool, job: Job, *, explain: bool = True) -> int:
    """The job's status, once its hook has run. Says what tsq did that ts would not have."""
    job = spool.queue.wait(job)
    wait_for_hooks(spool.queue.home, [job.id])
    if explain and job.cause == "launch":
        warn(job.reason or "")
    if job.exit_code is not None and (ended := spool.queue.show(job)["leftovers"]):
        warn(f"ended what job {job.id} left running: {'; '.join(ended)}")
    return level(job) % 256


def submit(call: Call, spool: Spool) -> int:
    if "-z" in call.flags:
        warn("logs are not compressed; read this one with cat or zcat -f")
    tags, home = _tags(call, spool), spool.queue.home
    options = _gpu_options(call, spool) | {
        "on_finish": _on_finish(call),
        "name": _name(tags["label"]),
    }
    options["slots"] = max(0, number(call.flags.get("-N", "1")))
    never_runs = False
    if parents := _parents(call, spool):
        tags["parents"], issued = parents
        strict = "-W" in call.flags or not call.fork
        options["after" if strict else "after_any"] = issued or None
        # Debian's skips a job whose parent does not exist. Held, it cannot start meanwhile.
        options["hold"] = never_runs = not call.fork and tags["parents"] != issued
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
    from tsq.runner.supervisor import Foreground

    with foreground.place_in_the_queue(home) as waiter:
        job = add({**front_end, "waiter": waiter})
        foreground.run_when_due(home, job, Foreground(echo="-n" in call.flags))
    return conclude(spool, spool.queue.job(job))
