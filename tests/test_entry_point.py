"""The quick paths stay light, and mean what typer would mean."""

import re
import subprocess
import sys

import pytest
import typer
from hypothesis import given
from hypothesis import strategies as st

import tsq as package
from tests.support.harness import BIN
from tests.support.terminal import Terminal
from tsq.cli import add, app
from tsq.cli.main import parse_plain_add
from tsq.core.parse.options import OPTIONS

TSQ = "tsq.cli.main:main"
NEVER = {"typer", "rich", "textual", "sqlite_utils", "pynvml", "psutil", "asyncio", "subprocess"}


def imports(entry_point, *words):
    """Without the installer's wrapper and site's .pth files, which import `re` for themselves."""
    module, function = entry_point.split(":")
    source = f"""
import sys
sys.path += {sys.path!r}
from {module} import {function}
{function}()
print(*sys.modules, file=sys.stderr)"""
    argv = [BIN / "python", "-S", "-c", source, *words]
    return set(subprocess.run(argv, capture_output=True, text=True, check=True).stderr.split())


def test_the_hot_paths_import_only_what_they_need(tsq):
    tsq.settings("[defaults]\ntimeout = '1h'")
    tsq.wait(tsq.add("true"))
    heavy = {"re", "json", "typing", "enum", "collections", "sqlite3", "tomllib", "socket"}
    assert not imports(TSQ, "add", "-G0", "-n", "x", "--timeout=2h", "true") & (NEVER | heavy)
    assert "re" in imports(TSQ, "list")
    assert not imports(TSQ, "tail", "1") & (NEVER | {"dataclasses", "tomllib"})
    tsq.started(tsq.add("sleep", "600"))
    tsq.add("true")
    listing = imports(TSQ, "list")
    assert "tsq.core.schedule.forecast" in listing
    assert not listing & (NEVER | {"dataclasses", "tomllib"})
    assert not imports("tsq.compat.main:debian", "true") & {"typer", "rich", "textual"}


FLAGS = [flag for option in OPTIONS.values() for flag in option.flags]
WORDS = [*FLAGS, "--", "-", "1", "-5", "a=b", "python", "", "-G2", "--name=x", "--hold=1", "-e=1"]


@given(st.lists(st.sampled_from(WORDS), max_size=7))
def test_the_quick_parser_agrees_with_typer_or_leaves_it_to_typer(words):
    if (quick := parse_plain_add(words)) is not None:
        calls = []
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(add, "add", lambda *arguments, **_: calls.append(arguments))
            app.run(["add", *words])
        assert calls == [quick]


def test_version_and_help(tsq):
    assert tsq("--version").stdout == f"tsq {package.__version__}\n"
    assert "Examples:\n    tsq add -G 1" in tsq("add", "--help").stdout
    overview = tsq("--help").stdout
    assert "\nSteer them:\n  kill, cancel " in overview
    assert max(map(len, overview.splitlines())) <= 80


def test_every_command_is_in_one_group_and_shows_no_python_type(capsys):
    commands = typer.main.get_command(app.app).commands
    assert sorted(" ".join(app.PURPOSES.values()).split()) == sorted(commands)
    for name in [*commands, "gpus enable"]:
        app.run([*name.split(), "--help"])
    assert not re.search(r"<(list|str|int)|\{[A-Z]{3}|\.\.\.\]\.\.\.", capsys.readouterr().out)


SHELLS = {
    "bash": ["bash", "--norc", "-i"],
    "zsh": ["zsh", "-f", "-i"],
    "fish": ["fish", "--no-config", "-i"],
}


@pytest.mark.parametrize("shell", SHELLS)
def test_shells_complete_commands_and_job_ids(tsq, needs, monkeypatch, shell):
    needs(shell)
    monkeypatch.setenv("HOME", str(tsq.directory))
    tsq("add", "--hold", "--param", "n=1..10", "echo", "{n}")
    tsq.add("echo", "the", "eleventh")
    tsq.wait(11)
    tsq("kill", "1-10")
    tsq("rm", "1-10")
    with Terminal(*SHELLS[shell]) as terminal:
        setup = "autoload -U compinit; compinit -u; " if shell == "zsh" else ""
        terminal.type(f"{setup}tsq --show-completion > c; source ./c; echo set''up\n")
        terminal.expect("setup")
        terminal.type("tsq log 1\t\n")
        terminal.expect("the eleventh")
        terminal.type("tsq slo\t\n" + "tsq daemon stat\t\n")
        terminal.expect("running: pid")
