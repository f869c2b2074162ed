"""`--snapshot`: a job runs the code as it was, and leaves its files where it would without one."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.harness import Tsq, kill, until

PROJECT = """
    git init -q; printf 'data/\\nold/\\n*.ckpt\\n' > .gitignore; mkdir data old src kept empty
    echo precious > data/set; echo old > src/model.ckpt; echo v1 > src/code; echo x > deleted
    echo stale > old/stale; touch kept/.gitkeep; echo 'print("v1")' > train.py; echo a > table.csv
    echo "export PYTHONPATH=." > run.sh
    ln -s ../config.toml outside; git add .; git -c user.name=t -c user.email=t@t commit -qm 1
    echo untracked > src/new; rm deleted; mkdir runs; echo earlier | tee runs/best > runs/x
"""


def sh(script, **options):
    subprocess.run(["bash", "-ec", script], check=True, **options)


def logs(tsq, selector):
    return [tsq.log(job.id) for job in tsq.wait(selector)]


def tree(top):
    """Each path below a directory, with what it holds."""
    found = {}
    for path in Path(top).rglob("*"):
        name = str(path.relative_to(top))
        if path.is_symlink():
            found[name] = f"-> {os.readlink(path).removeprefix(str(top))}"
        elif ".git" not in path.parts and "__pycache__" not in path.parts:
            found[name] = path.read_bytes() if path.is_file() else None
    return found


@pytest.fixture
def repository(tsq):
    sh(PROJECT)
    return tsq.directory / "work"


@pytest.fixture(params=["one filesystem", "two filesystems"])
def anywhere(request, tsq):
    """A queue on the work tree's filesystem, or on another."""
    if request.param == "one filesystem":
        yield tsq
        return
    directory = tempfile.mkdtemp(prefix="tsq test ", dir="/dev/shm")
    yield Tsq(tsq.directory, Path(directory, "queue"))
    shutil.rmtree(directory, ignore_errors=True)


def test_it_runs_the_code_as_it_was_and_links_what_git_ignores(tsq, repository):
    line = "cat code new model.ckpt ../data/set; echo {n} >> ../data/out"
    tsq("add", "--snapshot", "--hold", "--param", "n=1,2", "--shell", line, cwd="src")
    (repository / "src/code").write_text("v2\n")
    tsq("release", "1-2")
    assert logs(tsq, "1-2") == ["v1\nuntracked\nold\nprecious\n"] * 2
    assert (repository / "data/out").read_text() == "1\n2\n"
    first, second = (tsq.json("show", job)["snapshot"] for job in (1, 2))
    head = subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()
    assert (first, first["commit"], first["dirty"]) == (second, head, True)
    assert f"{head} (dirty)" in tsq("show", 1).stdout

    tsq("edit", 2, "--snapshot")
    tsq("retry", "--force", 2)
    assert logs(tsq, "2")[0].startswith("v2\n")
    tsq("clean", "--all")
    assert list((tsq.home / "snapshots").iterdir()) == []
    assert (repository / "data/set").read_text() == "precious\n"


