"""Sweeps that follow each other, stop themselves, and are run again in part."""

import os
import subprocess
from pathlib import Path

from tsq import worktree


def ids(done):
    return list(map(int, done.stdout.split()))


def test_each_job_follows_its_own_member_alone(tsq):
    gate = tsq.gate()
    tsq("slots", 4)
    line = f"case {{seed}} in 2) exit 1;; 3) {gate.line};; esac"
    tsq("add", "-n", "train", "--param", "seed=1..3", "--shell", line)
    words = "-n", "eval-{seed}", "--after-each", "train", "--param", "on=a,b"
    words += "echo", "{seed}{on}", "{tsq.parent_id}"
    assert [job["options"]["after"] for job in tsq.json("add", "--dry-run", *words)][::2] == [
        ["1"], ["2"], ["3"],
    ]  # fmt: skip
    assert ids(tsq("add", *words)) == [4, 5, 6, 7, 8, 9]
    states = [job.state for job in tsq.wait("4-7")]
    assert states == ["succeeded", "succeeded", "skipped", "skipped"]
    assert (tsq.log(5), tsq.job(5).params) == ("1b 1\n", {"seed": "1", "on": "b"})
    assert (tsq.job(8).reason, tsq.job(8).name) == ("waits for job 3", "eval-3")
    gate.open()
    assert tsq.wait(9).state == "succeeded"
    assert "leave out --param seed" in tsq.refuses(
        "add", "--after-each", "train", "--param", "seed=1", "echo", "{seed}", status=2
    )


def test_after_still_waits_for_the_whole_sweep_and_points_to_after_each(tsq):
    tsq("add", "--hold", "-n", "train-{seed}", "--param", "seed=1..2", "echo", "{seed}")
    done = tsq("add", "--after", "train-{seed}", "--param", "seed=1..2", "echo", "{seed}")
    assert "use --after-each" in done.stderr
    assert tsq.job(3).after == [1, 2]


def test_a_sweep_is_held_at_so_many_failures_and_release_goes_on(tsq, inbox):
    tsq.settings(inbox.settings)
    words = "--max-failures", 2, "--notify", "--param", "n=1,2,0,3,4,0,0"
    tsq("add", "-n", "s", *words, "--shell", "exit {n}")
    tsq.says(3, "held, as 2 jobs of its sweep failed (--max-failures); run tsq release s")
    assert "2 failed, 5 held" in inbox.expect("sweep s is held")
    tsq.kill_daemon()
    tsq("release", "s")
    tsq.says(6, "held")
    assert [job.state[0] for job in tsq.queue.list()] == list("ffsffhh")
    tsq("release", "s")
    assert tsq.wait(7).state == "succeeded"


def test_once_leaves_out_what_waits_runs_or_succeeded(tsq):
    line = "case {n} in 2) false;; 3) sleep 600;; esac"
    tsq("add", "--param", "n=1..4", "--shell", line)
    tsq.started(3)
    again = "--once", "--param", "n=1..5", "--shell", line
    assert [job["params"] for job in tsq.json("add", "--dry-run", *again)] == [
        {"n": "2"},
        {"n": "5"},
    ]
    done = tsq("add", *again)
    assert (ids(done), "left out 3 of 5" in done.stderr) == ([1, 5, 3, 4, 6], True)
    assert [job["id"] for job in tsq.json("add", *again)] == [1, 5, 3, 4, 6]
    tsq("add", "-n", "all", *again)
    assert tsq.queue.select("all") == [1, 3, 4, 5, 6]
    assert ids(tsq("add", "-n", "all", "-e", "A=1", *again)) == [*range(7, 12)]
    assert tsq.queue.select("all") == [1, *range(3, 12)]
    assert ids(tsq("add", "--once", "--from", "-", input="é\nb\né\n")) == [12, 13, 12]
    assert tsq.add("--once", "--shell", "é") == 12
    assert tsq.add("--once", "--cwd", "/", "--shell", "é") == 14


def test_placeholders_are_filled_as_each_attempt_starts(tsq, make_gpus):
    make_gpus(2)
    line = "echo {tsq.id} {tsq.attempt} {tsq.gpus} $OUT {tsq.port}=$TSQ_PORT; false"
    tsq.wait(tsq.shell(line, "-G", 2, "-e", "OUT=runs/{tsq.id}"))
    tsq("retry", 1)
    port = tsq.wait(1).port
    assert tsq.log(1) == f"1 2 0,1 runs/1 {port}={port}\n"
    shown = tsq.json("show", 1)
    assert shown["command"] == line
    assert [each["command"][:8] for each in shown["attempts"]] == ["echo 1 1", "echo 1 2"]
    job = tsq.wait(tsq.add("-G", 0, "echo", "{tsq.port}"))
    assert tsq.log(2) == f"{job.port}\n" != "None\n"
    assert "--needs" in tsq.refuses("add", "echo", "{tsq.server_port}", status=2)
    tsq("edit", 2, "--", "echo", "{tsq.attempt}")
    tsq("retry", "--force", 2)
    tsq.wait(2)
    assert tsq.log(2) == "2\n"


