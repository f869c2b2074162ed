"""The manual describes today's product, and its commands work."""

import dataclasses
import re
import subprocess
import sys
from pathlib import Path

import typer

from tests.support.harness import ROOT, until
from tsq import Gpu, Job
from tsq.cli.app import app
from tsq.compat.actions import ACTIONS
from tsq.core.parse.settings import KEYS


def words_of(page):
    """With the flags as they are printed: the source spells -G as `Fl G`."""
    text = re.sub(r"\bFl ", "-", (ROOT / "man" / page).read_text())
    return set(re.findall(r"[-\w]+", text))


def commands(command, path=()):
    yield path, command
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from commands(subcommand, (*path, name))


def test_every_command_option_and_field_is_in_the_manual():
    source, words = (ROOT / "man/tsq.1").read_text(), words_of("tsq.1")
    for path, command in commands(typer.main.get_command(app)):
        assert not path or f"Cm {' '.join(path)}" in source
        for parameter in command.params:
            flags = {flag for flag in (*parameter.opts, *parameter.secondary_opts) if "-" in flag}
            assert flags <= words
    assert {field.name for kind in (Job, Gpu) for field in dataclasses.fields(kind)} <= words
    assert ACTIONS.keys() <= words_of("tsq-ts.1")


def test_every_setting_is_in_the_manual():
    sections = re.split(r"\.Ss \[(\w+)\]", (ROOT / "man/tsq.5").read_text())
    described = dict(zip(sections[1::2], sections[2::2], strict=True))
    for section, keys in KEYS.items():
        assert keys.keys() <= set(" ".join(re.findall(r"Ic (.*)", described[section])).split())


def test_the_pages_pass_lint(needs):
    needs("mandoc")
    pages = sorted((ROOT / "man").iterdir())
    done = subprocess.run(["mandoc", "-T", "lint", *pages], capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


def test_links_lead_somewhere():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for target in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


PROJECT = {
    ".gitignore": "data/\nruns/\n",
    "prepare.py": "import os\nos.mkdir('data'); os.mkdir('runs'); open('data/set', 'w').close()\n",
    "train.py": """import os, sys
WARMUP = 0
open("data/set").close()
os.system(os.environ["GATE"])
if not WARMUP and sys.argv[2::2] == ["1e-3", "512", "1"]:
    raise ValueError("loss is nan")
with open("runs/log", "a") as log:
    print(*sys.argv[1:], file=log)
""",
    "evaluate.py": "print(len(set(open('runs/log'))), 'of', len(list(open('runs/log'))))\n",
}


def test_the_guide_works_through_a_daemon_crash(tsq, make_gpus, inbox, monkeypatch):
    make_gpus(4, inbox.settings)
    gate = tsq.gate()
    monkeypatch.setenv("GATE", gate.line)
    for name, text in PROJECT.items():
        Path(name).write_text(text)
    subprocess.run(["git", "init", "-q"], check=True)
    guide = (ROOT / "docs/guide.md").read_text()
    sessions = "".join(re.findall(r"```console\n(.*?)```", guide, re.DOTALL))

    for command, shown in re.findall(r"(?m)^\$ ((?:.*\\\n)*.*)\n((?:[^$].*\n)*)", sessions):
        if command == "tsq list":
            tsq("wait", "grid", status=1)
        done = subprocess.run(
            ["env", "-u", "COLUMNS", "bash", "-c", command],
            capture_output=True,
            text=True,
            timeout=90,
        )
        assert bool(done.returncode) == shown.startswith("tsq: job"), (command, done.stderr)
        if command == "tsq list":
            assert re.search(r"2-25 +failed .* 23 succeeded, 1 failed\n.*loss is nan", done.stdout)
        elif shown:
            assert done.stdout + done.stderr == shown
        if "-n evaluate" in command:
            until(lambda: len([job for job in tsq.queue.list("grid") if job.pid]) == 4)
            tsq.kill_daemon()
            gate.open()

    assert tsq.log(26) == "24 of 24\n"
    assert "ValueError: loss is nan" in inbox.expect("sweep grid ended: 23 succeeded, 1 failed")
    inbox.expect("job 26 (evaluate) succeeded")
    program = re.search(r"```python\n(.*?)```", guide, re.DOTALL)[1]
    printed = subprocess.check_output([sys.executable, "-c", program], text=True, timeout=90)
    assert printed == "succeeded 0 b''\n[{'s': '0'}, {'s': '1'}, {'s': '2'}]\n"
