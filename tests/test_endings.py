"""Every job ends through one path, and leaves no process."""

import json
import os
import re
import signal
import subprocess
import sys

import pytest

from tests.support.harness import alive, until

# A wrapper that dies at once, over a trainer that saves when asked and helpers that will not go.
TRAINING_RUN = """
setsid bash -c "trap '' TERM; echo \\$$ >> pids; sleep 600" &
( setsid sleep 600 & echo $! >> pids )
sleep 600 & echo $! >> pids; kill -STOP $!
bash -c 'trap "sleep 0.2; echo saved | tee checkpoint; exit" TERM
         sleep 600 & echo $$ >> pids; wait' &
until [ $(wc -l < pids) = 4 ]; do sleep 0.01; done
touch ready
"""
# What the hook and the next job find, so what held when the ending was announced.
WITNESS = "for pid in $(cat pids); do [ ! -d /proc/$pid ] || echo alive; done; cat checkpoint"


def by_kill(tsq, gpus):
    tsq("kill", 1)


def by_timeout(tsq, gpus):
    tsq("edit", 1, "--timeout", "0.1")


def by_stall(tsq, gpus):
    tsq("edit", 1, "--stall", "0.1")


def by_idle_gpu(tsq, gpus):
    gpus.set(0, utilization=0)


def by_lost_gpu(tsq, gpus):
    gpus.set(0, error=15)


def by_shutdown(tsq, gpus):
    os.kill(tsq.started(1).runner_pid, signal.SIGTERM)