SHELL_WRITES = """
    mkdir -p new/deep nothing; echo 1 > new/deep/model; echo 2 > top; echo 3 > src/fresh.ckpt
    echo 4 > kept/a; echo 5 > empty/a; echo 6 >> table.csv; echo 7 > runs/best; rm runs/x
    mkdir tmp; echo 8 > tmp/model; mv tmp final; ln -s "$PWD/final" latest; ln -s new/deep best
    echo early > old/early; sleep 0.05; rm -rf old; mkdir old; echo 9 > old/model
    mv src/model.ckpt src/before.ckpt; echo 10 > src/model.ckpt; cp -r data backup
    mkdir ../beside; cat ../corpus > ../beside/copy
"""
# It resumes if it finds a model, as trainers do.
TRAIN = """train() { python -c '
import os, sys
os.makedirs(sys.argv[1], exist_ok=True)
open(sys.argv[1] + "/model", "a").write(sys.argv[2])' "$@"; }
"""
TOOLS_ON_LINKS = (
    TRAIN
    + """
    for seed in 1 2 3; do train output $seed; mv output result_$seed; done
    for seed in 4 5; do train output $seed; mv output kept/$seed; done
    train old 1; rm -rf old; train old 2; train runs/a 1; rm -rf runs; mkdir runs; train runs/a 2
    cp -r kept tuned; echo tuned > tuned/4/model
    mkdir stage; cp -r data src stage/; rm -rf stage/data/*; echo > stage/src/model.ckpt
    tar czf all.tgz result_1; rm -rf result_1; tar tzf all.tgz > listed; rm all.tgz
    train gone 1; rm -r gone; find . -name model -not -path './.git/*' | sort > found
    python -c 'import os, pathlib
print(sorted(map(str, pathlib.Path().rglob("model"))))
print(sorted(len(files) for _, _, files in os.walk("kept")))
' > walked; chmod +x run.sh
"""
)
MORE_TOOLS = """
    touch -d 2020-01-03 src/c.ckpt; ls -t src/*.ckpt > order; tail -n 1 order | xargs rm
    stat -c %s src/model.ckpt > size; grep -rl old src > holders; find -type f -name set > sets
    mkdir -p ../stage/data; echo new > ../stage/data/new; tar cf ../d.tar -C ../stage data
    tar xf ../d.tar; rm ../d.tar; echo more > ../stage/data/more; cp -r ../stage/data .
    ln -s "$(dirname "$PWD")/stage" old/elsewhere; find . -name more -delete
    ln -sfn "$PWD/runs" old/best; gzip -n src/b.ckpt; mv -t old src/model.ckpt src/b.ckpt.gz
    mv runs kept/
    python -c 'import os, tarfile
os.mkdir("model"); open("model/weights", "w").close()
with tarfile.open("m.tar", "w") as archive: archive.add("model")
print(tarfile.open("m.tar").getnames()); os.remove("m.tar")
for step in "123":
    open("best.ckpt", "w").write(step); os.replace("best.ckpt", "src/c.ckpt")' > names
"""
PYTHON_WRITES = """python -c '
import os, pathlib, shutil, tempfile
os.makedirs("new/deep"); pathlib.Path("new/deep/model").write_text("1")
shutil.rmtree("old"); os.mkdir("old"); open("old/model", "w").write("2")
staging = tempfile.mkdtemp(dir="."); open(staging + "/model", "w").write("3")
os.rename(staging, "final"); os.replace("data", "new/data"); os.rmdir("empty")
with tempfile.TemporaryDirectory(dir=".") as gone: open(gone + "/x", "w").close()
open("part", "w").write("4"); os.replace("part", "src/model.ckpt")
open("log", "a").write("5"); os.rename("log", "log.1"); open("log", "a").write("6")
open("part", "w").write("7"); os.replace("part", "new/deep/saved")
os.symlink(os.path.abspath("new/deep"), "new/latest")
shutil.rmtree("runs"); os.makedirs("runs/a")
os.mkdir("../beside"); shutil.copy("../corpus", "../beside")
'"""


@pytest.mark.parametrize(
    "line",
    [SHELL_WRITES, TOOLS_ON_LINKS, MORE_TOOLS, PYTHON_WRITES],
    ids=["shell", "tools", "more tools", "python"],
)
def test_the_work_tree_ends_as_it_would_without_a_snapshot(anywhere, line):
    tsq = anywhere
    with_one, without = tsq.directory / "with", tsq.directory / "without"
    for top in (with_one, without):
        (top / "project").mkdir(parents=True)
        older = "touch -d 2020-01-02 src/a.ckpt; touch -d 2020-01-04 src/b.ckpt src/c.ckpt"
        sh(f"echo corpus > ../corpus; {PROJECT}{older}", cwd=top / "project")
    sh(line, cwd=without / "project")
    job = tsq.wait(tsq.shell(f"set -e; {line}", "--snapshot", cwd=with_one / "project"))
    assert (job.state, job.reason) == ("succeeded", None), tsq.log(job.id)
    assert tree(with_one) == tree(without)
    assert tsq("rm", 1).stderr == ""
    assert (tree(with_one), os.listdir(tsq.home / "snapshots")) == (tree(without), [])


