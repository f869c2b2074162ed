"""Jobs that have a terminal: under `tsq run`, and with `--tty`."""

import signal
import sys
from pathlib import Path

import psutil

from tests.support.harness import name_of, until
from tests.support.terminal import Terminal
from tests.test_stopping import TRAINER

WHICH = "for fd in 0 1 2; do [ -t $fd ] && printf y || printf n; done; echo"


def test_a_background_job_gets_a_terminal_for_its_output_only(tsq):
    tsq.wait(
        tsq.shell(f"{WHICH}; stty size <&1; echo $TERM; seq 20000", "--tty", env={"TERM": None})
    )
    assert tsq.log(1).split("\n") == [
        "nyy",
        "40 120",
        "xterm-256color",
        *map(str, range(1, 20001)),
        "",
    ]


def test_colours_hide_no_match_and_no_pager_waits(tsq):
    line = "seq 99 | $PAGER; printf 'loss: \\033[31mnan\\033[0m\\n'"
    job = tsq.shell(line, "--tty", "--fail-on", r"loss\W+nan\b", env={"PAGER": "more"})
    assert tsq.wait(job).cause == "fatal_output"


def test_run_gives_one_only_between_terminals_or_when_asked(tsq):
    script = f"""w='{WHICH}'
        tsq run --shell "$w"; tsq run --no-tty --shell "$w"; tsq run --shell "$w" 2>/dev/null
        tsq run --shell "$w" | cat; tsq run --tty --shell "$w" 2>&1 | cat; stty -a"""
    with Terminal("bash", "-c", script) as terminal:
        assert " icanon " in terminal.read_to_end()
    assert [tsq.log(job) for job in range(1, 6)] == ["yyy\n", "ynn\n", "yyn\n", "ynn\n", "yyy\n"]


def test_a_shell_has_its_prompt_its_size_and_job_control(tsq):
    with Terminal("tsq", "run", "env", "PS1=inner> ", "bash", "--norc", columns=77) as terminal:
        terminal.expect("inner> ")
        terminal.type("stty size\n")
        terminal.expect("24 77")
        terminal.resize(30, 99)
        terminal.type("until stty size | grep '30 9.'; do sleep 0.05; done; cat\n")
        terminal.expect("30 99")
        shell = psutil.Process(tsq.started(1).pid)
        until(lambda: "cat" in map(name_of, shell.children()))
        terminal.type("\x1a")
        terminal.expect("Stopped")
        # bash loses a Ctrl-C that comes before it waits at its prompt.
        terminal.expect("inner> ", times=3)
        until(lambda: shell.status() == psutil.STATUS_SLEEPING)
        terminal.type("\x03")
        terminal.expect("^C")
        terminal.type("kill -9 %1; while jobs %1; do sleep 0.05; done; exit 3\n")
        terminal.read_to_end()
    assert (terminal.process.returncode, tsq.wait(1).state) == (3, "failed")
    assert "24 77\n" in tsq.log(1)
    assert "\r\n" not in tsq.log(1)


def test_ctrl_z_suspends_the_job_and_fg_resumes_it(tsq):
    with Terminal("env", "PS1=outer> ", "bash", "--norc") as terminal:
        terminal.type("tsq run --shell 'echo re\"\"ady; read -r word; echo got $word'\n")
        terminal.expect("ready")
        terminal.type("\x1a")
        terminal.expect("Stopped")
        job = psutil.Process(tsq.started(1).pid)
        until(lambda: job.status() == psutil.STATUS_STOPPED)
        terminal.type("fg\n")
        until(lambda: job.status() != psutil.STATUS_STOPPED)
        terminal.type("this\n")
        terminal.expect("got this")
        assert tsq.wait(1).state == "succeeded"


def test_a_stop_lets_a_wrapped_trainer_save_and_a_missing_program_is_named(tsq):
    Path("train.py").write_text(TRAINER)
    with Terminal("tsq", "run", "--shell", f"{sys.executable} train.py 1; true") as terminal:
        terminal.expect("ready")
        tsq("kill", 1)
        terminal.read_to_end()
    assert (terminal.process.returncode, tsq.log(1)) == (128 + signal.SIGTERM, "ready\nsaved\n")
    Path("script").write_text("#!/absent\n")
    Path("script").chmod(0o755)
    with Terminal("tsq", "run", "./script") as terminal:
        assert "or its interpreter, was not found" in terminal.read_to_end()
