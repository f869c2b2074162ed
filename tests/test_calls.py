"""Functions as jobs, and leases."""

import asyncio
import concurrent.futures
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from tests.support.harness import PATIENCE, kill, until
from tests.support.nvml import GIB
from tsq import Executor, JobError, TsqError, UsageError

pytestmark = pytest.mark.usefixtures("either_link")


def script(source, **options):
    Path("program.py").write_text(source)
    return subprocess.Popen([sys.executable, "program.py"], stdout=-1, text=True, **options)


def test_calls_are_ordinary_jobs_with_names_logs_params_and_results(tsq, make_gpus):
    make_gpus(2)
    offset = 0.5

    def train(lr, seed=1):
        print("on", os.environ["CUDA_VISIBLE_DEVICES"], sys.executable)
        return {"loss": lr + offset, "model": {seed}}

    with Executor(gpus=1) as pool:
        assert [each["loss"] for each in pool.map(train, [1, 2])] == [1.5, 2.5]
        assert pool.submit(train, 3, seed=7).result() == {"loss": 3.5, "model": {7}}
        assert list(pool.map(train, [])) == []
    job = tsq.job(3)
    assert (job.name, job.result) == ("train(lr=3 seed=7)", {"loss": 3.5})
    assert tsq.log(3) == f"on {job.gpus[0]} {sys.executable}\n"
    assert tsq("results", "train*", "--csv").stdout.split()[-1] == "3,succeeded,3,7,3.5"
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.submit(train, 1)


def test_it_works_with_wait_as_completed_and_asyncio(tsq):
    gate, pool = tsq.gate(), Executor(slots=0)
    slow, quick = pool.submit(os.system, gate.line), pool.submit(lambda: 2)
    done, _ = concurrent.futures.wait([slow, quick], PATIENCE, "FIRST_COMPLETED")
    assert done == {quick}
    until(slow.running)
    assert not slow.cancel()
    with pytest.raises(TimeoutError):
        next(pool.map(os.system, [gate.line], timeout=0))
    gate.open()
    assert [each.result() for each in concurrent.futures.as_completed([slow], PATIENCE)] == [0]

    async def both():
        loop = asyncio.get_running_loop()
        return await asyncio.gather(*(loop.run_in_executor(pool, abs, each) for each in (-1, -2)))

    assert asyncio.run(both()) == [1, 2]
    pool.shutdown()


def test_an_exception_fails_the_job_and_comes_back_once_no_retry_is_left(tsq):
    class Odd(Exception):
        def __init__(self, first, second):
            super().__init__(f"{first} and {second}")

    def fail(kind, *args):
        raise kind(*args)

    error = Executor(retries=1).submit(fail, KeyError, "lr").exception(PATIENCE)
    assert (repr(error), tsq.job(1).attempt) == ("KeyError('lr')", 2)
    assert "in fail\n    raise kind(*args)" in str(error.__cause__)
    assert (tsq.job(1).state, tsq.job(1).reason) == ("failed", "KeyError: 'lr'")
    error = Executor().submit(fail, Odd, 1, 2).exception(PATIENCE)
    assert (type(error), str(error).endswith("Odd: 1 and 2")) == (JobError, True)
    assert "it exited: bad" in str(Executor().submit(sys.exit, "bad").exception(PATIENCE))


def test_a_job_that_gives_nothing_back_says_why(tsq):
    pool = Executor(slots=0)
    killed, lost = pool.submit_each(time.sleep, [600, 601])
    greedy = Executor(ram="100M").submit(lambda: (b"x" * (300 << 20), time.sleep(600)))
    late = Executor(slots=0, timeout=2, stop_signal="INT").submit(time.sleep, 600)
    left, gone, fine = pool.submit(sys.exit, 3), pool.submit(os._exit, 0), pool.submit(sys.exit)
    tsq("kill", tsq.started(killed.job_id).id)
    kill(tsq.started(lost.job_id).runner_pid)
    for future, words in [
        (killed, "job 1 cancelled: cancelled by tsq kill"),
        (lost, r"job 2 lost \(runner_died\)"),
        (greedy, r"job 3 failed \(host_oom\)"),
        (late, r"job 4 failed \(timeout\)"),
        (left, "exited with code 3"),
        (gone, "exited before it returned"),
    ]:
        with pytest.raises(JobError, match=words) as raised:
            future.result(PATIENCE)
        assert raised.value.job.id == future.job_id
    assert fine.result(PATIENCE) is None
    with pytest.raises(JobError, match="no Python call"):
        tsq.queue.value(tsq.add("true"))


