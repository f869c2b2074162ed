"""Runs the examples on a page of the manual."""

import re
import subprocess

from tests.support.harness import ROOT


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def replay(page):
    """Runs each command, checks any output that the page shows, and yields the command."""
    sessions = "".join(blocks(page, "console"))
    for command, shown in re.findall(r"(?m)^\$ ((?:.*\\\n)*.*)\n((?:[^$].*\n)*)", sessions):
        done = subprocess.run(["bash", "-c", command], capture_output=True, text=True, timeout=90)
        assert bool(done.returncode) == shown.startswith("tsq: job"), (command, done.stderr)
        # How long the jobs took is up to the machine.
        assert not shown or re.sub("GPU hours.*\n", "", done.stdout) + done.stderr == shown
        yield command
