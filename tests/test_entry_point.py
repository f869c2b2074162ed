"""The quick paths stay light, and mean what typer would mean."""

import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tsq as package
from tests.support.harness import BIN
from tests.support.terminal import Terminal
from tsq.cli import add, app
from tsq.cli.main import parse_plain_add
from tsq.core.parse.options import OPTIONS

NEVER = {"typer", "rich", "textual", "sqlite_utils", "pynvml", "psutil", "asyncio", "subprocess"}


def imports(program, *words):
    """The modules that a command imports, besides those that its installer's wrapper does."""
    argv = [BIN / "python", "-X", "importtime", BIN / program, *words]
    lines = subprocess.run(argv, capture_output=True, text=True, check=True).stderr.splitlines()
    names = [line.rpartition("|")[2].strip() for line in lines]
    return set(names[names.index("tsq") :])


def test_the_hot_paths_import_only_what_they_need(tsq):
    tsq.settings("[defaults]\ntimeout = '1h'")
    tsq.wait(tsq.add("true"))
    heavy = {"re", "json", "typing", "enum", "collections", "sqlite3", "tomllib", "socket"}
    assert not imports("tsq", "add", "-G0", "-n", "x", "--timeout=2h", "true") & (NEVER | heavy)
    assert not imports("tsq", "tail", "1") & (NEVER | {"dataclasses", "tomllib"})
    assert not imports("tsq", "list") & (NEVER | {"tomllib"})
    assert not imports("tsq-tsp", "true") & {"typer", "rich", "textual"}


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
