"""`tsq top`, driven by Textual's pilot at 80x24."""

import asyncio
import re

from tests.support.harness import PATIENCE
from tests.support.terminal import Terminal
from tsq.cli.top.app import Top
from tsq.cli.top.panels import selector


class Screen:
    def __init__(self, app, pilot):
        self.app, self.press = app, pilot.press

    @property
    def text(self):
        return "\n".join(strip.text for strip in self.app.screen._compositor.render_strips())

    async def until(self, condition):
        async with asyncio.timeout(PATIENCE):
            while not condition():
                await asyncio.sleep(0.05)

    async def shows(self, text):
        await self.until(lambda: text in self.text)

    async def select(self, job):
        table = self.app.job_table
        await self.until(lambda: job in [key.value for key in table.rows])
        table.move_cursor(row=table.get_row_index(job))
        assert selector(table.selected) == job


def drive(tsq, scenario):
    async def run():
        app = Top(tsq.queue)
        async with app.run_test(size=(80, 24)) as pilot:
            await scenario(Screen(app, pilot))

    asyncio.run(run())


def test_it_shows_gpus_jobs_and_the_live_log_and_outlasts_the_daemon(tsq, make_gpus):
    make_gpus(4).set(0, utilization=97)
    gate = tsq.gate()
    hello = "printf '[red]hello\\033]0;title\\007\\007\\n'"
    line = f"{hello}; {gate.line}; echo LATER | tr A-Z a-z; sleep 600"
    tsq.started(tsq.shell(line, "-G", 1, "-n", "[b]name", "--timeout", "1h"))

    async def scenario(screen):
        for text in ("█  97%  job 1", "[b]name", "[red]hello\\x07", "put first"):
            await screen.shows(text)
        await screen.until(lambda: re.search(r"job 1 \[b\]name \d+s →\d\d:\d\d", screen.text))
        tsq("daemon", "stop")
        await screen.shows("the daemon is stopped")
        gate.open()
        await screen.shows("later")
        tsq("daemon", "start")
        await screen.shows("leased")

    drive(tsq, scenario)


def test_its_keys_steer_jobs(tsq):
    tsq.wait(tsq.add("false"))
    tsq.started(tsq.add("sleep", "600"))
    tsq("pause")
    tsq.add("true")
    tsq.add("true")

    async def scenario(screen):
        await screen.select("4")
        await screen.press("u")
        await screen.until(lambda: screen.app.job_table.get_row_index("4") == 1)
        await screen.press("h")
        await screen.shows("held; run tsq")
        assert tsq.job(4).state == "held"
        await screen.press("r")
        await screen.until(lambda: "did not end yet" in str(list(screen.app._notifications)))
        await screen.select("2")
        await screen.press("k", "n")
        assert tsq.job(2).reason is None
        await screen.press("k", "y")
        await screen.shows("cancelled")
        await screen.select("1")
        await screen.press("r")
        await screen.until(lambda: tsq.job(1).state == "queued")

    drive(tsq, scenario)


def test_a_huge_sweep_is_one_row_that_opens(tsq):
    tsq("add", "--hold", "--param", "n=1..100000", "echo", "{n}")

    async def scenario(screen):
        await screen.shows("100,000 held")
        assert screen.app.job_table.row_count == 1
        assert "echo {n}" in screen.text
        await screen.press("o")
        await screen.shows("n=5")
        assert screen.app.job_table.row_count == 51

    drive(tsq, scenario)


def test_it_opens_on_what_runs_with_parameters_a_chart_a_filter_and_the_log(tsq):
    tsq("add", "-n", "old", "--param", "n=1..9", "true", "{n}")
    tsq("add", "-n", "older", "--param", "n=1..9", "true", "{n}")
    tsq("wait")
    line = "seq -f 'loss=%g acc=7' 300 -1 1; sleep 600 # {lr} {seed}"
    tsq("add", "-n", "grid", "--param", "lr=1e-3", "--param", "seed=1..2", "--shell", line)
    tsq.prints(19, "loss=1 ")

    async def scenario(screen):
        await screen.shows("acc 7, between 7 and 7")
        rows = screen.text.splitlines()
        assert re.match(r" 19 +running .* grid +lr=1e-3 seed=1", rows[4]), screen.text
        assert re.match(r" 20 +queued .* grid +lr=1e-3 seed=2", rows[5])
        await screen.press("m")
        await screen.shows("loss 1, between 1 and 300")
        await screen.shows("█")
        await screen.press("enter")
        await screen.shows("back")
        await screen.shows("loss=1 acc=7")
        await screen.press("home")
        await screen.shows("loss=300 acc=7")
        await screen.press("q", "?")
        await screen.shows("Chart the next metric")
        await screen.press("escape", "/", *"older n=3", "enter")
        await screen.until(lambda: screen.app.job_table.row_count == 1)
        assert selector(screen.app.job_table.selected) == "12"
        await screen.press("escape")
        await screen.until(lambda: screen.app.job_table.row_count == 20)

    drive(tsq, scenario)


def test_a_sweep_with_a_goal_names_its_best_job(tsq):
    tsq("add", "--param", "n=1..12", "--maximize", "acc", "echo", "acc=0.{n}")
    tsq("wait")

    async def scenario(screen):
        await screen.shows("best acc 0.9: job 9")

    drive(tsq, scenario)


def test_it_starts_and_quits_on_a_real_terminal(tsq):
    assert "needs a terminal" in tsq.refuses("top")
    with Terminal("tsq", "top") as terminal:
        terminal.expect("no jobs yet")
        tsq.add("--at", "+1h", "true")
        terminal.expect("queued")
        terminal.type("/hi\r")
        terminal.expect("no job matches hi")
        assert tsq.job(1).state == "queued"
        terminal.type("q")
        terminal.read_to_end()
    assert terminal.process.returncode == 0
