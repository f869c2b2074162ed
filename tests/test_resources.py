"""`--vram auto`, `--ram`, `--gpu-type`, connected cards and energy."""

import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.harness import Tsq, until
from tests.support.nvml import GIB, UNKNOWN_AMOUNT

MIB = 1 << 20
OOM = "echo 'torch.OutOfMemoryError: CUDA out of memory.'; exit 1"


def use(tsq, gpus, number, size):
    job = tsq.started(number)
    gpus.use(job.gpus[0], job.pid, size)
    until(lambda: tsq.job(number).usage["peak_vram"] == size)


def test_a_sweep_takes_whole_cards_until_one_has_ended_and_is_then_packed(tsq, make_gpus):
    gpus, gate = make_gpus(1), tsq.gate()
    line = f"test {{n}} = 1 && exec {gate.line}; env; sleep 600"
    tsq(
        "add",
        "--vram",
        "auto",
        "--param",
        "n=1..9",
        "--shell",
        line,
        env={"TF_FORCE_GPU_ALLOW_GROWTH": "no"},
    )
    use(tsq, gpus, 1, 5 * GIB)
    assert tsq.queue.ids(state="running") == [1]
    gpus.clear(0)
    gate.open()
    tsq.says(6, "waits for room on a GPU: jobs 2-5")
    assert tsq.job(5).request["vram"] == int(5.5 * GIB)
    tsq.prints(2, "XLA_PYTHON_CLIENT_PREALLOCATE=false\n")
    tsq.prints(2, "TF_FORCE_GPU_ALLOW_GROWTH=no\n")
    gpus.set(0, utilization=100)
    until(lambda: tsq.queue.gpus()[0].utilization)
    tsq("kill", 2)
    tsq.says(6, "GPU 0 fully busy")
    assert tsq.json("clone", 3, "--dry-run")[0]["options"]["vram"] == "auto"


