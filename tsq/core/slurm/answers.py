"""Reads what squeue, sbatch and sinfo print.

A job's state is unknown when the answer cannot be read. That never means that the job is gone.
"""

import re

from tsq.core.slurm.translation import SlurmJob
from tsq.core.text import inert

SQUEUE_FIELDS = "JobID:|,State:|,exit_code:|,NodeList:|,Name:|,Reason:|"
# A line with those fields: `41|FAILED|7:0|node1|tsq-3|NonZeroExitCode|`
_SQUEUE_LINE = re.compile(
    r" *(?P<number>\d[^|]*)\|"
    r"(?P<state>[A-Z_]+)\|"
    r"(?P<exit_code>[^|]*)\|"
    r"(?P<node>[^|]*)\|"
    r"(?P<name>[^|]*)\|"
    r"(?P<reason>.*)\| *"
)
# Refusals that are about the moment, not the job. After some of them, the job exists all the same.
_TRANSIENT = re.compile(
    # The controller is out of reach: `Socket timed out on send/recv operation`
    r"unable to contact|timed out|zero bytes were transmitted|connection (?:failure|refused)"
    # It takes no jobs just now: `Resource temporarily unavailable`
    r"|standby mode|rate limit|temporarily|try again|maxjobcount|submissions disabled"
    r"|required partition not available|required node not available",
    re.IGNORECASE,
)
# The user has too many jobs: `QOSMaxSubmitJobPerUserLimit`
# Only that line tells, since the sentence after it lists every kind of limit.
_SUBMIT_LIMIT = re.compile(r"(?im)^(?:sbatch: error: )?(?:qos|assoc|max)\w*submit\w*$")
_PASSED_THE_TEST = re.compile(r"(?m)^sbatch: Job \d+ to start at .*$")
# sinfo's words for a node that can take jobs, now or once its present ones end.
_STATES_OF_A_WORKING_NODE = {"idle", "alloc", "mix", "comp", "plnd", "mix-"}
_LONGEST_QUOTED_LINE = 100
_LONGEST_QUOTED_REFUSAL = 500


def _exit_code(field: str) -> int | None:
    """Read squeue's exit code: "7:0" since Slurm 23.02, and before that the raw wait status."""
    match = re.fullmatch(r"(?P<number>[0-9]{1,10})(?P<signal>:[0-9]+)?", field)
    if not match:
        return None
    number = int(match["number"])
    if match["signal"]:
        return number
    return number >> 8  # A wait status has the signal in its lowest byte, and the code above it.


class Listing:
    """One answer of squeue, in which jobs can be looked up."""

    def __init__(self, output: str, asked_at: float) -> None:
        self.asked_at = asked_at
        # A line that could not be read. While there is one, a job that seems absent may be on it.
        self.unreadable: str | None = None
        self._by_number: dict[str, SlurmJob] = {}
        self._by_name: dict[str, SlurmJob] = {}
        for line in output.split("\n"):
            if match := _SQUEUE_LINE.fullmatch(line):
                number, state, exit_code, node, name, reason = map(inert, match.groups())
                job = SlurmJob(number, state, _exit_code(exit_code), node, reason)
                self._by_number[number] = job
                self._by_name[name] = job
            elif line.strip():
                self.unreadable = inert(line[:_LONGEST_QUOTED_LINE])

    def find(self, number: str | None, name: str) -> SlurmJob | None:
        """Look a job up by Slurm's number for it, or by its name if the number is not known."""
        return self._by_number.get(number) if number else self._by_name.get(name)


def sbatch_words(errors: str) -> str:
    """Return what sbatch wrote to stderr as one line that is safe to print."""
    message = re.sub(r"sbatch: (error: )?", "", errors).strip()
    line = inert("; ".join(message.splitlines()))
    return line[-_LONGEST_QUOTED_REFUSAL:] or "it submitted nothing"


def sbatch_refusal(status: int, errors: str) -> str | None:
    """Return why sbatch refused a job for good, or None if it took it or might take it later."""
    was_killed = status < 0
    # A site's plugin may say anything, such as "try again". Slurm's own verdict comes last.
    verdict = errors.strip().rpartition("\n")[2]
    is_passing = _TRANSIENT.search(verdict) or _SUBMIT_LIMIT.search(errors)
    if was_killed or is_passing or _PASSED_THE_TEST.search(errors):
        return None
    return f"sbatch refused it: {sbatch_words(errors)}"


def sbatch_remarks(errors: str) -> str | None:
    """Return what sbatch, or a site's plugin, has said of a job that it did not refuse for good."""
    said = _PASSED_THE_TEST.sub("", errors)
    return f"sbatch says: {sbatch_words(said)}" if said.strip() else None


def may_blame_drained_nodes(refusal: str) -> bool:
    """Tell whether `sbatch --test-only` may have refused only because some nodes are drained.

    A real sbatch would then queue the job.
    """
    return "Requested node configuration is not available" in refusal


def all_nodes_are_up(sinfo_states: str) -> bool:
    """Tell whether sinfo lists some nodes, and none that is down or drained."""
    states = sinfo_states.split()
    return bool(states) and set(states) <= _STATES_OF_A_WORKING_NODE
