"""A job gets what its submitter had, and its log and status come back unchanged."""

import json
import os
import resource
import signal
import subprocess
import sys
import time

import pytest

from tests.support.harness import BIN, alive, until
from tests.support.terminal import Terminal
from tsq.api.waiting import looks
from tsq.home.programs import python_path

AWKWARD = [b"", b"two words", b"$HOME `id` *", b"-x", b"new\nline", b"\xff\xfe", "é😀".encode()]

TSQS_OWN = ":".join(python_path())


def test_arguments_environment_directory_umask_and_limits_arrive_unchanged(tsq):
    place = os.fsencode(tsq.directory) + b"/odd \xff dir"
    os.mkdir(place)
    tsq("daemon", "start", env={"DAEMON_ONLY": "1"})

    def as_submitter():
        os.umask(0o027)
        resource.setrlimit(resource.RLIMIT_NOFILE, (300, 400))

    line = (
        b'printf "%s\\0" "$@" "$ODD" "${DAEMON_ONLY-unset}" "$PWD"; umask; ulimit -Sn; ulimit -Hn'
    )
    context = {"env": {"ODD": "a=b\n\udcff"}, "cwd": place, "preexec_fn": as_submitter}
    job = tsq.add("bash", "-c", line, "bash", *AWKWARD, **context)
    assert tsq.wait(job).state == "succeeded"
    fields = tsq("log", job, text=False).stdout.split(b"\0")
    assert fields == [*AWKWARD, b"a=b\n\xff", b"unset", place, b"0027\n300\n400\n"]


def environment_of(tsq, job):
    tsq.wait(job)
    return dict(entry.split("=", 1) for entry in tsq.log(job).split("\0") if entry)


@pytest.mark.parametrize("locale", [{}, {"LC_CTYPE": "C"}, {"LC_CTYPE": "C.UTF-8"}])
def test_tsq_adds_only_its_own_variables(tsq, locale):
    tsq("daemon", "start")
    given = {"TSQ_HOME": str(tsq.home), "PATH": "/usr/bin:/bin", **locale}
    subprocess.run([BIN / "tsq", "add", "-e", "A=1", "B=2", "env", "-0"], env=given, check=True)
    found = environment_of(tsq, 1)
    assert len(found.pop("TSQ_TOKEN")) == 32
    assert found.pop("TSQ_TRACK").startswith(f"{tsq.home}/jobs/1/1/")
    assert found == given | {
        "A": "1",
        "B": "2",
        "TSQ_JOB_ID": "1",
        "TSQ_ATTEMPT": "1",
        "TSQ_RESULT": f"{tsq.home}/jobs/1/1/returned.json",
        "TSQ_SECONDS": f"{tsq.home}/seconds",
        "PYTHONPATH": TSQS_OWN,
        "PYTHONUNBUFFERED": "1",
        "CUDA_VISIBLE_DEVICES": "",
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
    }


def test_a_gpu_job_gets_its_cards_and_a_port_of_its_own(tsq, make_gpus):
    make_gpus(3)
    gate = tsq.gate()
    own = {"MASTER_PORT": "5", "CUDA_DEVICE_ORDER": "FASTEST_FIRST", "PYTHONUNBUFFERED": "0"}
    jobs = [
        tsq.shell(f"env -0; {gate.line}", "-G", "2"),
        tsq.shell(f"env -0; {gate.line}", "-G", "1", env=own),
    ]
    for job in jobs:
        tsq.started(job)
    gate.open()
    first, second = (environment_of(tsq, job) for job in jobs)
    assert (first["CUDA_VISIBLE_DEVICES"], second["CUDA_VISIBLE_DEVICES"]) == ("0,1", "2")
    assert (
        first["TSQ_PORT"] == first["MASTER_PORT"] == first["PET_MASTER_PORT"] != second["TSQ_PORT"]
    )
    assert [second[name] for name in own] == ["5", "PCI_BUS_ID", "0"]


def test_the_log_is_byte_for_byte_and_reopening_stderr_does_not_truncate_it(tsq):
    data = bytes(range(256)) * 9000
    (tsq.directory / "data").write_bytes(data)
    tsq.wait(tsq.shell("cat ../data; echo x >/dev/stderr"))
    assert tsq("log", 1, text=False).stdout == data + b"x\n"
    assert tsq("log", "--path").stdout == f"{tsq.home}/jobs/1/1/output.log\n"
    assert json.loads((tsq.home / "jobs/1/1/result.json").read_text())["exit_code"] == 0