def test_keys_may_hold_dots_and_ranges_may_have_a_step(tsq):
    words = "--param", "a.b=10..0..5,x y", "--shell", "echo a.b={a.b}"
    tsq("add", *words)
    tsq("wait")
    assert [tsq.log(n) for n in range(1, 5)] == ["a.b=10\n", "a.b=5\n", "a.b=0\n", "a.b=x y\n"]
    for value, warns in {
        "0.1..0.5": 1,
        "1...5": 1,
        "1-5": 1,
        "1..9..0": 1,
        "../a": 0,
        "1e-3": 0,
    }.items():
        done = tsq("add", "--dry-run", "--param", f"k={value}", "echo", "{k}")
        assert done.stderr.count("is one value") == warns, value


def test_a_sweep_that_gives_hydra_one_directory_gets_a_warning(tsq):
    words = "add", "--hold", "--param", "a=1,2", "--param", "b=1,2", "echo", "{a}", "{b}"
    for directory, is_shared in {"{b}": True, "{a}-{b}": False, "{tsq.id}": False}.items():
        said = tsq(*words, f"hydra.run.dir=runs/{directory}").stderr
        assert ("put {tsq.id} in it" in said) == is_shared


def test_a_misspelt_placeholder_of_tsqs_own_is_refused(tsq):
    assert "did you mean tsq.id?" in tsq.refuses("add", "echo", "runs/{tsq.idd}", status=2)
    assert "left as it is" in tsq("add", "echo", "f('{tsq.idd}')").stderr


def git(line):
    identity = "git -c user.name=t -c user.email=t@localhost"
    return subprocess.check_output(line.replace("git", identity), shell=True, text=True).strip()


def test_each_attempt_records_its_commit_and_whether_the_tree_was_dirty(tsq):
    assert tsq.wait(tsq.add("true")).commit is None
    git("git init -q")
    assert worktree.head(os.getcwd(), os.environ) == (None, None)
    commit = git("echo a > f; git add f; git commit -qm a; git rev-parse HEAD")
    Path("untracked").touch()
    tsq.wait(tsq.shell("echo b > f; false"))
    tsq("retry", 2)
    assert (tsq.wait(2).commit, tsq.job(2).dirty) == (commit, True)
    assert [each["dirty"] for each in tsq.json("show", 2)["attempts"]] == [False, True]
    assert f"{commit} (dirty)" in tsq("show", 2).stdout


def test_a_clone_has_the_originals_options_environment_and_snapshot(tsq):
    git("git init -q; echo old > code")
    words = "-n", "s-{lr}", "--snapshot", "--timeout", "1h", "-p", 2, "-e", "E={lr}"
    words += "--param", "lr=1,2", "--param", "seed=7", "--shell", "cat code; echo {seed} $E $OUTER"
    tsq("add", *words, env={"OUTER": "theirs"})
    Path("code").write_text("new\n")
    tsq.settings("[defaults]\nretries = 5")
    assert ids(tsq("clone", 2, "--param", "lr=3,a b", env={"OUTER": "mine"})) == [3, 4]
    (job,) = tsq.queue.clone(4, param={"seed": 8}, stall="1m")
    assert ids(tsq("clone", 1, "--snapshot", "--", "cat", "code")) == [6]
    tsq("wait")
    assert [tsq.log(n) for n in (3, 5, 6)] == ["old\n7 3 theirs\n", "old\n8 a b theirs\n", "new\n"]
    assert (job.name, job.priority, job.params) == ("s-a b", 2, {"lr": "a b", "seed": "8"})
    assert (tsq.job(3).sweep, job.sweep) == ("s-{lr}", None)
    assert tsq.json("show", 5)["options"] == {"timeout": 3600, "stall": 60}
    assert tsq.json("clone", 5, "--dry-run")[0]["options"] == {
        "timeout": 3600, "stall": 60, "priority": 2,
    }  # fmt: skip
    tsq("rm", "1-4", 6)
    assert ids(tsq("clone", 5)) == [7]
    assert tsq.wait(7).state == "succeeded"
    assert "no {bs} to fill in" in tsq.refuses("clone", 5, "--param", "bs=1", status=2)


def test_a_clone_waits_for_what_the_original_still_waits_for(tsq):
    tsq.wait(tsq.add("true"))
    tsq.add("--hold", "true")
    tsq("add", "--after", "1,2", "--param", "n=1", "echo", "{n}")
    tsq("edit", 3, "--timeout", "1h")
    (job,) = tsq.queue.clone(3, param={"n": 2})
    assert (job.after, job.command) == ([2], "echo 2")


def test_a_folded_sweep_shows_its_template(tsq):
    command = "python train.py --data /data/imagenet --model resnet50 --lr={lr}"
    tsq("add", "--hold", "--param", "lr=1..11", *command.split())
    assert command in tsq("list", env={"COLUMNS": "80"}).stdout


def test_a_dry_run_shows_the_options(tsq):
    tsq.settings("[defaults]\nretries = 2")
    (job,) = tsq.json("add", "--dry-run", "--timeout", "1m", "-p", 3, "true")
    assert job["options"] == {"retries": 2, "timeout": 60, "priority": 3}
    assert tsq.queue.ids() == []
