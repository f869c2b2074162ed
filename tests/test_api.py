"""The Python API, from wherever programs call it."""

import dataclasses
import datetime
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import tsq as package

PUBLISHED_FIELDS = """
id finished state cause reason exit_code signal argv command cwd name params sweep after priority
backend request gpus gpu_uuids attempt pid runner_pid log created_at started_at ended_at progress
usage"""

pytestmark = pytest.mark.usefixtures("either_link")


def test_it_takes_the_options_of_add_and_gives_the_fields_of_the_json(tsq, make_gpus):
    make_gpus(1)
    queue = package.Queue()
    first = queue.add(["echo", Path("hi")], gpus=1, timeout="2h", env={"A": "1"}, cwd=Path("/"))
    second = queue.add("exit 3", shell=True, after=[first], at=datetime.datetime.now())
    job = queue.wait(first.id)
    assert (job.state, job.exit_code, queue.log(job.id)) == ("succeeded", 0, b"hi\n")
    assert (queue.wait(second).exit_code, second.after) == (3, [1])
    assert dataclasses.asdict(queue.job(2)) == tsq.json("list")[1]
    assert set(PUBLISHED_FIELDS.split()) <= set(json.loads(tsq("add", "--json", "true").stdout)[0])
    assert datetime.datetime.fromisoformat(job.ended_at).utcoffset() is not None
    with pytest.raises(package.WaitTimeout):
        queue.wait(queue.add(["true"], hold=True), timeout=0)
    with pytest.raises(package.UsageError, match="did you mean gpus"):
        queue.add(["true"], gpu=1)


def test_it_takes_what_programs_really_pass(tsq):
    class Scalar:  # As NumPy's and torch's are.
        shape = ()

        def item(self):
            return True

    job = tsq.queue.add(["true"], hold=Scalar(), timeout=datetime.timedelta(hours=1))
    assert (job.state, tsq.queue.show(job)["options"]) == ("held", {"timeout": 3600})
    assert tsq.queue.select({job.id: "baseline"}) == tsq.queue.select(iter([job])) == [1]
    assert tsq.queue.add(["true"], after={job.id: "baseline"}).after == [1]
    with pytest.raises(package.UsageError, match=r"--fail-on: re\.compile"):
        tsq.queue.add(["true"], fail_on=re.compile("x"))
    with pytest.raises(package.UsageError, match=r"<Job 1 .* is not text"):
        tsq.queue.add(["echo", job])


def test_threads_share_a_queue(tsq):
    def work(number):
        return tsq.queue.log(tsq.wait(tsq.queue.add(["echo", str(number)], slots=0).id))

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(16))) == [b"%d\n" % number for number in range(16)]


def test_a_job_can_add_jobs_and_wait_for_them(tsq):
    source = "import tsq; q = tsq.Queue(); print(q.wait(q.add(['false'], slots=0)).state)"
    assert (tsq.wait(tsq.python(source)).state, tsq.log(1)) == ("succeeded", "failed\n")


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_daemonic_worker_can_start_the_daemon(tsq, method):
    Path("program.py").write_text(f"""
import multiprocessing, tsq
def work(word):
    queue = tsq.Queue()
    return queue.log(queue.wait(queue.add(["echo", word]))).decode().strip()
if __name__ == "__main__":
    with multiprocessing.get_context({method!r}).Pool(2) as pool:
        print(*pool.map(work, "ab"))
""")
    assert subprocess.check_output([sys.executable, "program.py"], timeout=60) == b"a b\n"
    assert tsq.daemon


def test_a_list_of_dicts_is_one_sweep_with_numbers_as_words(tsq):
    points = [{"lr": 0.1, "tag": "a,b"}, {"lr": 1e-5, "tag": "job {tsq.id}"}]
    jobs = tsq.queue.sweep(["echo", "{lr}", "{tag}", 3, 0.5], param=iter(points), name="s")
    tsq.queue.wait(jobs, timeout=40)
    assert [tsq.log(job) for job in jobs] == ["0.1 a,b 3 0.5\n", "1e-05 job 2 3 0.5\n"]
    assert [(job.sweep, job.params["lr"]) for job in jobs] == [("s", "0.1"), ("s", "1e-05")]
    assert tsq.queue.clone(1, param={"lr": 7})[0].argv == ["echo", "7", "a,b", "3", "0.5"]
    for param, why in [
        ([{"lr": 1, "sede": 2}], "sede is never used"),
        ([{"lr": 1}, {}], "has no lr"),
        ([{"lr": 1}, 2], "2 is not a dict"),
        ([{"tsq.id": 1}], "cannot be a parameter"),
    ]:
        with pytest.raises(package.UsageError, match=why):
            tsq.queue.sweep(["echo", "{lr}"], param=param)
    with pytest.raises(package.UsageError, match="None is not text"):
        tsq.queue.add(["echo", None])


def test_params_label_a_single_job_whose_repr_is_one_line(tsq):
    job = tsq.wait(tsq.queue.add(["echo", "loss={lr}"], params={"lr": 0.5, "net": "a\nb"}).id)
    assert (job.sweep, job.metrics) == (None, {"loss": 0.5})
    assert tsq.queue.results()[0]["params"] == {"lr": "0.5", "net": "a\nb"}
    assert repr(job) == r"<Job 1 succeeded: echo loss=0.5 lr=0.5 net=a\nb>"
    assert set(dir(package)) == {*package.__all__, "__version__"}
    assert all(getattr(package, name).__name__ == name for name in package.__all__)


def test_as_completed_yields_each_job_once_as_it_ends(tsq):
    gate = tsq.gate()
    slow, quick = tsq.queue.add(gate.argv, slots=0), tsq.queue.add(["false"])
    with pytest.raises(package.WaitTimeout, match="job 1"):
        list(tsq.queue.as_completed([slow], timeout=0))
    ended = tsq.queue.as_completed([slow, quick], timeout=40)
    assert next(ended).id == quick.id
    gate.open()
    assert [(job.id, job.state) for job in ended] == [(slow.id, "succeeded")]