def test_what_cannot_be_pickled_or_asked_for_is_a_clear_error(tsq):
    pool, lock = Executor(), threading.Lock()
    with pytest.raises(TsqError, match=r"an argument of id cannot be pickled: .*lock"):
        pool.map(id, [1, lock])
    with pytest.raises(TsqError, match="the function lambda cannot be pickled"):
        pool.submit(lambda: lock)
    with pytest.raises(UsageError, match="did you mean gpus"):
        Executor(gpu=1)
    with pytest.raises(UsageError, match="--shell is for commands"):
        Executor(shell=True)
    with pytest.raises(TsqError, match="no job 9"):
        Executor(after=9).submit(id, 1)
    assert (tsq.queue.ids(), os.listdir(tsq.home / "calls")) == ([], [])
    with pytest.raises(TsqError, match="the returned value cannot be pickled"):
        pool.submit(lambda: {"acc": 1, "lock": threading.Lock()}).result(PATIENCE)
    assert (tsq.job(1).state, tsq.job(1).result) == ("failed", {"acc": 1})


def test_a_thousand_calls_are_one_request_and_one_thread_and_so_is_cancelling_them(tsq):
    pool, threads = Executor(hold=True), threading.active_count()
    futures = pool.submit_each(abs, range(1000))
    assert threading.active_count() <= threads + 1
    assert futures[0].cancel()
    assert (tsq.job(1).state, concurrent.futures.wait(futures, 0).done) == (
        "cancelled",
        {futures[0]},
    )
    pool.shutdown(cancel_futures=True)
    assert all(each.cancelled() for each in futures)
    assert len(tsq.queue.ids(state="cancelled")) == 1000
    assert tsq.sql("SELECT count(*) FROM requests") == [(3,)]


def test_a_map_that_raises_cancels_what_has_not_started(tsq):
    gate = tsq.gate()
    with pytest.raises(ZeroDivisionError):
        list(Executor().map(lambda n, line=gate.line: 1 / n + os.system(line), range(4)))
    assert [job.state for job in tsq.queue.list("3-4")] == ["cancelled"] * 2


def test_futures_say_so_when_the_daemon_was_stopped(tsq, caplog):
    gate = tsq.gate()
    futures = Executor().submit_each(os.system, [gate.line, "true"])
    tsq.started(1)
    tsq("daemon", "stop")
    until(lambda: "run tsq daemon start" in caplog.text)
    gate.open()
    tsq("daemon", "start")
    assert [each.result(PATIENCE) for each in futures] == [0, 0]


def test_a_daemon_that_is_started_to_cancel_a_job_does_not_start_it_first(tsq):
    gate = tsq.gate()
    first, second = Executor().submit_each(os.system, [gate.line, "true"])
    tsq.started(1)
    tsq("daemon", "stop")
    gate.open()
    first.result(PATIENCE)
    assert (second.cancel(), tsq.job(2).started_at) == (True, None)


def test_a_preempted_call_can_be_cancelled_while_it_waits(tsq, make_gpus):
    make_gpus(1)
    future = Executor(gpus=1, preemptible=True).submit(os.system, "sleep 600")
    until(future.running)
    assert not future.cancel()
    tsq.started(tsq.add("-G", 1, "sleep", "600"))
    until(lambda: not future.running())
    assert (future.cancel(), future.cancelled(), tsq.job(1).state) == (True, True, "cancelled")


def test_futures_survive_a_daemon_crash(tsq):
    gate = tsq.gate()
    futures = Executor().submit_each(os.system, [gate.line, "exit 1"])
    tsq.started(1)
    tsq.kill_daemon()
    gate.open()
    assert [each.result(PATIENCE) for each in futures] == [0, 256]


def test_jobs_outlive_their_caller_and_its_script(tsq):
    Path("helper.py").write_text("FACTOR = 2")
    caller = script("""
import dataclasses, inspect, pickle, time, helper, tsq
@dataclasses.dataclass
class Net:
    size: int
def work(net):
    return pickle.loads(pickle.dumps(net)).size * helper.FACTOR, inspect.getsource(work)[:8]
print(tsq.Executor(hold=True, cwd="/").submit(work, Net(4)).job_id, flush=True)
time.sleep(600)
""")
    assert caller.stdout.readline() == "1\n"
    kill(caller.pid)
    os.remove("program.py")
    tsq("release", 1)
    assert tsq.queue.value(1, timeout=PATIENCE) == (8, "def work")


def test_a_call_and_its_caller_behave_as_one_program(tsq):
    source = """
import concurrent.futures, dataclasses, functools, multiprocessing, sys, tsq
DEVICE, SCALE = None, 1
@dataclasses.dataclass
class Model:
    size: int
    def where(self):
        return DEVICE, self.size * SCALE
@functools.cache
def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)
def work(model, hf_token):
    global DEVICE
    DEVICE = "cuda"
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return model, model.where(), pool.submit(fib, 10).result(), sys.argv
if __name__ == "__main__":
    found = tsq.Executor(once=True).submit(functools.partial(work, hf_token="x"), Model(2)).result()
    SCALE = 10
    print(*found, Model(1).where())
"""
    expected = "Model(size=2) ('cuda', 2) 55 ['program.py'] (None, 10)\n"
    assert [script(source).communicate(timeout=PATIENCE)[0] for _ in "ab"] == [expected] * 2
    assert [job.name for job in tsq.queue.list()] == ["work(size=2)"]
    assert tsq.queue.value(1)[0].size == 2


