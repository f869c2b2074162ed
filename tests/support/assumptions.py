"""Checks what tsq assumes of a real driver, and prints a table. Run it with `make test-gpu`.

It needs cards that nobody is using. Each check returns whether its assumption holds, or None if
this machine cannot show that, and what it saw.
"""

import contextlib
import itertools
import os
import re
import subprocess
import sys
import tempfile
import time

import pynvml

from tsq.core.gpu.cards import labelled_size
from tsq.core.units import GIB, MIB
from tsq.linux.machine import seconds_asleep
from tsq.probe.calls import optional
from tsq.probe.nvml import Session
from tsq.sharing import canary

HOLDER = """
import ctypes as c, sys, uuid
cuda, raw = c.CDLL("libcuda.so.1"), c.create_string_buffer(16)
context, memory = c.c_void_p(), c.c_uint64()
assert not (cuda.cuInit(0) or cuda.cuDeviceGetUuid_v2(raw, 0))
assert not (cuda.cuDevicePrimaryCtxRetain(c.byref(context), 0) or cuda.cuCtxSetCurrent(context))
code = cuda.cuMemAlloc_v2(c.byref(memory), c.c_size_t(int(sys.argv[1])))
print(code, f"GPU-{uuid.UUID(bytes=raw.raw)}", flush=True)
sys.stdin.read()
"""
NO_ATTACH = 2
CHECKS = {}


def check(assumption):
    return lambda function: CHECKS.setdefault(assumption, function)


def scan():
    return Session(lambda **_: None).scan((), 0).cards


def well():
    return [card for card in scan() if not (card.problem or card.mig or card.parent)]


def instances():
    return [card for card in scan() if card.parent]


def timed(function):
    began = time.monotonic()
    return function(), round(time.monotonic() - began, 2)


