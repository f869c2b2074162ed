"""The quick paths stay light, and mean what typer would mean."""

import re
import subprocess
import sys

import pytest
import typer
from hypothesis import given, settings
from hypothesis import strategies as st

import tsq as package
from tests.support.harness import BIN
from tests.support.terminal import Terminal
from tsq.cli import app, grammar

TSQ = "tsq.cli.main:main"
NEVER = {"typer", "rich", "textual", "pynvml", "psutil", "asyncio", "subprocess"}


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
    tsq.wait(2)
    tsq.catch_up()
    assert "re" in imports(TSQ, "list")
    assert not imports(TSQ, "tail", "1") & (NEVER | {"dataclasses", "tomllib"})
    tsq.started(tsq.add("sleep", "600"))
    tsq.add("true")
    listing = imports(TSQ, "list")
    assert "tsq.core.schedule.forecast" in listing
    assert not listing & (NEVER | {"dataclasses", "tomllib"})
    tsq.wait(tsq.add("-N0", "false"))
    tsq.catch_up()
    everyday = """show 1; log 1; wait 1; hold 4; edit 4 -p 1; list 4 --json; urgent 4; kill 4;
        retry 4; pause; resume; slots; rm 1; report; results; grep x; daemon status"""
    for line in everyday.split(";"):
        assert not imports(TSQ, *line.split()) & (NEVER | {"dataclasses"}), line
    for words in (["hold", "4"], ["kill", "4"], ["gpus"]):
        assert not imports(TSQ, *words) & (NEVER | {"sqlite3"}), words
    assert not imports("tsq.ts.main:debian", "true") & {"typer", "rich", "textual"}


ODD_WORDS = ["--", "-", "1", "-5", "07", "a=b", "python", "", "--json=1", "-e=1", "-il", "enable"]


@st.composite
def command_lines(draw, name):
    flags = [
        f for each in grammar.parameters_of(grammar.function_of(name)).values() for f in each.flags
    ]
    attached = [flag + ("=2" if flag.startswith("--") else "2") for flag in flags]
    kinds = [st.sampled_from(words) for words in (flags, attached, ODD_WORDS, ["7", "x"]) if words]
    return [*name.split("_"), *draw(st.lists(st.one_of(kinds), max_size=6))]


@pytest.mark.parametrize("name", grammar.COMMANDS)
def test_the_quick_reader_agrees_with_typer_or_leaves_it_to_typer(name, monkeypatch):
    calls, agreed, command = [], [], typer.main.get_command(app.app)
    monkeypatch.setattr(grammar, "call", lambda *arguments: calls.append(arguments))

    @settings(max_examples=150)
    @given(command_lines(name))
    def check(words):
        if found := grammar.find(words):
            calls.clear()
            command.main(words, standalone_mode=False)
            ((function, values),) = calls
            assert (function, {k: None if v == [] else v for k, v in values.items()}) == found
            agreed.append(words)

    check()
    assert agreed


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