def test_once_knows_a_call_again_whatever_the_hash_seed_and_the_addresses(tsq):
    Path("program.py").write_text("""import dataclasses, typing, tsq
GLOBAL = {"a", "b", "c", *map(frozenset, ["dz", "ey", "fx", "gw"])}
Name = typing.TypeVar("Name")
@dataclasses.dataclass
class Kinds(typing.Generic[Name]):
    known = {"h", "i", "j", "k"}
    act: object = lambda x: x
def is_known(name: Name, given, default=frozenset("lmno")):
    return name in {"sgd", "lion", None, ("a", 1)} or name in GLOBAL | Kinds.known | given
print(*tsq.Executor(once=True).map(is_known, "ppp", map(set, ["pqrs", "qrst", "srqp"])))
""")
    for seed in "123":
        argv, env = [sys.executable, "-bb", "program.py"], os.environ | {"PYTHONHASHSEED": seed}
        assert subprocess.check_output(argv, env=env, timeout=PATIENCE) == b"True False True\n"
    assert tsq.queue.ids() == [1, 2]


@pytest.mark.parametrize("once", [False, True])
def test_one_set_given_twice_is_not_two_equal_sets(tsq, once):
    same = set()
    lengths = Executor(once=once).map(lambda a, b: a.add(1) or len(b), [set(), same], [set(), same])
    assert list(lengths) == [0, 1]


def test_each_call_of_a_map_gets_its_own_arguments(tsq):
    assert list(Executor().map(list, [{0, 8}, {8, 0}])) == [[0, 8], [8, 0]]


def test_a_set_is_not_read_for_each_member_and_need_not_be_printable(tsq):
    class Member:
        printed = 0

        def __repr__(self):
            Member.printed += 1
            return "member"

    group = {Member() for _ in range(400)}
    for member in group:
        member.group = group
    assert Executor().submit(len, [group] * 50).result(PATIENCE) == 50
    assert Member.printed == 2 * 400  # For the call's key, and for the argument's fingerprint.
    assert Executor().submit(len, {10**5000}).result(PATIENCE) == 1


def test_only_a_job_that_never_started_is_cancelled_and_a_held_sweep_is_told_of(tsq, caplog):
    pool = Executor(slots=0)
    for future, is_cancelled in [(f := pool.submit(abs, 1), f.cancel()) for _ in range(3)]:
        assert is_cancelled == (tsq.wait(future.job_id).started_at is None)
    futures = Executor(max_failures=1).submit_each(int, "xy")
    until(lambda: "job 5 is held, as 1 job of its sweep failed" in caplog.text)
    assert futures[1].cancel()


def test_a_call_can_be_retried_cloned_and_reused_and_goes_with_its_last_job(tsq):
    pool = Executor(once=True)
    assert list(pool.map(abs, [-1, -1, -2])) == [1, 1, 2]
    assert (pool.submit(abs, -2).result(PATIENCE), tsq.queue.ids()) == (2, [1, 2])
    tsq("clone", 2, "--hold")
    tsq("rm", 1, 2)
    tsq("release", 3)
    assert tsq.queue.value(3) == 2
    tsq("retry", 3, "--force")
    assert (tsq.queue.value(3), len(os.listdir(tsq.home / "calls"))) == (2, 1)
    tsq("rm", 3)
    assert os.listdir(tsq.home / "calls") == []


def test_a_snapshot_keeps_the_modules_beside_the_script(tsq):
    subprocess.run("git init -q; echo 'V = 1' > helper.py", shell=True, check=True)
    script("""
import helper, tsq
tsq.Executor(hold=True, snapshot=True).submit(lambda: helper.V)
""").wait()
    Path("helper.py").write_text("V = 22")
    tsq("release", 1)
    assert tsq.queue.value(1, timeout=PATIENCE) == 1