@pytest.mark.parametrize("training", [["--snapshot"], []])
@pytest.mark.parametrize("evaluation", [["--snapshot"], []])
def test_a_dependent_reads_the_new_model_and_not_an_older_one(
    tsq, repository, training, evaluation
):
    line = "mkdir -p out/{n}; echo new {n} | tee out/{n}/model runs/{n} >/dev/null"
    tsq("add", *training, "--hold", "-n", "train", "--param", "n=best,x", "--shell", line)
    tsq("add", *evaluation, "--after-each", "train", "cat", "out/{n}/model", "runs/{n}")
    tsq("release", "train")
    assert logs(tsq, "3-4") == ["new best\nnew best\n", "new x\nnew x\n"]


def test_a_dependent_sees_whatever_its_parent_wrote_but_not_the_users_edits(tsq, repository):
    sh("echo earlier | tee best.yaml runs/config.json")
    names = "table.csv best.yaml runs/config.json runs/best"
    tsq.shell(f"echo new | tee {names}", "--snapshot", "--hold")
    tsq.shell(f"cat {names} src/code", "--snapshot", "--after", 1)
    Path("src/code").write_text("v2\n")
    tsq("release", 1)
    assert logs(tsq, "2") == ["new\n" * 4 + "v1\n"]


def test_a_member_that_ends_does_not_disturb_one_that_is_writing(anywhere, repository):
    tsq = anywhere
    tsq("slots", 2)
    gate = tsq.gate()
    line = f"""
        mkdir -p out/{{n}}; echo {{n}} >> all; cd out/{{n}}; exec 3> part; echo begun >&3
        if [ {{n}} = slow ]; then {gate.line}
        else until [ -s ../slow/part ]; do sleep 0.05; done; fi
        echo ended >&3; mv part model; echo {{n}} >> ../../all"""
    tsq("add", "--snapshot", "--param", "n=slow,quick", "--shell", line)
    assert (tsq.wait(2).state, Path("out/quick/model").read_text()) == (
        "succeeded",
        "begun\nended\n",
    )
    gate.open()
    assert (tsq.wait(1).state, tsq.job(1).reason) == ("succeeded", None)
    assert tree(repository / "out/slow") == {"model": b"begun\nended\n"}
    assert sorted(Path("all").read_text().split()) == ["quick", "quick", "slow", "slow"]


def test_jobs_of_two_snapshots_share_new_directories_as_they_would_without(tsq, repository):
    tsq("slots", 2)
    gate = tsq.gate()
    source = f"""
import itertools, os, subprocess
for version in itertools.count():
    try: os.makedirs(f"logs/version_{{version}}"); break
    except FileExistsError: pass
with open("scores", "a") as scores: print(version, file=scores)
print("made"); subprocess.run({gate.argv})
os.system(f"echo {{version}} >> table.csv")
"""
    for _ in range(2):
        tsq.prints(tsq.python(source, "--snapshot"), "made")
    assert sorted(os.listdir("logs")) == ["version_0", "version_1"]
    gate.open()
    assert [job.reason for job in tsq.wait("1-2")] == [None, None]
    assert Path("scores").read_text() == "0\n1\n"
    assert sorted(Path("table.csv").read_text().split()) == ["0", "1", "a"]


def test_snapshots_that_end_together_lose_none_of_each_others_lines(tsq, repository):
    names = [f"table{number}.csv" for number in range(300)]
    for name in names:
        Path(name).write_text("head\n")
    subprocess.run(["git", "add", *names], check=True)
    gate = tsq.gate()
    for job in (1, 2):
        line = f"for f in table?*.csv; do echo {job} >> $f; done; echo made; {gate.line}"
        tsq.prints(tsq.shell(line, "--snapshot", "-N", 0), "made")
    gate.open()
    tsq.wait("1-2")
    assert {frozenset(Path(name).read_text().split()) for name in names} == {
        frozenset(["head", "1", "2"])
    }