@pytest.mark.parametrize(
    ("line", "state", "exit_code", "number", "status"),
    [
        ("true", "succeeded", 0, None, 0),
        ("exit 200", "failed", 200, None, 200),
        ("false | true", "failed", 1, None, 1),
        ("kill -USR1 $$", "failed", None, signal.SIGUSR1, 138),
        ("trap 'kill 0' EXIT; exit 3", "failed", None, signal.SIGTERM, 143),
    ],
)
def test_the_exit_status_is_the_true_one(tsq, line, state, exit_code, number, status):
    tsq.shell(line)
    (job,) = tsq.json("wait", 1, status=status)
    assert (job["state"], job["exit_code"], job["signal"]) == (state, exit_code, number)
    assert job["finished"]
    assert job["cause"] is None


def test_what_the_daemons_starter_had_does_not_reach_jobs(tsq):
    def as_starter():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.signal(signal.SIGQUIT, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        resource.setrlimit(resource.RLIMIT_NOFILE, (200, 250))

    tsq("daemon", "start", preexec_fn=as_starter)
    tsq.wait(tsq.add("cat", "/proc/self/status"))
    status = dict(line.split(":\t") for line in tsq.log(1).splitlines())
    kept_by_glibc = 0b11 << 31  # make leaves these two ignored, and no program can change them.
    assert int(status["SigIgn"], 16) & ~kept_by_glibc == int(status["SigBlk"], 16) == 0
    tsq.wait(tsq.shell("nproc; ulimit -Hn; ls /proc/self/fd"))
    cores, limit, *descriptors = tsq.log(2).split()
    assert int(cores) >= len(os.sched_getaffinity(0))
    assert (limit, descriptors) == ("250", ["0", "1", "2", "3"])
    assert "a hard RLIMIT_NOFILE of 250" in tsq("doctor").stdout


def test_a_script_that_sets_python_path_gets_its_own_entries_and_tsqs(tsq):
    script = tsq.directory / "run"
    lines = [
        "#!/bin/bash -e",
        "export PYTHONPATH=${PYTHONPATH:-src}",
        "echo $0 ${BASH_SOURCE[0]} $1",
    ]
    script.write_text(
        "\n".join([*lines, "(return 2>/dev/null) || echo $PYTHONPATH/x", "printenv PYTHONPATH"])
    )
    script.chmod(0o755)
    for env, entry in (({}, "src"), ({"PYTHONPATH": "/mine"}, "/mine")):
        job = tsq.wait(tsq.add(script, "word", env=env))
        assert tsq.log(job.id) == f"{script} {script} word\n{entry}/x\n{TSQS_OWN}:{entry}\n"


def test_the_jobs_python_path_does_not_reach_tsq(tsq):
    for name in ("psutil.py", "json.py"):
        (tsq.directory / "work" / name).write_text("raise SystemExit('imported')")
    job = tsq.shell("echo $PYTHONPATH", env={"PYTHONPATH": "/nowhere"})
    assert tsq.wait(job).state == "succeeded"
    assert tsq.log(job) == "/nowhere\n"


def test_priority_then_arrival_decides_the_order_and_slots_the_width(tsq):
    gate = tsq.gate()
    tsq.add(*gate.argv)
    for name, priority in [("c", 0), ("a", 5), ("d", -1), ("b", 5)]:
        tsq.shell(f"printf {name} >> order", "-p", priority)
    tsq.says(2, "waits for 1 slot (1 of 1 taken)")
    assert tsq.wait(tsq.add("-N", "0", "true")).state == "succeeded"
    gate.open()
    tsq("wait")
    assert (tsq.directory / "work/order").read_text() == "abcd"
    tsq("slots", 3)
    assert tsq("slots").stdout == "3\n"
    gate = tsq.gate()
    wide, narrow, last = (tsq.add("-N", slots, *gate.argv) for slots in (2, 1, 1))
    assert tsq.started(wide).state == tsq.started(narrow).state == "running"
    tsq.says(last, "3 of 3 taken")


def test_tail_of_a_huge_log_is_immediate_and_small(tsq):
    job = tsq.wait(tsq.add("true"))
    with open(job.log, "r+b") as log:
        log.seek(2 << 30)
        log.write(b"\n".join(b"line %d" % number for number in range(100)))
    process = tsq.spawn("tail", job.id)
    assert process.stdout.read().splitlines() == [f"line {number}" for number in range(90, 100)]
    with open(f"/proc/{process.pid}/io") as counters:
        assert int(counters.readline().split()[1]) < 20 << 20
    measure = "import os,sys; os.system('tsq tail -n 200 >/dev/null'); import resource as r; "
    measure += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    assert int(subprocess.check_output([sys.executable, "-c", measure])) < 100 << 10


def test_tail_counts_a_redrawn_bar_as_one_line(tsq):
    tsq.wait(tsq.shell(r"printf 'zero\none\r\n'; printf '\r%d%%' {1..100}; printf '\nend\r'"))
    assert tsq("tail", "-n", 3, text=False).stdout == b"one\r\n100%\nend\r"
    assert tsq("tail", "-n", 0).stdout == ""


def test_following_waits_for_a_queued_job_and_ends_with_it(tsq):
    first, second = tsq.gate(), tsq.gate()
    tsq.add(*first.argv)
    follower = tsq.spawn("tail", "-f", tsq.shell(f"seq 30; {second.line}; echo done"))
    assert "job 2 is queued" in follower.stderr.readline()
    first.open()
    assert [follower.stdout.readline() for _ in range(30)][::29] == ["1\n", "30\n"]
    second.open()
    assert (follower.stdout.read(), follower.wait()) == ("done\n", 0)


def test_a_closed_pipe_is_silent(tsq):
    tsq.wait(tsq.add("seq", "1000000"))
    done = subprocess.run("tsq log 1 | head -n 1", shell=True, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("1\n", "")


def test_wait_has_its_own_statuses(tsq):
    gate = tsq.gate()
    tsq.shell(f"{gate.line}; tsq add --shell 'exit 4'")
    assert "timed out" in tsq.refuses("wait", "--timeout", "0.1", status=124)
    assert "no job 9" in tsq.refuses("wait", 9, status=125)
    assert "not a duration" in tsq.refuses("wait", "--timeout", "soon", status=2)


def test_bare_wait_includes_jobs_added_meanwhile_and_all_does_not(tsq):
    first, second = tsq.gate(), tsq.gate()
    tsq.add(*first.argv)
    seen = []

    for progress in looks(tsq.queue.home, None, 30):
        if not seen:
            seen.append(tsq.shell(f"{second.line}; exit 4"))
            first.open()
        elif progress.left == seen:
            second.open()
    assert progress.waited_for == [1, 2]
    assert tsq.json("wait", "--all") == []


def test_kill_cancels_waiting_and_running_jobs_and_leaves_finished_ones(tsq):
    done, running, queued = tsq.add("true"), tsq.add("sleep", "600"), tsq.add("true")
    tsq.started(running)
    tsq("kill", f"{done}-{queued}")
    tsq("kill", running)
    assert [tsq.wait(job).state for job in (done, running, queued)] == [
        "succeeded",
        *["cancelled"] * 2,
    ]
    assert (tsq.job(running).signal, tsq.job(queued).started_at) == (signal.SIGTERM, None)
    tsq("wait", running, status=143)
    tsq("wait", queued, status=1)


def test_a_name_selects_the_latest_add_that_used_it(tsq):
    tsq.wait(tsq.add("-n", "train", "false"))
    tsq.add("-n", "train", "echo", "second")
    tsq("wait", "train")
    assert tsq("log", "train").stdout == "second\n"
    assert tsq("list", "-q", "--name", "train").stdout == "1\n2\n"
    assert tsq("list", "-q", "--state", "failed").stdout == "1\n"
    assert tsq("list", "-q", "--limit", 1).stdout == "2\n"


def test_the_default_job_is_the_newest_running_one(tsq):
    tsq.started(tsq.add(*tsq.gate().argv))
    tsq.add("true")
    assert tsq.json("show")["id"] == 1
    tsq("kill", "--all")
    tsq("wait", "1-2", status=143)
    assert tsq.json("show")["id"] == 2


def test_rm_and_clean_delete_files_and_never_free_an_id(tsq):
    for line in ("true", "false", "true"):
        tsq.wait(tsq.shell(line, env={"SECRET": "hunter2"}))
    assert len(list((tsq.home / "contexts").iterdir())) == 1
    assert "hunter2" not in tsq("show", 1, "--json").stdout
    assert tsq.json("show", 1, "--env")["env"]["SECRET"] == "hunter2"
    tsq("rm", 3)
    running = tsq.add(*tsq.gate().argv)
    assert running == 4
    assert "kill" in tsq.refuses("rm", "1-4")
    assert "say what to clean" in tsq.refuses("clean", status=2)
    assert tsq("clean", "--all", "--dry-run").stdout.startswith(
        "would remove jobs 1-2\nthat frees "
    )
    assert tsq("clean", "--older-than", "1h").stdout == "removed 0 jobs\n"
    assert tsq.json("clean", "--state", "failed") == [2]
    assert tsq.json("clean", "--older-than", "0") == [1]
    assert [path.name for path in (tsq.home / "jobs").iterdir()] == ["4"]
    until(lambda: len(os.listdir(tsq.home / "contexts")) == 1)
    assert not any("hunter2" in path.read_text() for path in (tsq.home / "contexts").iterdir())


def test_steering_holds_delays_reorders_and_edits(tsq):
    tsq("pause")
    for letter in "abc":
        assert "paused" in tsq("add", "--shell", f"printf {letter} >> order").stderr
    held = tsq.shell("printf h >> order", "--hold")
    tsq("daemon", "restart")
    tsq.says(1, "paused")
    tsq("urgent", 3)
    tsq("hold", 1)
    tsq("edit", 2, "-n", "renamed", "-e", "X=B", "--shell", "--", "printf $X >> order")
    tsq("resume")
    assert tsq.wait(2).name == "renamed"
    assert tsq.job(held).reason == "held; run tsq release 4"
    tsq("release", 1, held)
    tsq("wait")
    assert (tsq.directory / "work/order").read_text() == "cBah"
    assert "wait in this queue" in tsq.refuses("hold", 1)
    assert "put first" in tsq("show", 3).stdout


def test_at_delays_the_start(tsq):
    later = tsq.add("--at", "+2h", "true")
    tsq.says(later, "starts at")
    moment = time.time() + 1
    job = tsq.queue.add(["date", "+%s.%N"], at=moment)
    tsq.wait(job.id)
    assert float(tsq.log(job.id)) >= moment
    tsq("edit", later, "--at", "+0")
    assert tsq.wait(later).state == "succeeded"


def test_what_a_running_job_runs_cannot_be_edited(tsq):
    tsq.started(tsq.add(*tsq.gate().argv))
    assert "is running" in tsq.refuses("edit", 1, "-e", "A=1")
    assert "is running" in tsq.refuses("edit", 1, "--retries", 0, "--", "true")


def test_what_follows_the_dashes_is_never_a_job(tsq):
    for _ in range(2):
        tsq.add("--hold", "true")
    tsq("edit", 1, "--shell", "--", "2")
    assert [tsq.job(job).argv[-1] for job in (1, 2)] == ["2", "true"]
    tsq("edit", "--", 2, "echo", "--", "x")
    assert tsq.job(2).argv == ["echo", "--", "x"]


def test_settings_give_defaults_that_options_override(tsq):
    text = "# saved on Windows\r\n\r\n[defaults]\r\ntimeout = '2h'\r\nfail-fast = true\r\n"
    (tsq.directory / "config.toml").write_bytes(text.encode("utf-8-sig"))
    tsq.add("true")
    tsq.add("--no-fail-fast", "--timeout", "0", "true")
    assert tsq.json("show", 1)["options"] == {"timeout": 7200, "fail_fast": True}
    assert tsq.json("show", 2)["options"] == {}


def test_progress_comes_from_real_tqdm(tsq):
    source = """
import time, tqdm
outer = tqdm.tqdm(total=200, mininterval=0, miniters=1)
time.sleep(0.1)
outer.update(126)
inner = tqdm.tqdm(total=10, mininterval=0, leave=False)
inner.update(1)
time.sleep(600)"""
    job = tsq.python(source)
    until(lambda: "1/10" in tsq.log(job) and tsq.job(job).progress)
    assert (tsq.job(job).progress, tsq.job(job).seconds_left < 60) == (0.63, True)
    assert "63%, " in tsq("list").stdout


def test_progress_outlasts_a_flood_and_goes_on_after_it(tsq):
    gate = tsq.gate()
    tsq.shell(f"echo step 1/4; yes 1/2 | head -c 9M; {gate.line}; echo step 3/4; sleep 600")
    until(lambda: os.path.exists(log := tsq.job(1).log or "") and os.path.getsize(log) > 9 << 20)
    until(lambda: tsq.job(1).progress == 0.25)
    gate.open()
    until(lambda: tsq.job(1).progress == 0.75)


def test_on_a_terminal_wait_draws_a_bar_and_tail_follows(tsq):
    gate = tsq.gate()
    tsq.shell(f"printf ' 50%%|## | 1/2 [00:09<00:09]'; {gate.line}; echo; echo the end")
    with Terminal("tsq", "wait") as waiter, Terminal("tsq", "tail", 1) as follower:
        waiter.expect("██████████░░░░░░░░░░ 0/1")
        waiter.expect("1: 50%, 9s left")
        follower.expect("1/2")
        gate.open()
        assert "the end" in follower.read_to_end()
        waiter.read_to_end()
    assert (waiter.process.returncode, follower.process.returncode) == (0, 0)


def test_a_runner_that_takes_several_short_jobs_carries_nothing_over(tsq):
    tsq("pause")
    line = "echo $N $(umask) $(ls /proc/self/fd) $(ls /proc/$PPID/fd | wc -l); umask 0; exit {n}"
    tsq("add", "--param", "n=0..59", "-e", "N={n}", "--shell", line, umask=0o027)
    tsq("resume")
    jobs = tsq.wait("1-60", timeout=60)
    assert len({job.runner_pid for job in jobs}) < 60
    assert [job.exit_code for job in jobs] == list(range(60))
    for number, job in enumerate(jobs):
        *seen, runners_descriptors = tsq.log(job.id).split()
        assert seen == [str(number), "0027", "0", "1", "2", "3"]
        assert int(runners_descriptors) < 20
    until(lambda: not any(alive(job.runner_pid) for job in jobs))
