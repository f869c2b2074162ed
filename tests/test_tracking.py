"""Which files are a job's, and what is read from them. tests/real has the trackers themselves."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.harness import until

# As Lightning does, it holds the file open only for a moment.
LOGS_A_ROW = """
import os, time
def log(step, value, path="metrics.csv"):
    header = "" if os.path.exists(path) else "step,acc\\n"
    with open(path, "a") as file:
        file.write(f"{header}{step},{value}\\n")
job = int(os.environ["TSQ_JOB_ID"])
"""


def values(tsq, job):
    return [row["value"] for row in tsq.queue.metrics(job)]


def waiting_at(gate):
    return f"import subprocess; subprocess.run({list(map(str, gate.argv))})\n"


def test_a_trackers_figure_comes_live_and_outranks_the_logs(tsq):
    gate = tsq.gate()
    tsq.python(f"{LOGS_A_ROW}log(1, 0.512); print('acc=0.5')\n{waiting_at(gate)}log(2, 0.625)")
    until(lambda: tsq.job(1).metrics == {"acc": 0.512})
    gate.open()
    assert tsq.wait(1).metrics == {"acc": 0.625}
    assert f"acc=0.625 (from csv {Path.cwd()}/metrics.csv)" in tsq("show", 1).stdout


def test_a_job_that_appends_to_an_earlier_ones_file_gets_only_its_own_rows(tsq):
    for _ in range(2):
        tsq.wait(tsq.python(f"{LOGS_A_ROW}log(1, job / 10)"))
    tsq.wait(tsq.python("open('metrics.csv').read(); open('metrics.csv', 'a').close()"))
    assert [values(tsq, job) for job in (1, 2, 3)] == [[0.1], [0.2], []]


def test_two_jobs_that_write_one_file_both_say_so_and_get_nothing(tsq):
    tsq("slots", 2)
    gate = tsq.gate()
    for job in (1, 2):
        tsq.python(f"{LOGS_A_ROW}log(1, job); print('wrote')\n{waiting_at(gate)}log(2, job)")
        tsq.prints(job, "wrote")
    gate.open()
    for job, other in ((1, 2), (2, 1)):
        assert f"metrics.csv: job {other} writes it too" in tsq.wait(job).reason
        assert values(tsq, job) == []
        assert f"was also written by job {other}" in tsq("files", job).stderr
    assert "job 1 writes it too" in tsq("results").stderr


@pytest.mark.parametrize(
    "damage",
    [
        "open('events.out.tfevents.1.h', 'wb').write(os.urandom(99))",
        "open('events.out.tfevents.1.h', 'wb').truncate(1 << 40)",
        "open('run-1.wandb', 'wb').write(b':W&B' + b'1' * 99999)",
        "open('trainer_state.json', 'w').write('[' * 99999)",
        "log(1, '1,2', 'other.csv')",
        "log(1, 9, 'other.csv'); os.remove('other.csv'); os.mkfifo('other.csv')",
    ],
)
def test_a_damaged_file_costs_only_itself(tsq, damage):
    job = tsq.wait(tsq.python(f"{LOGS_A_ROW}log(1, 0.5); print('loss=2')\n{damage}"))
    assert (job.state, job.metrics) == ("succeeded", {"acc": 0.5, "loss": 2})


def test_a_new_point_is_a_sign_of_life(tsq):
    work = "for step in range(25): log(step, step); time.sleep(0.2)\nlog(99, 99); time.sleep(600)"
    job = tsq.wait(tsq.python(LOGS_A_ROW + work, "--stall", "3s"))
    assert (job.cause, job.metrics) == ("stalled", {"acc": 99})


@pytest.mark.parametrize("to", ["> out.txt 2>&1", '&> "out-$(date +%s).txt"', ">> old.txt 2>&1"])
def test_redirected_output_gives_metrics_progress_and_the_reason(tsq, to):
    Path("old.txt").write_text("test_acc=0.99\n")
    gate = tsq.gate()
    bar = " 50%|#####     | 5/10 [00:01<00:01, 1it/s]"
    Path("train.py").write_text(f"print('acc=0.5\\n{bar}')\n{waiting_at(gate)}{{}}['lr']")
    tsq.add("bash", "-c", f"{sys.executable} train.py {to}")
    until(lambda: tsq.job(1).progress == 0.5)
    gate.open()
    job = tsq.wait(1)
    assert (job.metrics, job.reason) == ({"acc": 0.5}, "KeyError: 'lr'")


def test_no_track_puts_nothing_into_the_jobs_python(tsq):
    source = "import sys; log(1, 1); print(os.getenv('PYTHONPATH'), 'tsq_track' in sys.modules)"
    tsq.wait(tsq.python(LOGS_A_ROW + source, "--no-track"))
    tsq.settings("[defaults]\ntrack = false\n")
    tsq.wait(tsq.python(LOGS_A_ROW + source))
    assert [(tsq.log(job), values(tsq, job)) for job in (1, 2)] == [("None False\n", [])] * 2


def test_the_users_own_sitecustomize_runs_and_a_hook_that_cannot_write_is_silent(tsq):
    Path("sitecustomize.py").write_text("print('mine')")
    line = f"TSQ_TRACK=/no/such/place/x {sys.executable} -c \"open('a.csv', 'w'); print('done')\""
    tsq.wait(tsq.shell(line, "-e", f"PYTHONPATH={os.getcwd()}"))
    assert tsq.log(1) == "mine\ndone\n"


def test_files_are_listed_oldest_first_and_say_what_has_become_of_them(tsq):
    Path("input.txt").touch()
    tsq.wait(
        tsq.python("""
