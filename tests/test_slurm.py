"""The same jobs on a real two-node Slurm."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import dying_daemon
from tests.support.harness import PATIENCE, READY_THEN_SLEEP, ROOT, alive, kill, until
from tests.support.slurm import SLURM
from tests.test_stopping import TRAINER
from tsq import Executor

COUNT = "echo $TSQ_JOB_ID >> runs"


def output(*argv):
    return subprocess.run(argv, capture_output=True, text=True).stdout.strip()


def runs():
    return sorted(map(int, Path("runs").read_text().split()))


def test_a_job_runs_on_a_node_as_it_would_here(tsq, cluster):
    gate = tsq.gate()
    hostile = "\n#SBATCH --gres=gpu:9\n$(touch pwned) '\"%j"
    line = f'echo "$1" $KEPT $CUDA_VISIBLE_DEVICES $SLURM_JOB_ID $SLURM_CPUS_PER_TASK; {gate.line}'
    options = ["-G", 2, "-N", 3, "--timeout", "90s", "-n", hostile, "--sbatch=--comment=a b; c"]
    stale = {"KEPT": "kept", "CUDA_VISIBLE_DEVICES": "7", "SLURM_JOB_ID": "0"}
    tsq.add(*SLURM, *options, "sh", "-c", f"{line}; exit 7", "sh", hostile, env=stale)
    follower = tsq.spawn("tail", "-f", 1)
    job = until(lambda: (job := tsq.started(1)).gpus and job.slurm_id and job)
    assert output("squeue", "-h", "-o", "%l|%k|%N|%P") == f"2:00|a b; c|{job.node}|main"
    assert f"Slurm id   {job.slurm_id}\n  node       {job.node}" in tsq("show", 1).stdout
    gate.open()
    tsq("wait", 1, status=7)
    assert follower.communicate()[0] == f"{hostile} kept 0,1 {job.slurm_id} 3\n"
    assert (job.gpus, os.listdir()) == ([0, 1], [])


def test_one_pipeline_mixes_both_with_sweeps_retries_limits_and_diagnosis(tsq, cluster):
    tsq.shell("echo data > input")
    line = "cat input; [ {n} != 2 -o $TSQ_ATTEMPT = 2 ]"
    tsq(
        "add", *SLURM, "--after", 1, "-n", "s", "--retries", 1, "--param", "n=1..3", "--shell", line
    )
    last = tsq.add("--after", "s", "true")
    timed = tsq.add(*SLURM, "--timeout", "0.5", "sleep", "600")
    broken = tsq.queue.add([sys.executable, "-c", "{}['lr']"], backend="slurm")
    assert tsq.wait(last).state == "succeeded"
    assert [(job.attempt, tsq.log(job.id)) for job in tsq.queue.list("s")] == [
        (attempt, "data\n") for attempt in (1, 2, 1)
    ]
    assert (tsq.wait(timed).cause, tsq.wait(broken.id).reason) == ("timeout", "KeyError: 'lr'")


def test_ram_is_slurms_mem_and_a_job_can_be_put_back_or_edited(tsq, cluster):
    line = (
        "echo mem=$SLURM_MEM_PER_NODE; test $TSQ_ATTEMPT = 2 || sleep 600; echo acc={tsq.attempt}"
    )
    tsq.prints(tsq.shell(line, *SLURM, "--ram", "100M"), "mem=100")
    tsq("edit", 1, "-n", "new", "--stall", "1h")
    assert "Slurm has the time limit" in tsq.refuses("edit", 1, "--timeout", "1h")
    assert "scancel" in tsq.refuses("signal", "USR1", 1)
    tsq("requeue", 1)
    job = tsq.wait(1)
    assert (job.state, job.name, job.metrics["acc"]) == ("succeeded", "new", 2)
    assert tsq.json("show", 1)["attempts"][0]["cause"] == "requeued"


def test_what_slurm_cannot_honour_is_refused(tsq, cluster):
    for option in ("--vram=1G", "--gpu-ids=0", "--gpu-idle=1m", "--stop-signal=INT"):
        assert option.partition("=")[0] in tsq.refuses("add", *SLURM, option, "true", status=2)
    for option in ("--array=1-3", "--dep=afterok:1", "-p", "script.sh"):
        tsq.refuses("add", *SLURM, f"--sbatch={option}", "true", status=2)
    for option in ("-G9", "--sbatch=--bogus", "--sbatch=--partition=absent", "--sbatch=--help"):
        assert "sbatch refused it" in tsq.refuses("add", *SLURM, option, "true")
    tsq.add(*SLURM, "--hold", "true")
    tsq.settings("[slurm]\npartition = 'absent'")
    tsq("release", 1)
    job = tsq.wait(1)
    assert (job.id, job.state, job.cause) == (1, "failed", "launch")
    assert "invalid partition" in job.reason


def test_waiting_shows_slurms_reason_and_a_cap_bounds_submissions(tsq, cluster):
    tsq.settings("[slurm]\npoll = 0.2\nmax_submitted = 3")
    tsq("add", *SLURM, "-G", 2, "--param", "n=1..10000", "sleep", "60{n}")
    tsq.says(4, "3 jobs are with Slurm")
    until(lambda: len(tsq.queue.ids(state="running")) == 2)
    (pending,) = {1, 2, 3} - set(tsq.queue.ids(state="running"))
    assert tsq.says(pending, "Slurm: Resources").state == "queued"
    assert len(output("squeue", "-h").splitlines()) == 3
    tsq("kill", "--all")
    assert {job.state for job in tsq.wait("1-4")} == {"cancelled"}
    assert tsq.job(pending).exit_code is None


def test_a_stop_by_slurm_fits_inside_kill_wait(tsq, cluster):
    stubborn = tsq.shell("trap '' TERM; echo ready; sleep 600", *SLURM)
    polite = tsq.shell(f"trap 'echo saved; exit 0' TERM; {READY_THEN_SLEEP}", *SLURM)
    for job in (stubborn, polite):
        tsq.prints(job, "ready")
        output("scancel", until(lambda job=job: tsq.job(job).slurm_id))
    assert (tsq.wait(stubborn).state, tsq.job(stubborn).signal) == ("cancelled", signal.SIGKILL)
    ended = tsq.wait(polite)
    assert (ended.state, ended.reason, ended.exit_code) == (
        "cancelled",
        "cancelled through Slurm",
        0,
    )
    assert tsq.log(polite).endswith("saved\n")


# Under Slurm a time limit cannot be set later, so it has to leave the trainer time to start.
@pytest.mark.parametrize(("limit", "launcher"), [([], "srun"), (["--timeout", "8"], "")])
def test_a_stop_by_tsq_spares_the_helpers_for_the_whole_grace(tsq, cluster, limit, launcher):
    Path("train.py").write_text(TRAINER)
    line = f"{launcher} {sys.executable} train.py 4 | tee out"
    added = tsq("add", *SLURM, *limit, "--grace", "1m", "--shell", line)
    assert "when Slurm does, it has 1s" in added.stderr
    tsq.prints(1, "ready")
    if not limit:
        tsq("kill", 1)
    job = tsq.wait(1)
    assert (job.state, job.cause) == (("failed", "timeout") if limit else ("cancelled", None))
    assert [line for line in tsq.log(1).splitlines() if "srun:" not in line] == ["ready", "saved"]


def test_retry_and_rm_work_the_moment_that_a_job_has_ended(tsq, cluster):
    tsq.settings("[slurm]\npoll = 60")
    # Unlike `tsq.wait`, this returns before the daemon knows of the ending.
    tsq.queue.wait(tsq.add(*SLURM, "false"), timeout=PATIENCE)
    assert tsq.queue.retry(1) == [1]
    assert tsq.queue.wait(1, timeout=PATIENCE).attempt == 2
    assert (tsq.queue.rm(1).ids, tsq.queue.ids()) == ([1], [])


def test_kill_can_cut_the_grace_short(tsq, cluster):
    tsq.prints(tsq.shell("trap '' TERM; echo ready; sleep 600", *SLURM, "--grace", "1h"), "ready")
    tsq("kill", 1)
    tsq("kill", 1, "--grace", "0")
    assert (tsq.wait(1).reason, tsq.job(1).signal) == ("cancelled by tsq kill", signal.SIGKILL)


def test_the_job_keeps_what_the_node_puts_in_its_environment(tsq, cluster):
    tsq("daemon", "start", env={"DAEMONS": "secret", "SITE": "the daemon's"})
    lines = ["export TMPDIR=/var/tmp", "export SITE=$SITE:more", "unset PROXY", "export TYPED=no"]
    lines.append("export LD_LIBRARY_PATH=/site:$LD_LIBRARY_PATH")
    with open(tsq.directory / "prolog", "a") as prolog:
        prolog.writelines(f"echo {line}\n" for line in lines)
    mine = {"TMPDIR": "/tmp", "SITE": "mine", "PROXY": "x", "LD_LIBRARY_PATH": "/mine", "A.B": "c"}
    tsq.wait(tsq.add(*SLURM, "-e", "TYPED=yes", "env", "-0", env=mine))
    env = dict(each.split("=", 1) for each in tsq.log(1).split("\0") if each)
    expected = mine | {"TMPDIR": "/var/tmp", "SITE": "mine:more", "TYPED": "yes", "PROXY": None}
    expected["LD_LIBRARY_PATH"] = "/site:/mine"
    assert {name: env.get(name) for name in expected} == expected
    assert not {"DAEMONS", "TSQ_SERVICE", "TSQ_SBATCH_ENV", "TSQ_SBATCH_LIBRARIES"} & env.keys()


def test_drained_nodes_make_a_job_wait(tsq, cluster):
    output("scontrol", "update", "nodename=n[1-2]", "state=drain", "reason=repairs")
    assert tsq.says(tsq.add(*SLURM, "-G", 1, "true"), "Slurm: ").state == "queued"
    output("scontrol", "update", "nodename=n[1-2]", "state=resume")
    assert tsq.wait(1).state == "succeeded"


def test_an_answer_that_cannot_be_read_means_unknown_never_gone(tsq, cluster, monkeypatch):
    wrapper = tsq.directory / "wrappers/squeue"
    wrapper.parent.mkdir()
    wrapper.write_text(f"#!/bin/sh\n{shutil.which('squeue')} \"$@\" | tr '|' ' '\n")
    wrapper.chmod(0o755)
    tsq("daemon", "start", env={"PATH": f"{wrapper.parent}:{os.environ['PATH']}"})
    tsq.shell(COUNT, *SLURM, "--sbatch=--hold", "--retries", 2)
    assert tsq.says(1, "squeue's answer cannot be read").state == "queued"
    tsq("kill", 1)
    until(lambda: output("squeue", "-h", "-t", "all", "-o", "%T") == "CANCELLED")
    assert not tsq.job(1).finished
    wrapper.unlink()
    assert (tsq.wait(1).state, tsq.job(1).attempt) == ("cancelled", 1)


@pytest.mark.parametrize("when", ["before", "after", "after, losing the receipt"])
def test_a_crash_around_sbatch_neither_loses_nor_repeats_the_job(tsq, cluster, monkeypatch, when):
    monkeypatch.setenv("TSQ_AUTOSTART", "0")
    daemon = dying_daemon.start(tsq, "subprocess.*--parsable", *["SELECT"] * ("after" in when))
    tsq.shell(f"{COUNT}; exit 7", *SLURM, "--sbatch=--hold")
    assert daemon.wait(40) == -signal.SIGKILL
    if "receipt" in when:
        until((tsq.home / "jobs/1/1/slurm.id").read_text)
        (tsq.home / "jobs/1/1/slurm.id").unlink()
    tsq("daemon", "start")
    output("scontrol", "release", tsq.says(1, "JobHeld").slurm_id)
    assert (tsq.wait(1).exit_code, runs()) == (7, [1])
    assert len(output("squeue", "-h", "-t", "all").splitlines()) == 1


def test_a_controller_that_is_down_means_unknown_never_gone(tsq, cluster):
    early, late = tsq.gate(), tsq.gate()
    for gate in (early, late):
        tsq.started(tsq.shell(f"{COUNT}; {gate.line}; exit 3", *SLURM))
    last = until(lambda: tsq.job(2).slurm_id)
    # On SIGKILL Slurm would forget its last few seconds, and end these jobs itself.
    kill(int((cluster.directory / "ctld.pid").read_text()), signal.SIGTERM)
    added = tsq.shell(COUNT, *SLURM)
    assert tsq.wait(tsq.add("true")).state == "succeeded"
    assert tsq.says(2, "Slurm does not answer").state == "running"
    early.open()
    assert tsq.wait(1).exit_code == 3
    cluster("start-controller")
    assert tsq.wait(added, timeout=90).state == "succeeded"
    late.open()
    assert (tsq.wait(2).exit_code, tsq.job(2).slurm_id, runs()) == (3, last, [1, 2, 3])


def test_a_failed_node_loses_its_job_unless_it_runs_on_or_a_result_comes_late(tsq, cluster):
    tsq.settings("[slurm]\npoll = 0.2\nresult_wait = 6")
    gate = tsq.gate()
    crashed, silent, beating = (
        tsq.started(tsq.shell(f"{COUNT}; {gate.line}", *SLURM, f"--sbatch=--nodelist={node}"))
        for node in ("n1", "n2", "n2")
    )
    dependent = tsq.add("--after", silent.id, "true")
    cluster("crash-node", "n1")
    kill(int((cluster.directory / "n2.pid").read_text()))
    os.kill(silent.runner_pid, signal.SIGSTOP)
    for job in tsq.wait("1-2", timeout=120):
        assert (job.state, job.cause, job.exit_code) == ("lost", "node_failure", None)
    assert (alive(crashed.pid), tsq.wait(dependent).state) == (False, "skipped")
    assert tsq.says(beating.id, "Slurm says NODE_FAIL").state == "running"
    os.kill(silent.runner_pid, signal.SIGCONT)
    gate.open()
    until(lambda: tsq.queue.ids(state="succeeded") == [2, 3, 4])
    assert (tsq.job(1).state, runs()) == ("lost", [1, 2, 3])


def test_a_job_that_slurm_has_forgotten_is_lost(tsq, cluster):
    job = tsq.started(tsq.add(*SLURM, "sleep", "600"))
    cluster("crash-controller")
    cluster("crash-node", job.node)
    cluster("start-controller", "-c")
    assert (tsq.wait(1).state, tsq.job(1).exit_code) == ("lost", None)
    assert "forgotten" in tsq.job(1).reason


def test_a_node_that_cannot_see_the_queue_or_tsq_says_so(tsq, cluster):
    tsq("daemon", "start")
    cluster.hide(tsq.home, "n1")
    cluster.hide(ROOT / "tsq", "n2")
    for node in ("n1", "n2"):
        tsq.add(*SLURM, f"--sbatch=--nodelist={node}", "true")
    assert tsq.wait(1).reason.startswith("n1 cannot see the queue's directory")
    assert tsq.wait(2).reason.startswith("n2 cannot run this tsq")


def test_functions_run_on_nodes(tsq, cluster):
    def work(number):
        return 1 / number, os.environ["SLURM_JOB_ID"]

    fine, bad = Executor(backend="slurm", gpus=1).submit_each(work, [2, 0])
    assert fine.result(60) == (0.5, until(lambda: tsq.job(1).slurm_id))
    assert isinstance(bad.exception(60), ZeroDivisionError)


def test_a_job_files_setup_its_background_and_a_snapshot_work_on_a_node(tsq, cluster):
    subprocess.run("git init -q; mkdir src; echo v1 > src/code", shell=True, check=True)
    text = """cd src