def test_the_shells_of_two_snapshots_add_to_one_new_file(anywhere, repository):
    tsq = anywhere
    gate = tsq.gate()
    for n in (1, 2):
        line = f"echo {n} >> scores; mkdir -p {repository}/out; ls out; echo up; {gate.line}"
        tsq.prints(tsq.shell(line, "--snapshot", "-N", 0), "up")
    gate.open()
    assert (logs(tsq, "1-2"), Path("scores").read_text()) == (["up\n"] * 2, "1\n2\n")


def test_later_edits_are_never_overwritten_and_both_versions_are_kept(tsq, repository):
    tsq.shell("echo job | tee src/code train.py; rm table.csv", "--snapshot", "--hold")
    Path("src/code").write_text("mine\n")
    tsq("release", 1)
    assert "the job's version is src/code.snapshot" in tsq.wait(1).reason
    held = {name: Path(name).read_text() for name in ("src/code", "src/code.snapshot", "train.py")}
    assert held == {"src/code": "mine\n", "src/code.snapshot": "job\n", "train.py": "job\n"}
    assert Path("table.csv").exists()
    Path("train.py").write_text("mine\n")
    tsq("clone", 1, "--", "cat", "train.py")
    assert (logs(tsq, "2"), Path("train.py").read_text()) == (["job\n"], "mine\n")


def test_what_a_job_only_seems_to_have_deleted_is_kept(tsq, repository):
    assert "the job replaced data" in tsq.wait(tsq.shell("command -p rm data", "--snapshot")).reason
    tsq("rm", 1)
    (kept,) = Path(".git/tsq-replaced").rglob("set")
    assert (Path("data").exists(), kept.read_text()) == (False, "precious\n")


def test_a_damaged_copy_deletes_nothing_in_the_work_tree(tsq, repository):
    before = tree(repository)
    copy = tsq.job(tsq.add("--snapshot", "--hold", "true")).cwd
    sh("rm -rf data old src runs train.py", cwd=copy)
    tsq("release", 1)
    assert (tsq.wait(1).state, tree(repository)) == ("succeeded", before)


def test_absolute_paths_lead_to_the_copy(tsq, repository):
    alias = tsq.directory / "alias"
    alias.symlink_to(repository)
    Path("launch").write_text(f"#!/bin/sh\ncd {repository}\ncat src/code\n")
    Path("Makefile").write_text(f"all:\n\t@python {repository}/train.py\n")
    Path("uses.py").write_text(f"import sys; sys.path.insert(0, '{repository}'); import train")
    tsq("pause")
    tsq.add("--snapshot", "cat", repository / "src/code")
    tsq.add("--snapshot", "sh", "-c", 'cat "${1#--c=}"', "sh", f"--c={alias}/src/code")
    tsq.shell(f'cat "{repository}/src/code"', "--snapshot")
    tsq.shell("cat $PWD/src/code", "--snapshot")
    tsq.shell("cat $ROOT/src/code", "--snapshot", env={"ROOT": str(repository)})
    tsq.add("--snapshot", "bash", repository / "launch")
    tsq.add("--snapshot", "make", "--no-print-directory")
    tsq.add("--snapshot", "python", "uses.py")
    tsq.add("--snapshot", "echo", repository / "data/set", f"host:{repository}/src")
    Path("src/code").write_text("v2\n")
    Path("train.py").write_text("print('v2')\n")
    tsq("resume")
    assert logs(tsq, "1-8") == ["v1\n"] * 8
    assert logs(tsq, "9") == [f"{repository}/data/set host:{repository}/src\n"]


def test_a_pythonpath_that_is_replaced_still_imports_from_the_copy(tsq, repository):
    program = (
        "python -c 'import sitecustomize; print(sitecustomize.__file__, *__import__(\"sys\").path)'"
    )
    Path("run.sh").write_text(f"export PYTHONPATH=/mine\n{program}\n")
    tsq.shell(f"PYTHONPATH=/mine {program}", "--snapshot")
    tsq.add("--snapshot", "bash", "run.sh")
    for log in logs(tsq, "1-2"):
        assert "/tsq/runner/site/plugins /mine " in log