import os
open("input.txt").read()
for number, name in enumerate(["b.txt", "a b.ckpt", "tmp"], 1):
    open(name, "w").close()
    os.utime(name, (number, number))
os.rename("tmp", "c.ckpt")""")
    )
    first, second, third = (Path(name).absolute() for name in ("b.txt", "a b.ckpt", "c.ckpt"))
    assert tsq("files", 1).stdout == f"{first}\n{second}\n{third}\n"
    second.write_text("other")
    third.unlink()
    listed = tsq("files", 1, "*.ckpt")
    assert listed.stdout == f"{second}\n"
    assert listed.stderr == f"tsq: {second} has changed since\ntsq: {third} is gone\n"
    assert [each["state"] for each in tsq.queue.files(1)] == ["unchanged", "changed", "gone"]
    assert "no such file" in tsq.refuses("files", 1, "*.pt")


SAVES = "import sys; open(sys.argv[1], 'w').write(sys.argv[1])"


@pytest.mark.parametrize("snapshot", [[], ["--snapshot"]])
def test_each_evaluation_gets_its_own_parents_checkpoint(tsq, snapshot):
    subprocess.run(["git", "init", "-q"], check=True)
    Path("save.py").write_text(SAVES)
    save = sys.executable, "save.py", "it's {n}.pt"
    tsq("add", "-n", "train", *snapshot, "--param", "n=1,2", *save)
    tsq("add", "--after-each", "train", "--shell", "cat {tsq.checkpoint}")
    tsq("wait")
    assert [tsq.log(3), tsq.log(4)] == ["it's 1.pt", "it's 2.pt"]
    assert tsq("files", 1).stdout == f"{Path.cwd()}/it's 1.pt\n"


def test_a_checkpoint_that_is_missing_or_written_over_fails_the_evaluation(tsq):
    tsq("add", "-n", "train", "--param", "n=a.pt,a.txt", sys.executable, "-c", SAVES, "{n}")
    tsq.wait(tsq.python("open('a.pt', 'w').write('other')", "--after", "train"))
    tsq("add", "--after-each", "train", "cat", "{tsq.checkpoint}")
    assert tsq.wait(4).reason.endswith("a.pt, has changed since")
    assert "job 2 wrote no checkpoint" in tsq.wait(5).reason
    assert "--after-each" in tsq.refuses("add", "cat", "{tsq.checkpoint}", status=2)


def test_nothing_of_the_tracking_is_left_in_the_queue(tsq):
    tsq.wait(tsq.python(f"{LOGS_A_ROW}log(1, 1)"))
    assert not [*tsq.home.glob("claims/*"), *tsq.home.glob("jobs/1/1/writes.*")]


def test_the_figures_in_a_copied_directory_are_not_the_jobs(tsq):
    Path("old").mkdir()
    Path("old/metrics.csv").write_text("step,acc\n1,0.99\n")
    copy = LOGS_A_ROW + "import shutil; shutil.copytree('old', str(job))\n"
    tsq.wait(tsq.python(copy + "print('acc=0.4')"))
    tsq.wait(tsq.python(copy + "log(2, 0.5, '2/metrics.csv')"))
    assert [values(tsq, 1), values(tsq, 2)] == [[0.4], [0.5]]
    assert tsq("files", 1).stdout == f"{Path.cwd()}/1/metrics.csv\n"


@pytest.mark.parametrize(("then", "curve"), [("open('a.pt')", [0.1, 0.2]), ("pass", [0.2])])
def test_an_attempt_that_loads_the_last_ones_checkpoint_goes_on_with_its_curve(tsq, then, curve):
    source = f"""import os
if os.path.exists('a.pt'): {then}
open('a.pt', 'w').write('1'); open('a.pt'); print('acc=0.' + os.environ['TSQ_ATTEMPT'])"""
    tsq.wait(tsq.python(source))
    tsq("retry", "--force", 1)
    tsq.wait(1)
    assert values(tsq, 1) == curve


def test_a_pattern_reads_redirected_output(tsq):
    tsq.wait(tsq.shell("echo 'it came to 27' > out.txt"))
    assert tsq.queue.results(metric=r"bleu=to (\d+)")[0]["metrics"] == {"bleu": 27}
