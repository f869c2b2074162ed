"""Runs a command line for the hosts that `-H` or `TSQ_HOST` names."""

import os
from collections.abc import Callable

from tsq.api.hosts import Host, configured
from tsq.cli.hosts.arguments import FOR_SEVERAL, command_in, values_in
from tsq.core.errors import UsageError
from tsq.home.paths import settings_path

_RUN_HERE = ("add", "sweep", "clone", "edit", "retry", "wait", "tail", "log", "files")
_FOR_ANY = ("add", "sweep", "run")


def _named(hosts: str) -> list[Host]:
    names = list(configured()) if hosts in ("all", "any") else hosts.split(",")
    if not names:
        raise UsageError(f"-H {hosts} needs a section such as [hosts.gpu1] in {settings_path()}")
    return [Host(name, is_unattended=True) for name in dict.fromkeys(names)]


def _with_plain_ids(hosts: str, words: list[str]) -> tuple[str, list[str]]:
    """If every job is named as in `gpu1:7`, with one host, return that host and plain ids."""
    values = values_in(words)
    jobs = values.get("jobs") or [values.get("job") or ""]
    owner, *others = {job.rpartition(":")[0] for job in jobs}
    if others or owner not in (configured() if hosts == "all" else hosts.split(",")):
        return hosts, words
    if (hosts == "all" or "," in hosts) and command_in(words) in FOR_SEVERAL:
        return hosts, words
    return owner, [word.removeprefix(f"{owner}:") if word in jobs else word for word in words]


def run_for(hosts: str, words: list[str], run_here: Callable[[list[str]], int]) -> int:
    """`run_here` runs a command line in this process."""
    command = command_in(words)
    if command == "api" or command.startswith(("-H", "--host")):
        raise UsageError(f"-H cannot go with {command}; for several hosts, write -H A,B")
    is_about_this_tsq = command.startswith("-") and command not in ("-V", "--version")
    if is_about_this_tsq or words[1:] in (["-h"], ["--help"]):
        return run_here(words)
    if hosts != "any" and command not in _FOR_ANY and any(":" in word for word in words):
        hosts, words = _with_plain_ids(hosts, words)
    if hosts == "any":
        from tsq.cli.hosts.choosing import soonest

        if command not in _FOR_ANY:
            raise UsageError(f"-H any is for {', '.join(_FOR_ANY)}; name a host, or use -H all")
        hosts = soonest(_named(hosts), words).name
    elif hosts == "all" or "," in hosts:
        from tsq.cli.hosts import several

        return several.run(_named(hosts), words)
    host = Host(hosts)
    if command == "plot":  # It is drawn here, where the file is wanted.
        from tsq.cli.hosts import several

        return several.run([host], words, are_named=False)
    if command in _RUN_HERE:
        os.environ["TSQ_HOST"] = host.name
        return run_here(words)
    if command == "doctor":
        from tsq.cli.hosts.checking import check_the_way

        if not check_the_way(host, quietly="--json" in words):
            return 1
    from tsq.cli.hosts.session import run_there

    return run_there(host, words)