def test_an_environment_that_a_job_installs_into_points_back_while_it_runs(tsq, repository):
    packages = Path("data/lib/python3/site-packages")
    packages.mkdir(parents=True)
    Path("data/pyvenv.cfg").touch()
    tsq.shell(f"echo $PWD/src > {packages}/project.pth; echo installed; sleep 600", "--snapshot")
    tsq.prints(1, "installed")
    until(lambda: (packages / "project.pth").read_text() == f"{repository}/src\n")


def test_data_that_appears_later_is_seen_and_later_code_is_not(tsq, repository):
    tsq.shell("ls . src | grep later", "--snapshot", "--hold")
    sh("mkdir later_data later_package; touch later_package/__init__.py later.py src/later.ckpt")
    sh("touch later.md; git add later.md")
    tsq("release", 1)
    assert logs(tsq, "1") == ["later_data\nlater.ckpt\n"]


def test_a_checkpoint_that_git_does_not_ignore_is_not_copied(tsq, repository):
    with open("runs/weights", "w") as weights:
        weights.truncate(300 << 20)
    assert tsq.wait(tsq.add("--snapshot", "test", "-L", "runs")).state == "succeeded"


def test_a_snapshot_that_is_too_big_or_refused_leaves_nothing(tsq, repository):
    tsq.refuses("add", "--snapshot", "-N", 9, "true")
    with open("corpus", "w") as corpus:
        corpus.write("text " * 2000)
        corpus.truncate(300 << 20)
    assert "/corpus" in tsq.refuses("add", "--snapshot", "true")
    until(lambda: list((tsq.home / "snapshots").iterdir()) == [])


def test_the_files_of_a_lost_job_reach_the_work_tree(tsq, repository):
    tsq.shell("echo 1 > model; echo saved; sleep 600", "--snapshot")
    tsq.prints(1, "saved")
    kill(tsq.job(1).runner_pid)
    assert (tsq.wait(1).state, Path("model").read_text()) == ("lost", "1\n")


def test_a_servers_files_reach_its_clients(tsq, repository):
    tsq.shell("echo 1 > address; echo up; sleep 600", "--snapshot", "--ready", "up", "-N", 0)
    assert logs(tsq, str(tsq.add("--needs", 1, "cat", "address"))) == ["1\n"]


def test_a_job_whose_files_cannot_be_delivered_fails_and_they_are_kept(tsq, repository):
    gate = tsq.gate()
    tsq.prints(
        tsq.shell(
            f"command -p mkdir out; echo 1 > out/model; echo saved; {gate.line}", "--snapshot"
        ),
        "saved",
    )
    Path("out").touch()
    gate.open()
    job = tsq.wait(1)
    assert (job.state, f"its files are still in {job.cwd}" in job.reason) == ("failed", True)
    assert "kept the files that jobs wrote" in tsq("rm", 1).stderr
    assert Path(job.cwd, "out/model").read_text() == "1\n"


def test_a_job_that_was_added_from_a_snapshot_keeps_it_and_writes_to_the_work_tree(tsq, repository):
    tsq.wait(tsq.shell("tsq add --hold cp src/code copied", "--snapshot"))
    Path("src/code").write_text("v2\n")
    tsq("clean", "--all")
    tsq("release", 2)
    assert (tsq.wait(2).state, Path("copied").read_text()) == ("succeeded", "v1\n")
    tsq("clean", "--all")
    assert os.listdir(tsq.home / "snapshots") == []


def test_once_knows_the_same_code_in_another_snapshot(tsq, repository):
    def add(*options):
        return tsq.wait(tsq.shell("echo output > runs/best", "--once", *options)).id

    assert [add("--snapshot"), add("--snapshot"), add()] == [1, 1, 2]
    Path("train.py").write_text("print('v2')\n")
    assert add("--snapshot") == 3


def test_what_a_jobs_hook_writes_reaches_the_work_tree_too(tsq, repository):
    tsq.add("--snapshot", "--on-finish", "echo $TSQ_STATE > said", "true")
    until(lambda: Path("said").exists() and Path("said").read_text() == "succeeded\n")