def test_a_lease_waits_its_turn_and_holds_its_card_for_the_block(tsq, make_gpus):
    make_gpus(2)
    gates = tsq.gate(), tsq.gate()
    for gate in gates:
        tsq.started(tsq.add("-G", 1, *gate.argv))
    opener = threading.Thread(target=lambda: (until(lambda: 3 in tsq.queue.ids()), gates[1].open()))
    opener.start()
    with tsq.queue.lease(name="notebook") as cards:
        assert ([card.index for card in cards], os.environ["CUDA_VISIBLE_DEVICES"]) == ([1], "1")
        assert (tsq.job("notebook").state, tsq.job(2).state) == ("running", "succeeded")
        tsq.says(tsq.add("-G", 1, "true"), "waits for a GPU: jobs 1, 3")
        with pytest.raises(TsqError, match="has a lease already"), tsq.queue.lease():
            pass
        gates[0].open()
        assert tsq.wait(4).gpus == [0]
    opener.join()
    assert "CUDA_VISIBLE_DEVICES" not in os.environ
    assert (tsq.wait(3).state, os.listdir(tsq.home / "waiters")) == ("succeeded", [])
    with pytest.raises(UsageError, match="does not apply to a lease"), tsq.queue.lease(retries=1):
        pass


HOLDER = """
import signal, time, tsq
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    with tsq.Queue().lease():
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        print("in", flush=True)
        time.sleep(600)
except tsq.JobError as error:
    print(error)
"""


def test_a_lease_ends_with_its_job_its_process_or_its_wait(tsq, make_gpus):
    make_gpus(1)
    holder = script(HOLDER)
    assert holder.stdout.readline() == "in\n"
    waiter = script(HOLDER, stderr=-1)
    assert "job 2: waits for a GPU" in waiter.stderr.readline()
    waiter.send_signal(signal.SIGINT)
    assert tsq.wait(2).state == "cancelled"
    tsq("kill", 1)
    assert "the lease has ended: cancelled by tsq kill" in holder.communicate(timeout=PATIENCE)[0]
    holder = script(HOLDER)
    assert holder.stdout.readline() == "in\n"
    kill(holder.pid)
    assert tsq.wait(3).state == "succeeded"


def test_a_process_that_has_started_cuda_gets_its_own_card_again(tsq, make_gpus, with_cuda):
    gpus, gate = make_gpus(2), tsq.gate()
    tsq.started(tsq.add("-G", 1, *gate.argv))
    holder = script(
        """
import ctypes, tsq
for _ in range(2):
    with tsq.Queue().lease() as cards:
        ctypes.CDLL("libcuda.so.1").cuInit(0)
        print(cards[0].index, flush=True)
        input()
    input()
""",
        stdin=-1,
    )
    assert holder.stdout.readline() == "1\n"
    gpus.use(1, holder.pid, 2 * GIB)
    until(lambda: tsq.job(2).usage["peak_vram"] == 2 * GIB)
    gate.open()
    print(file=holder.stdin, flush=True)
    until(lambda: [gpu.state for gpu in tsq.queue.gpus()] == ["free", "busy"])
    assert holder.communicate("\n" * 3, timeout=PATIENCE)[0] == "1\n"


def test_once_runs_a_call_again_when_its_module_or_one_that_it_imports_has_changed(tsq):
    Path("scale.py").write_text("FACTOR = 2\n")
    Path("model.py").write_text(
        "def score(x):\n    from scale import FACTOR\n    return x * FACTOR\n"
    )
    program = "import model, tsq; f = tsq.Executor(once=True).submit(model.score, 3)\n"
    program += "print(f.job_id, f.result())"

    def run():
        return subprocess.check_output([sys.executable, "-B", "-c", program], text=True).split()

    assert run() == run() == ["1", "6"]
    Path("model.py").write_text(Path("model.py").read_text().replace("x *", "1 + x *"))
    assert run() == ["2", "7"]
    Path("scale.py").write_text("FACTOR = 10\n")
    assert run() == ["3", "31"]


def test_a_call_is_listed_as_one_and_others_see_only_its_function(tsq, make_gpus):
    make_gpus(2)
    gate = tsq.gate()

    def fetch(url, argv=gate.argv):
        subprocess.run(argv)

    for options in ({}, {"name": "typed"}):
        tsq.started(Executor(gpus=1, **options).submit(fetch, "pg://me:hush@db").job_id)
    listed = tsq("list").stdout
    assert ("tsq.call.run" in listed, listed.count("fetch(url=pg://me:hush@db)")) == (False, 3)

    def seen_by_others():
        return "".join(
            path.read_text() for path in (tsq.directory / "leases").iterdir() if path.is_file()
        )

    until(lambda: '"name": "fetch"' in seen_by_others() and '"name": "typed"' in seen_by_others())
    assert "hush" not in seen_by_others()


def test_calls_that_differ_in_a_list_or_in_a_models_token_are_not_folded(tsq):
    def train(seed, layers, eos_token, data):
        return {"acc": seed}

    pool = Executor()
    for others in (([1], "a", b"x"), ([2], "a", b"x"), ([1], "b", b"x"), ([1], "a", b"y")):
        for seed in (1, 3):
            pool.submit(train, seed, *others)
    pool.shutdown()
    rows = tsq.queue.results(mean_over="seed")
    assert [(len(row["ids"]), row["metrics"]) for row in rows] == [(2, {"acc": 2})] * 4
