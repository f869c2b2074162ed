"""Runs the examples on a page of the manual."""

import os
import re
import subprocess

from tests.support.harness import ROOT

# One with a here-document, or one whose lines end with backslashes.
COMMAND = r".*<<'END'\n(?s:.*?)\nEND|(?:.*\\\n)*.*"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def replay(page):
    """Run each command of the page's `console` blocks, and yield it once it has run.

    Where the page shows output, the command must print just that. It must succeed, unless the page
    shows it reporting a job that did not. Blocks of any other language are not run.
    """
    sessions = "".join(blocks(page, "console"))
    for command, shown in re.findall(rf"(?m)^\$ ({COMMAND})\n((?:[^$].*\n)*)", sessions):
        done = subprocess.run(["bash", "-c", command], capture_output=True, text=True, timeout=90)
        assert bool(done.returncode) == shown.startswith("tsq: job"), (command, done.stderr)
        # How long the jobs took is up to the machine.
        printed = re.sub("GPU hours.*\n", "", done.stdout) + done.stderr
        printed = printed.replace(os.getcwd(), "/data/demo")
        assert not shown or printed == shown, f"{command}\n{printed}"
        yield command