@contextlib.contextmanager
def holding(visible, size=512 * MIB):
    """A process with so much memory: its pid, the allocation's error, and its card."""
    env = {**os.environ, "CUDA_VISIBLE_DEVICES": str(visible), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    argv = [sys.executable, "-c", HOLDER, str(size)]
    with subprocess.Popen(argv, env=env, stdin=-1, stdout=-1, text=True) as process:
        code, uuid = process.stdout.readline().split()
        yield process.pid, int(code), uuid


def try_card(uuid, index=0, memory=GIB):
    with tempfile.TemporaryDirectory() as place:
        order = canary.prepare(f"{place}/leases", uuid, index, memory, 30)
        done = subprocess.run(order.argv, env=order.env, capture_output=True, text=True)
        os.close(order.lease)
    return canary.finding(done.stdout, done.returncode, timed_out=False, is_in_use=True)


@check("The canary passes on each card")
def _():
    found = [timed(lambda card=card: try_card(card.uuid, card.index)) for card in well()]
    return all(each.verdict == "passed" for each, _ in found), [(e.reason, s) for e, s in found]


@check("It fails on a UUID that is no card")
def _():
    found = try_card("GPU-fa4e0063-0000-0000-0000-000000000000")
    return found.is_failure, found.reason


@check("It blames no card that is merely full")
def _():
    card = well()[0]
    if not card.memory_free:
        return None, "no memory figures"
    with holding(card.uuid, 1) as (pid, *_):
        own = sum(each.memory or 0 for each in well()[0].processes if each.pid == pid)
    with holding(card.uuid, card.memory_free - own - 64 * MIB):
        found = try_card(card.uuid)
    return not found.is_failure, found.reason


@check("It gives a verdict after a suspend")
def _():
    if seconds_asleep() < 2:
        return None, "suspend with a CUDA program running, resume, and run this again"
    found = try_card(well()[0].uuid)
    return found.verdict != "none", found.reason


@check("NVML gives a process's memory under its own pid")
def _():
    with holding(well()[0].uuid) as (pid, *_):
        seen = {each.pid: each.memory for each in well()[0].processes}
    return (seen.get(pid) or 0) >= 512 * MIB, f"pid {pid} among {seen}"


@check("In PCI order, CUDA numbers the working cards as NVML does")
def _():
    seen = []
    for card in well():
        with holding(card.index) as (*_, uuid):
            seen.append(uuid == card.uuid)
    return all(seen), f"{seen}, beside {len(scan()) - len(seen)} dead or MIG cards"


@check("A card's label follows from its total")
def _():
    sizes = [
        (c.name, c.memory_total >> 20, labelled_size(c.memory_total) >> 30)
        for c in well()
        if c.memory_total
    ]
    return None, f"compare: {sizes}"


@check("The energy counter rises at about the card's power")
def _():
    if (first := well()[0].energy) is None:
        return None, "it has no counter"
    time.sleep(2)
    watts = (well()[0].energy - first) / 2000
    return 1 < watts < 2000, f"{watts:.0f} W"


@check("Links are known, and the same both ways")
def _():
    if not (pairs := list(itertools.combinations(well(), 2))):
        return None, "one card"
    scores = {(a.index, b.index): (a.links[b.uuid], b.links[a.uuid]) for a, b in pairs}
    return all(0 < a == b for a, b in scores.values()), f"compare with nvidia-smi topo -m: {scores}"


@check("An idle card's utilisation is under 2%")
def _():
    rates = [card.utilization for card in well()]
    return all(each is None or each < 2 for each in rates), rates


@check("MIG instances are those that nvidia-smi lists, with their profiles and memory")
def _():
    if not (found := instances()):
        return None, "no card is partitioned"
    listed = subprocess.check_output(["nvidia-smi", "-L"], text=True)
    seen = [(each.instance, each.name, each.memory_total) for each in found]
    holds = all(
        re.search(rf"Device +{each.instance}: \(UUID: {each.uuid}\)", listed)
        and each.name.rpartition("MIG ")[2] in listed
        and each.memory_total
        for each in found
    )
    return bool(holds), f"{seen} for uid {os.getuid()}"


@check("CUDA opens an instance by its UUID, and NVML lists the process on that one alone")
def _():
    if not (found := instances()):
        return None, "no card is partitioned"
    last = found[-1]
    with holding(last.uuid) as (pid, *_):
        on = [card.uuid for card in instances() if pid in [each.pid for each in card.processes]]
    verdict = try_card(last.uuid)
    return (on, verdict.verdict) == ([last.uuid], "passed"), (on, verdict.reason)


@check("An instance gives no utilisation")
def _():
    rates = [card.utilization for card in instances()]
    return all(each is None for each in rates) if rates else None, rates


@check("Only a card whose memory Linux manages, such as a GH200, is a NUMA node")
def _():
    handles = [pynvml.nvmlDeviceGetHandleByIndex(card.index) for card in well()]
    nodes = [optional(pynvml.nvmlDeviceGetNumaNodeId, handle) for handle in handles]
    is_coherent = [bool(re.search(r"\bG[HB]\d00", card.name)) for card in well()]
    return all(n is None or c for n, c in zip(nodes, is_coherent, strict=True)), nodes


def start_nvml(flags):
    source = f"import pynvml; pynvml.nvmlInitWithFlags({flags}); print(pynvml.nvmlDeviceGetCount())"
    done, seconds = timed(
        lambda: subprocess.run([sys.executable, "-c", source], capture_output=True)
    )
    return done.stdout.decode().strip(), seconds


@check("NVML starts within 4 s a card")
def _():
    count, seconds = start_nvml(0)
    return seconds < 4 * int(count), f"{seconds} s for {count}"


@check("NO_ATTACH hides no card")
def _():
    usual, without = start_nvml(0), start_nvml(NO_ATTACH)
    return usual[0] == without[0], f"cards and seconds: {usual}, and with it {without}"


@check("Field 230, the recovery action, can be read")
def _():
    handle = pynvml.nvmlDeviceGetHandleByIndex(well()[0].index)
    (field,) = pynvml.nvmlDeviceGetFieldValues(handle, [230])
    return field.nvmlReturn == 0 or None, f"code {field.nvmlReturn} for uid {os.getuid()}"


@check("Beside a dead card, the others answer at once and open by UUID")
def _():
    cards, seconds = timed(scan)
    if not any(card.fault == "lost" for card in cards):
        return None, "no card is dead; run this again when one is"
    found = [try_card(card.uuid) for card in well()]
    return seconds < 4 * len(cards) and not any(e.is_failure for e in found), (seconds, found)


def main():
    print("| Assumption | Holds | Seen |\n|---|---|---|")
    status = 0
    for assumption, function in CHECKS.items():
        try:
            holds, seen = function()
            word = {True: "yes", False: "NO", None: "unknown"}[holds]
        except Exception as error:
            word, seen = "error", repr(error)
        status |= word in ("NO", "error")
        print(f"| {assumption} | {word} | {seen} |", flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main())