def test_a_steady_job_makes_room_for_commands_that_differ_only_in_their_seed(tsq, make_gpus):
    gpus = make_gpus(1, "steady_after = 0.5")
    for seed in (1, 2, 3):
        tsq.shell(f"exec sleep 600 # --seed {seed}", "--vram", "auto")
    use(tsq, gpus, 1, GIB // 2)
    until(lambda: tsq.job(1).seconds > 2)
    assert tsq.queue.ids(state="running") == [1]
    use(tsq, gpus, 1, 10 * GIB)
    gpus.set(0, utilization=50)
    assert tsq.started(2).request["vram"] == tsq.job(1).request["vram"] == 11 * GIB
    tsq.says(3, "waits for room on a GPU: jobs 1-2")
    other = Tsq(tsq.directory, tsq.directory / "other")
    assert other.wait(other.add("--vram", "1G", "true")).state == "succeeded"


def test_one_that_runs_out_while_sharing_gets_more_and_spends_no_retry(tsq, make_gpus):
    gpus, gate = make_gpus(1), tsq.gate()
    line = f"test {{n}} = 1 && exec {gate.line}; {OOM}"
    tsq("add", "--vram", "auto", "--param", "n=1..2", "--shell", line)
    use(tsq, gpus, 1, 2 * GIB)
    gpus.clear(0)
    gate.open()
    # 2.2G, 4.4G, 8.8G, 17.6G, and then the whole card, on which the failure is the job's own.
    assert (tsq.wait(2).state, tsq.job(2).attempt) == ("failed", 5)
    assert tsq.sql("SELECT retried FROM jobs WHERE id = 2") == [(0,)]
    assert tsq.json("show", 2)["options"] == {"vram": "auto"}


def test_a_sweep_whose_sizes_differ_tenfold_ends_with_every_job_succeeded(tsq, make_gpus):
    gpus, gate = make_gpus(2), tsq.gate()
    given = "$(tsq show --json $TSQ_JOB_ID | grep -o '\"vram\": [0-9]*' | head -1 | tr -cd 0-9)"
    line = f"{gate.line}; given={given}; (( ${{given:-{24 * GIB}}} >= {{size}} << 30 ))"
    line += f" || {{ {OOM}; }}"
    tsq("add", "--vram", "auto", "--param", "size=2,2,2,20,2,8", "--shell", line)
    use(tsq, gpus, 1, 2 * GIB)
    use(tsq, gpus, 2, 2 * GIB)
    for card in (0, 1):
        gpus.clear(card)
    gate.open()
    jobs = tsq.wait("1-6")
    assert ({job.state for job in jobs}, jobs[3].attempt > 1) == ({"succeeded"}, True)


def test_where_memory_cannot_be_traced_it_takes_whole_cards_and_says_so(tsq, make_gpus):
    gpus = make_gpus(1, "steady_after = 0")
    tsq("add", "--vram", "auto", "--param", "n=600,601", "sleep", "{n}")
    gpus.use(0, tsq.started(1).pid, UNKNOWN_AMOUNT)
    tsq.says(1, "--vram auto takes whole cards")
    assert tsq.job(2).state == "queued"
    gpus.set(0, wsl=1)
    tsq("gpus")
    assert "whole cards" in tsq("add", "--vram", "auto", "true").stderr


def test_jobs_wait_for_host_memory(tsq):
    tsq("slots", 3)
    most = psutil.virtual_memory().available * 6 // 10
    gate = tsq.gate()
    tsq.started(tsq.add("--ram", most, *gate.argv))
    tsq.says(tsq.add("--ram", most, "true"), "of host memory")
    assert tsq.wait(tsq.add("true")).state == "succeeded"
    gate.open()
    assert (tsq.wait(2).state, tsq.job(2).request["ram"]) == ("succeeded", most)
    assert "this machine has" in tsq.refuses("add", "--ram", "900T", "true")
    assert "give a unit" in tsq.refuses("add", "--ram", "16", "true", status=2)


WORKERS = """
import os, sys, time
data = bytearray(b"x") * (100 << 20)
for _ in range(4):
    if not os.fork():
        break
else:
    print("step 1/2")
    while not os.path.exists("end"):
        time.sleep(0.05)
    sys.exit()
if sys.argv[1:]:
    data[::4096] = bytes(len(data) // 4096)  # As reference counts do to a forked worker's pages.
time.sleep(600)
"""


def test_pages_that_workers_share_count_once_until_they_are_copied(tsq):
    job = tsq.end_once_sampled(tsq.python(WORKERS, "--ram", "250M"))
    assert job.state == "succeeded"
    assert 100 * MIB < job.usage["peak_rss"] < 160 * MIB
    Path("end").unlink()
    job = tsq.wait(tsq.add("--ram", "250M", sys.executable, "-c", WORKERS, "leak"))
    assert (job.state, job.cause, "--ram 250M" in job.reason) == ("failed", "host_oom", True)


def test_a_mapped_file_does_not_count_against_the_limit(tsq):
    source = """
import mmap, os, time
with open("data", "w+b") as file:
    file.truncate(150 << 20)
    data = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
sum(data[::4096])
print("step 1/2")
while not os.path.exists("end"):
    time.sleep(0.05)"""
    assert tsq.end_once_sampled(tsq.python(source, "--ram", "60M")).state == "succeeded"


def test_a_plain_sigkill_is_not_called_a_lack_of_memory(tsq):
    assert tsq.wait(tsq.shell("kill -9 $$")).cause is None


def test_gpu_type_picks_cards_by_name(tsq, make_gpus):
    make_gpus(2).set(1, other_model=1)
    assert tsq.wait(tsq.add("--gpu-type", "oTHer", "true")).gpus == [1]
    assert "--gpu-type other matches 1" in tsq.refuses(
        "add", "-G", 2, "--gpu-type", "other", "true"
    )


@pytest.mark.parametrize(
    ("settings", "expected"),
    [("", [[1], [0, 3], [2]]), ("allow = [0, 1, 2, 3]", [[0], [1, 2], [3]])],
)
def test_connected_cards_go_together_unless_the_user_has_set_an_order(
    tsq, make_gpus, settings, expected
):
    gpus = make_gpus(4, settings)
    gpus.set(0, nvlink=4)
    gpus.set(3, nvlink=1)
    assert [tsq.started(tsq.add("-G", n, "sleep", "600")).gpus for n in (1, 2, 1)] == expected


def test_energy_is_counted_for_whole_cards_alone(tsq, make_gpus):
    gpus, gate = make_gpus(3), tsq.gate()
    for card in range(3):
        gpus.set(card, energy=10**12)
    tsq.started(tsq.add("-G", 2, *gate.argv))
    tsq.started(tsq.add("--vram", "1G", *gate.argv))
    for card in range(3):
        gpus.set(card, energy=10**12 + 36 * 10**8)
    until(lambda: tsq.job(1).usage["energy"] == 72 * 10**5)
    gate.open()
    assert [job.usage["energy"] for job in tsq.wait("1-2")] == [72 * 10**5, None]
    assert "GPU energy 2.0 kWh" in tsq("show", 1).stdout
    assert "whole cards: 2.0 kWh" in tsq("report").stdout
    assert tsq.json("report")["energy"] == 72 * 10**5


def test_the_checks_of_real_hardware_run_on_the_fakes(tsq, make_gpus, with_cuda):
    make_gpus(2).set(0, energy=5)
    argv = [sys.executable, "-m", "tests.support.assumptions"]
    shown = subprocess.run(
        argv, cwd=Path(__file__).parents[1], capture_output=True, text=True
    ).stdout
    rows = {
        cells[1].strip(): cells[2].strip()
        for line in shown.splitlines()[2:]
        for cells in [line.split("|")]
    }
    assert "error" not in rows.values(), shown
    assert rows["The canary passes on each card"] == "yes"
    assert rows["NVML gives a process's memory under its own pid"] == "NO"


def test_among_many_lines_the_order_holds_a_small_job_backfills_and_each_has_a_reason(
    tsq, make_gpus
):
    make_gpus(1)
    gate = tsq.gate()
    tsq.started(tsq.add("--vram", "20G", *gate.argv))
    for size in range(100):
        tsq.queue.add(["true"], vram=f"{13_000 + size}M", priority=size % 2)
    tsq.says(60, "waits for room on a GPU: job 1")
    assert tsq.wait(tsq.add("--vram", "1G", "true")).state == "succeeded"
    tsq("kill", "22-101")
    for size in range(20):
        tsq.queue.add(["true"], vram=f"{12_900 - size}M")
    gate.open()
    jobs = sorted(tsq.wait("2-21,103-122", timeout=60), key=lambda job: job.started_at)
    assert [job.id for job in jobs] == [*range(3, 22, 2), *range(2, 22, 2), *range(103, 123)]


def test_a_sleeping_job_that_wakes_and_forks_is_measured_again(tsq):
    gate = tsq.gate()
    busy = f"{sys.executable} -c 'import time; x = b\"x\" * (200 << 20); time.sleep(600)'"
    tsq.shell(f"{gate.line}; {busy}")
    until(lambda: (tsq.job(1).seconds or 0) > 2)
    gate.open()
    until(lambda: (tsq.job(1).usage["peak_rss"] or 0) > 200 << 20)


def test_of_many_lines_the_first_that_fits_starts_whatever_its_sizes(tsq, make_gpus):
    make_gpus(1)
    tsq.started(tsq.add("--vram", "14G", "sleep", "600"))
    tsq("pause")
    for size in range(70):
        tsq.queue.add(["true"], vram=f"{20_000 + size}M", ram="10M", priority=9)
    tsq.queue.add(["true"], vram="1G", ram=psutil.virtual_memory().total - (1 << 20))
    options = [
        {"vram": "7G", "ram": "20M"},
        {"vram": "8G", "slots": 1},
        {"vram": "8G", "ram": "30M"},
    ]
    jobs = [tsq.queue.add(["sleep", "600"], priority=n, **each) for n, each in enumerate(options)]
    tsq("resume")
    tsq.started(jobs[2].id)
    tsq.says(60, "waits for room on a GPU")
    assert tsq.queue.ids(state="running") == [1, jobs[2].id]


def test_a_job_behind_many_that_lack_memory_waits_for_a_turn_and_none_shows_anothers_size(
    tsq, make_gpus
):
    make_gpus(1)
    tsq("pause")
    tsq.add("-G", 1, "--ram", "1G", "sleep", "600")
    for size in range(12):
        tsq.queue.add(["true"], gpus=1, ram=psutil.virtual_memory().total - ((size + 1) << 20))
    tsq("resume")
    tsq.says(12, "waits for host memory")
    tsq.add("-G", 1, "--ram", "10M", "true")
    until(lambda: any(user.waiting for user in tsq.queue.users()))