mkdir out
export CUDA_VISIBLE_DEVICES=7
(sleep 1; cp code out/model) & echo left
wait
cat out/model
"""
    added = tsq("add", "--backend", "slurm", "--snapshot", "--hold", "--from", "-", input=text)
    assert "is taken as -G 1, since its backend chooses" in added.stderr
    Path("src/code").write_text("v2\n")
    tsq("release", "1-2")
    assert [job.state for job in tsq.wait("1-2")] == ["succeeded"] * 2
    assert tsq.log(2) == Path("src/out/model").read_text() == "v1\n"


def test_exec_runs_on_the_jobs_node_with_its_cards(tsq, cluster):
    line = "echo $SLURMD_NODENAME $CUDA_VISIBLE_DEVICES $PWD $OWN"
    tsq.prints(tsq.shell(f"{line}; sleep 600", *SLURM, "-G", 1, "-e", "OWN=1"), "\n")
    assert tsq("exec", 1, "--", "sh", "-c", line).stdout == tsq.log(1)


def test_a_job_on_a_node_gives_its_trackers_curve_and_its_checkpoint(tsq, cluster):
    source = "open('log.csv', 'w').write('epoch,acc\\n1,0.9\\n2,0.5\\n'); open('a.pt', 'w')"
    tsq.python(source, *SLURM, "-n", "train")
    tsq.wait(tsq.add(*SLURM, "--after-each", "train", "echo", "{tsq.checkpoint}"))
    assert tsq.queue.results(1, max="acc", at_best=True)[0]["metrics"] == {"acc": 0.9}
    assert tsq.log(2) == f"{Path.cwd()}/a.pt\n"


def test_a_guided_search_stops_a_diverged_run_on_a_node(tsq, cluster):
    search = "--param", "x=uniform(0,1)", "--samples", 3, "--search", "tpe", "--minimize", "loss"
    line = "echo loss={x}; [ $TSQ_JOB_ID != 2 ] || { echo loss=nan; sleep 600; }"
    tsq("add", *SLURM, "--max-parallel", 1, *search, "--stop-early", "--shell", line)
    tsq("wait")
    _, diverged, chosen = tsq.queue.list()
    assert (diverged.state, diverged.cause) == ("cancelled", "stopped_early")
    assert chosen.metrics == {"loss": float(chosen.params["x"])}
