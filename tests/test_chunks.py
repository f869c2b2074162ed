"""Several calls in one job."""

import atexit
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.harness import PATIENCE, until
from tests.support.slurm import SLURM
from tsq import Executor, JobError, UsageError
from tsq.call.chunks import records_in


def made():
    return Path("made").read_text().split() if Path("made").exists() else []


def noting(function):
    def call(x):
        with open("made", "a") as file:
            file.write(f"{x}\n")
        return function(x, int(os.environ["TSQ_ATTEMPT"]))

    return call


def test_a_chunk_is_one_process_that_is_initialized_once(tsq, either_link):
    def load(factor):
        os.environ["FACTOR"] = os.environ.get("FACTOR", "") + factor

    def score(x, y):
        return int(os.environ["FACTOR"]) * x + y, os.getpid()

    with Executor(initializer=load, initargs=["3"]) as pool:
        values, pids = zip(*pool.map(score, range(5), [1] * 5, chunksize=3), strict=True)
        assert pool.submit(score, 2, y=0).result()[0] == 6
    assert (values, len(set(pids))) == ((1, 4, 7, 10, 13), 2)
    names = ["score(calls=0-2)", "score(calls=3-4)", "score(x=2 y=0)"]
    assert [job.name for job in tsq.queue.list()] == names
    assert [value for value, _ in tsq.queue.value(2)] == [10, 13]


def test_each_call_has_its_own_exception_and_only_those_are_retried(tsq):
    divide = noting(lambda x, attempt: 6 // {1: attempt - 1, 2: 0}.get(x, x))
    futures = Executor(retries=1).submit_each(divide, [3, 1, 2, 6], chunksize=4)
    assert isinstance(futures[2].exception(PATIENCE), ZeroDivisionError)
    assert [futures[place].result() for place in (0, 1, 3)] == [2, 6, 1]
    assert (made(), tsq.job(1).state) == (["3", "1", "2", "6", "1", "2"], "failed")


def test_a_call_that_returns_because_it_is_stopped_has_not_finished(tsq):
    def train(x, attempt):
        if (x, attempt) != (1, 1):
            return "whole"
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        Path("ready").touch()
        signal.sigwait([signal.SIGTERM])
        return "cut short"

    values = Executor().map(noting(train), range(3), chunksize=3, timeout=PATIENCE)
    until(Path("ready").exists)
    tsq.queue.requeue(1)
    assert (list(values), made()) == (["whole"] * 3, ["0", "1", "1", "2"])
    tsq.wait(1)
    tsq.queue.retry(1, force=True)
    assert (tsq.queue.value(1), made()[4:]) == (["whole"] * 3, ["0", "1", "2"])


def test_a_crash_loses_only_the_calls_that_had_not_returned(tsq):
    futures = Executor().submit_each(lambda x: x or os.abort(), [5, 0, 7], chunksize=3)
    assert futures[0].result(PATIENCE) == 5
    assert [type(each.exception(PATIENCE)) for each in futures[1:]] == [JobError] * 2
    content = (tsq.home / "jobs/1/chunk-1.pickles").read_bytes()
    for damaged in (content[:-1], content[:-1] + b"\0", b"\0" * 9 + b"\n"):
        records, end = records_in(content + damaged)
        assert (list(records), end) == ([0], len(content))


def test_a_failed_initializer_fails_each_call(tsq):
    futures = Executor(initializer=int, initargs=["x"]).submit_each(abs, [1, 2], chunksize=2)
    assert [type(each.exception(PATIENCE)) for each in futures] == [ValueError] * 2
    with pytest.raises(ValueError, match="chunksize"):
        Executor().map(abs, [1], chunksize=0)


def test_chunks_run_from_a_snapshot_on_slurm(tsq, cluster):
    subprocess.run("git init -q; echo 2 > factor", shell=True, check=True)
    pool = Executor(backend=SLURM[1], snapshot=True, hold=True)
    values = pool.map(lambda x: x * int(Path("factor").read_text()), range(3), chunksize=2)
    Path("factor").write_text("9")
    tsq.queue.release([1, 2])
    assert list(values) == [0, 2, 4]


def test_a_map_of_mostly_start_up_says_so_once(tsq):
    Path("slow.py").write_text("import time\ntime.sleep(1.1)\ndef call(x): return x\n")
    tsq.queue.slots(8)
    for more, times in (("", 1), (", chunksize=2", 0)):
        source = f"import slow, tsq; list(tsq.Executor().map(slow.call, range(8){more}))"
        done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)
        assert (done.returncode, done.stderr.count("give map a chunksize")) == (0, times)


def test_a_chunk_that_is_stopped_as_python_exits_repeats_nothing(tsq):
    def linger(x, attempt):
        if x == 1:
            atexit.register(os.system, "touch exiting; sleep 600")

    values = Executor().map(noting(linger), range(2), chunksize=2, timeout=PATIENCE)
    until(Path("exiting").exists)
    tsq.queue.requeue(1)
    assert (list(values), made()) == ([None, None], ["0", "1"])


def test_a_run_that_was_asked_for_anew_never_gives_the_old_values(tsq):
    pool = Executor(initializer=os.mkdir, initargs=["only-once"], once=True)
    assert list(pool.map(abs, [1, 2], chunksize=2)) == [1, 2]
    tsq.queue.pause()
    tsq.queue.retry(tsq.wait(1), force=True)
    futures = pool.submit_each(abs, [1, 2], chunksize=2)
    tsq.queue.resume()
    assert [type(each.exception(PATIENCE)) for each in futures] == [FileExistsError] * 2


def test_an_exit_ends_only_its_own_call_or_its_own_child(tsq):
    def leave(x, attempt):
        if x == 0 and os.fork():
            return os.wait()[1]
        return sys.exit(x) if x != 2 else "whole"

    futures = Executor().submit_each(noting(leave), range(3), chunksize=3)
    assert "exited with code 1" in str(futures[1].exception(PATIENCE))
    assert (futures[0].result(), futures[2].result(), made()) == (0, "whole", ["0", "1", "2"])
    assert "initializer exited" in str(Executor(initializer=sys.exit).submit(abs, 1).exception())


def test_a_chunk_is_cancelled_whole_keeps_its_secrets_and_takes_no_fail_on(tsq):
    pool = Executor(hold=True, initializer=lambda token: None, initargs=["first-secret"])
    futures = pool.submit_each(lambda api_key: 1, ["second-secret", "b"], chunksize=2)
    assert not futures[0].cancel()
    (context,) = (tsq.home / "contexts").iterdir()
    assert "b\\nfirst-secret\\nsecond-secret" in context.read_text()
    pool.shutdown(cancel_futures=True)
    assert ([each.cancelled() for each in futures], tsq.job(1).state) == ([True] * 2, "cancelled")
    with pytest.raises(UsageError, match="fail_on"):
        Executor(fail_on="nan").map(abs, [1, 2], chunksize=2)