ENDINGS = {
    "exit": ([], "exit 3", None, ("failed", None)),
    "kill": ([], "wait", by_kill, ("cancelled", None)),
    "timeout": ([], "wait", by_timeout, ("failed", "timeout")),
    "stall": ([], "wait", by_stall, ("failed", "stalled")),
    "output": (["--fail-on", "loss=nan"], "echo loss=nan; wait", None, ("failed", "fatal_output")),
    "idle": (["--gpu-idle", "0.1"], "wait", by_idle_gpu, ("failed", "gpu_idle")),
    "lost gpu": ([], "wait", by_lost_gpu, ("failed", "gpu_lost")),
    "shutdown": ([], "wait", by_shutdown, ("failed", "reboot")),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_each_ending_takes_the_same_steps_in_the_same_order(tsq, make_gpus, ending):
    options, last_line, cause_it, expected = ENDINGS[ending]
    gpus = make_gpus(1)
    gpus.set(0, utilization=50)
    hook = f'({WITNESS}; tail -n 1 "$TSQ_LOG"; tsq list -q --state $TSQ_STATE) > h; mv h hook'
    tsq.shell(TRAINING_RUN + last_line, "-G", "1", "--grace", "1.5", "--on-finish", hook, *options)
    tsq.shell(WITNESS, "--after-any", "1")
    if cause_it:
        until(lambda: os.path.exists("ready"))
        cause_it(tsq, gpus)
    job = tsq.wait(1)
    work = tsq.directory / "work"
    assert (job.state, job.cause) == expected
    assert not any(alive(int(pid)) for pid in (work / "pids").read_text().split())
    # Asked first, killed only after the grace, and then drained, published and committed.
    published = (tsq.home / "jobs/1/1/result.json").stat().st_mtime
    assert max((work / "checkpoint").stat().st_mtime, os.stat(job.log).st_mtime) <= published
    assert published - (work / "ready").stat().st_mtime > 1.4
    forced = [each for each in tsq.queue.show(1)["leftovers"] if "SIGKILL" in each]
    assert sorted(each.split()[0] for each in forced) in (["bash", "sleep"], ["sleep"])
    tsq.wait(2)
    until((work / "hook").exists)
    assert (tsq.log(2), (work / "hook").read_text()) == ("saved\n", "saved\nsaved\n1\n")


def test_a_child_that_holds_the_pipe_does_not_keep_a_crashed_job_alive(tsq):
    source = """
import subprocess
print(subprocess.Popen(["sleep", "600"], start_new_session=True).pid)
raise ValueError("bad shape")"""
    job = tsq.wait(tsq.python(source))
    board = int(tsq.log(job.id).split()[0])
    assert (job.exit_code, job.reason, alive(board)) == (1, "ValueError: bad shape", False)
    assert f"ended sleep (pid {board})" in tsq("show", job.id).stdout


def test_a_writer_outside_the_job_cannot_hold_up_its_end(tsq):
    gate = tsq.gate()
    job = tsq.started(tsq.add("--max-log", "1M", *gate.argv))
    with open(f"/proc/{job.pid}/fd/1", "wb") as pipe:
        writer = subprocess.Popen(["yes"], stdout=pipe)
    tsq.prints(job.id, "y")
    gate.open()
    assert tsq.wait(job.id).state == "succeeded"
    assert writer.wait(30) == -signal.SIGPIPE


ONE_RANK_DIES = """
import itertools, os, time
if os.fork() == 0:
    raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
os.wait()
for count in itertools.count():
    print(f"[W1225 10:00:{count % 60:02}] rank 0 is waiting for its peers, try {count}")
    time.sleep(0.05)
"""


def test_fail_fast_stops_a_job_whose_one_rank_died(tsq):
    job = tsq.wait(tsq.python(ONE_RANK_DIES, "--fail-fast"))
    assert (job.state, job.cause) == ("failed", "cuda_oom")
    assert "CUDA out of memory" in job.reason


def test_by_default_such_a_job_is_flagged_and_not_killed(tsq):
    tsq.settings("[notify]\nstuck_after = 0.3")
    job = tsq.says(tsq.python(ONE_RANK_DIES), "looks stuck")
    assert job.state == "running"
    assert "CUDA out of memory" in tsq("list").stdout


def test_a_job_that_matches_may_finish_its_traceback_and_keeps_its_exit_code(tsq):
    line = "echo 'Traceback (most recent call last):'; sleep 0.2; echo 'KeyError: 1'; exit 6"
    job = tsq.wait(tsq.shell(line, "--fail-fast"))
    assert (job.exit_code, job.signal, job.reason) == (6, None, "KeyError: 1")


def test_limits_hold_without_a_daemon_and_a_match_may_span_two_reads(tsq, no_autostart):
    gate = tsq.gate()
    line = f"printf 'step 7 loss=n'; {gate.line}; echo an; sleep 600"
    tsq.prints(tsq.shell(line, "--fail-on", r"^step \d+ loss=nan$"), "loss=n")
    runner = tsq.started(tsq.add("-N", "0", "sleep", "600")).runner_pid
    os.kill(runner, signal.SIGSTOP)  # So that it meets its limit only once the daemon is dead.
    tsq("edit", 2, "--timeout", "2")
    until((tsq.home / "jobs/2/1/limits.json").exists)
    tsq.kill_daemon()
    os.kill(runner, signal.SIGCONT)
    gate.open()
    assert tsq.wait(1).reason == "output matched --fail-on: step 7 loss=nan"
    assert tsq.wait(2).reason == "reached its time limit of 2s"


def test_output_keeps_a_job_from_stalling(tsq):
    line = "until [ -e enough ]; do echo step; sleep 0.1; done; echo silence; sleep 600"
    tsq.prints(tsq.shell(line), "step")
    tsq("edit", 1, "--stall", "2")
    tsq.prints(1, tsq.log(1) + "step\n" * 30)
    open("enough", "w").close()
    assert (tsq.wait(1).cause, tsq.log(1).split()[-1]) == ("stalled", "silence")


def test_a_slow_pattern_disables_neither_kill_nor_the_time_limit(tsq):
    line, slow = f"while sleep 0.01; do echo {'a' * 60}b; done", ["--fail-on", "(a+)+$", "-N", "0"]
    timed, killed = tsq.shell(line, *slow), tsq.shell(line, *slow)
    tsq.prints(timed, "b")
    tsq("edit", timed, "--timeout", "1")
    tsq.says(killed, "too slow")
    tsq("kill", killed)
    assert (tsq.wait(timed).cause, tsq.wait(killed).state) == ("timeout", "cancelled")


def test_the_stop_signal_is_the_jobs_choice_and_a_second_kill_can_cut_the_grace(tsq):
    line = "trap 'echo usr1' USR1; echo ready; while :; do sleep 0.05; done"
    tsq.prints(tsq.shell(line, "--stop-signal", "usr1", "--grace", "1h"), "ready")
    tsq("kill", 1)
    tsq.prints(1, "usr1")
    assert tsq.job(1).reason.startswith("stopping")
    tsq("kill", 1, "--grace", "0")
    assert (tsq.wait(1).state, tsq.job(1).signal) == ("cancelled", signal.SIGKILL)


def test_max_log_keeps_both_ends_and_a_follower_keeps_up(tsq):
    gate = tsq.gate()
    tsq.prints(tsq.shell(f"echo 0; {gate.line}; seq 1000000", "--max-log", "64K"), "0")
    follower = tsq.spawn("tail", "-f", 1)
    follower.stdout.readline()
    gate.open()
    assert follower.stdout.read().endswith("999999\n1000000\n")
    log = tsq.log(1)
    assert 32 << 10 < len(log) <= 64 << 10
    assert re.fullmatch(r"0\n1\n2\n[^[]*\[tsq: the log is cut here[^[]*\n1000000\n", log)


def test_stopping_twice_changes_nothing(tsq):
    job = tsq.wait(tsq.shell("echo once; exit 4"))
    source = (
        "from tsq.runner.run import *; from tsq.home.paths import Home; "
        "print(run_attempt(Attempt(Home(), 1, 1), Handover()))"
    )
    assert subprocess.check_output([sys.executable, "-c", source]) == b"None\n"
    assert (tsq.job(1), tsq.log(1)) == (job, "once\n")


def test_the_reason_names_what_is_gone_or_was_not_asked_for(tsq):
    os.mkdir("place")
    os.symlink("/bin/true", "program")
    with open("script", "w") as script:
        os.chmod(script.fileno(), 0o755)
        script.write("echo no interpreter")
    tsq("pause")
    expected = {
        tsq.add("--cwd", "place", "true"): ("launch", f"its directory {os.getcwd()}/place is gone"),
        tsq.add("./program"): (
            "launch",
            "the program ./program, or its interpreter, was not found",
        ),
        tsq.add("./script"): ("launch", "./script is not a program; a script needs a #! line"),
        tsq.shell("kill -SEGV $$"): (None, "killed by SIGSEGV"),
        tsq.shell("exit 134"): (None, "exited with code 134, as a shell does after SIGABRT"),
        tsq.python("raise RuntimeError('No CUDA GPUs are available')"): (
            None,
            "no GPU was requested; add -G 1",
        ),
    }
    os.rmdir("place")
    os.unlink("program")
    tsq("resume")
    assert {job: (tsq.wait(job).cause, tsq.job(job).reason) for job in expected} == expected
    assert tsq.job(1).exit_code is None


def test_usage_covers_the_whole_tree_live_and_at_the_end(tsq):
    gate = tsq.gate()
    worker = (
        "import os, time\nheld = b'x' * (60 << 20)\nwhile time.process_time() < 0.4: pass\n"
        f"os.system('{gate.line}')"
    )
    (tsq.directory / "work/worker.py").write_text(worker)
    job = tsq.shell("python worker.py & (setsid python worker.py &); wait")
    until(lambda: (tsq.job(job).usage["cpu_seconds"] or 0) >= 0.75)
    until(lambda: tsq.job(job).usage["peak_rss"] > 120 << 20)
    gate.open()
    usage = tsq.wait(job).usage
    assert 0.75 <= usage["cpu_seconds"] < 1.5
    assert usage["peak_rss"] > 120 << 20
    assert (usage["write_bytes"] >= 0, usage["peak_vram"]) == (True, None)


def test_a_job_goes_on_when_sampling_fails(tsq):
    source = """
import psutil, sys
def broken(self): raise RuntimeError("no /proc/PID/statm")
psutil.Process.memory_info = broken
from tsq.cli.main import main
sys.exit(main())"""
    gate = tsq.gate()
    run = subprocess.Popen([sys.executable, "-c", source, "run", *gate.argv])
    until(tsq.queue.ids)
    tsq.says(1, "usage cannot be sampled")
    gate.open()
    assert run.wait(30) == 0
    assert json.loads((tsq.home / "jobs/1/1/result.json").read_text())["usage"]["cpu_seconds"] >= 0


def test_fail_on_judges_whole_lines_and_whatever_the_exit_code(tsq):
    gate = tsq.gate()
    tsq.prints(tsq.shell(f"printf acc=0; {gate.line}; echo .93", "--fail-on", "acc=0$"), "acc=0")
    gate.open()
    assert tsq.wait(1).state == "succeeded"
    for code in (0, 1):
        job = tsq.wait(tsq.shell(f"echo acc=0; exit {code}", "--fail-on", "acc=0$"))
        assert (job.state, job.cause, job.exit_code) == ("failed", "fatal_output", code)


def test_an_error_is_seen_ahead_of_a_flood_of_repeats(tsq):
    tsq.settings("[notify]\nstuck_after = 0.3")
    job = tsq.shell("echo CUDA out of memory; yes waiting for rank 1 | head -n 99999; sleep 600")
    tsq.says(job, "looks stuck")


def test_fail_on_sees_a_match_at_the_very_end_of_the_output(tsq):
    for ending in ("", "; sleep 600"):
        job = tsq.wait(tsq.shell(f"printf 'loss nan'{ending}", "--fail-on", r"\bnan\b"))
        assert (job.cause, job.reason) == ("fatal_output", "output matched --fail-on: loss nan")


def test_fail_fast_stops_at_a_lone_error_only_if_no_work_follows(tsq):
    gate, line = tsq.gate(), "echo 'CUDA error: an illegal memory access was encountered'"
    healthy = tsq.shell(f"{line}; echo step 2; {gate.line}", "--fail-fast", "-N", 0)
    tsq.prints(healthy, "step 2")
    assert tsq.wait(tsq.shell(f"{line}; sleep 600", "--fail-fast")).cause == "fatal_output"
    gate.open()
    assert tsq.wait(healthy).state == "succeeded"


def test_a_silent_job_that_writes_files_gets_a_warning_and_then_the_mend(tsq, inbox):
    tsq.settings(inbox.settings)
    tsq.shell("for ((i = 0; ; i++)); do echo > step$i; sleep 0.1; done", "--stall", "15")
    idle = tsq.add("--stall", "3", "-N", 0, "sleep", "600")
    # The warning stands for the last two thirds of the limit.
    assert tsq.says(1, "writes files but prints nothing").state == "running"
    assert "TQDMProgressBar" in inbox.expect("job 1 looks silent")
    tsq("edit", 1, "--stall", "4")
    assert tsq.wait(1).reason.startswith("printed nothing for 4s, though it wrote files; have it")
    assert tsq.wait(idle).reason == "printed nothing for 3s"
