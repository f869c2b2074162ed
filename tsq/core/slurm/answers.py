"""Reads what squeue and sbatch print. An answer that cannot be read means unknown, never gone."""

import re

from tsq.core.slurm.translation import SlurmJob
from tsq.core.text import inert

SQUEUE_FIELDS = "JobID:|,State:|,exit_code:|,NodeList:|,Name:|,Reason:|"
_LINE = re.compile(r" *(\d[^|]*)\|([A-Z_]+)\|([^|]*)\|([^|]*)\|([^|]*)\|(.*)\| *")
# Refusals that are about the moment, not the job. After some of them, the job exists all the same.
_TRANSIENT = re.compile(
    r"unable to contact|timed out|zero bytes were transmitted|connection (?:failure|refused)"
    r"|standby mode|rate limit|temporarily|try again|maxjobcount|submissions disabled"
    r"|required partition not available|required node not available"
    # The line that names a limit, since the sentence after it lists every kind.
    r"|\b(?:qos|assoc|max)\w*submit",
    re.IGNORECASE,
)


def _exit_code(field: str) -> int | None:
    """`7:0` since 23.02, and before that the raw wait status."""
    if not (match := re.fullmatch(r"([0-9]{1,10})(:[0-9]+)?", field)):
        return None
    return int(match[1]) if match[2] else int(match[1]) >> 8


class Listing:
    """One answer of squeue."""

    def __init__(self, output: str, asked_at: float) -> None:
        self.asked_at = asked_at
        # While there is such a line, any job that seems to be absent may be on it.
        self.unreadable: str | None = None
        self._jobs: dict[str, SlurmJob] = {}
        for line in filter(str.strip, output.split("\n")):
            if match := _LINE.fullmatch(line):
                number, state, status, node, name, reason = map(inert, match.groups())
                job = SlurmJob(number, state, _exit_code(status), node, reason)
                self._jobs[number] = self._jobs[f"name {name}"] = job
            else:
                self.unreadable = inert(line[:100])

    def find(self, number: str | None, name: str) -> SlurmJob | None:
        return self._jobs.get(number or f"name {name}")


def sbatch_words(errors: str) -> str:
    said = re.sub(r"sbatch: (error: )?", "", errors).strip()
    return inert("; ".join(said.splitlines()))[-500:] or "it submitted nothing"


def sbatch_refusal(status: int, errors: str) -> str | None:
    """None if sbatch took the job, or might at another moment."""
    if status < 0 or "to start at" in errors or _TRANSIENT.search(errors):
        return None
    return f"sbatch refused it: {sbatch_words(errors)}"


def may_blame_drained_nodes(refusal: str) -> bool:
    """`--test-only` says this of drained nodes too, where a real sbatch would queue the job."""
    return "Requested node configuration is not available" in refusal


def all_nodes_are_up(sinfo_states: str) -> bool:
    states = sinfo_states.split()
    return bool(states) and set(states) <= {"idle", "alloc", "mix", "comp", "plnd", "mix-"}
