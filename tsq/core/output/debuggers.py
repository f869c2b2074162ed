"""Tells whether a job has ended because a debugger asked for a command, and found no keyboard."""

import re

from tsq.core.job.record import Outcome

# Up to Python 3.13, `breakpoint()` then raises this.
_EXCEPTION = re.compile(rb"(?m)^(?:\[rank\d+\]: )?(?:bdb\.)?BdbQuit\s*$")
_LAST_PROMPT = re.compile(
    rb"(?m)^(?:\(Pdb\+*\)|ipdb>)\s*(?:Quitting pdb.*|Exiting Debugger\.)?\s*\Z"
)
# With `-c continue`, pdb runs the program to its end before it asks.
_RAN_TO_ITS_END = re.compile(rb"The program (?:finished|exited via sys\.exit)")


def quit_a_debugger(last_output: bytes, ending: Outcome) -> bool:
    if b"db" not in last_output:
        return False
    if ending.exit_code != 0 and _EXCEPTION.search(last_output):
        return True
    return bool(_LAST_PROMPT.search(last_output)) and not _RAN_TO_ITS_END.search(last_output)
