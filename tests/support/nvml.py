"""Builds the fake NVML and CUDA libraries, and sets what they report."""

import subprocess
from pathlib import Path

GIB = 1 << 30
HANG, CRASH, HANG_UNKILLABLY = -1, -2, -3
UNKNOWN_AMOUNT = -1
XID, GPU_UNAVAILABLE = 0x8, 0x4000
LIBRARY = "libnvidia-ml.so.1"
NOT_SUPPORTED, NO_PERMISSION = 3, 4
# MIG instances have ids from this one on.
FIRST_INSTANCE = 20
# The slices and the MiB of an A100's profiles, from published nvidia-smi output.
PROFILES = {"1g.5gb": (1, 4864), "2g.10gb": (2, 9856), "3g.20gb": (3, 19968)}

SOURCES = {LIBRARY: "fake_nvml.c", "libcuda.so.1": "fake_cuda.c"}


def build(directory, *flags, library=LIBRARY):
    directory.mkdir(parents=True, exist_ok=True)
    source = Path(__file__).with_name(SOURCES[library])
    command = ["cc", "-shared", "-fPIC", "-Werror", *flags, "-o", directory / library, source]
    subprocess.run(command, check=True)
    return directory


def uuid(card):
    kind = "MIG" if card >= FIRST_INSTANCE else "GPU"
    return f"{kind}-fa4e{card:04}-0000-0000-0000-000000000000"


class FakeGpus:
    def __init__(self, path, count):
        self.path = path
        self.host = {}
        self.cards = {
            card: {"total": 24 * GIB, "reserved": GIB // 4, "bus": card + 1}
            for card in range(count)
        }
        self.lists = {card: [] for card in self.cards}
        self.write()

    def write(self):
        whole = [card for card in self.cards if card < FIRST_INSTANCE]
        lines = [f"count {len(whole)}", *(f"{k} {v}" for k, v in self.host.items())]
        for card, values in self.cards.items():
            sizes = {pid: size for kind, pid, size in self.lists[card] if kind != "event"}
            listed = sum(max(0, size) for size in sizes.values())
            values = values | {"used": listed + values.get("hidden", 0)}
            if card in whole:
                lines.append(f"card {card}")
            else:
                lines.append(f"{values['parent']}.instance {values['slot']} {card}")
            lines += (f"{card}.{k} {v}" for k, v in values.items())
            lines += (f"{card}.{kind} {a} {b}" for kind, a, b in self.lists[card])
        self.path.with_suffix(".new").write_text("\n".join(lines) + "\n")
        self.path.with_suffix(".new").rename(self.path)

    def set(self, card=None, **values):
        (self.host if card is None else self.cards[card]).update(values)
        self.write()

    def partition(self, card, *profiles):
        """Replaces the card's instances, and returns their ids. None leaves a slot empty."""
        self.cards = {id: each for id, each in self.cards.items() if each.get("parent") != card}
        refused = dict.fromkeys(("memory_error", "processes_error"), NO_PERMISSION)
        self.cards[card] |= refused | {"mig": 1, "remap_error": NOT_SUPPORTED}
        ids = []
        for slot, profile in enumerate(profiles):
            if profile:
                slices, size = PROFILES[profile]
                ids.append(FIRST_INSTANCE + 10 * card + slot)
                self.lists[ids[-1]] = []
                self.cards[ids[-1]] = {
                    "parent": card,
                    "slot": slot,
                    "gpu_instance": slot + 1,
                    "slices": slices,
                    "total": size << 20,
                    **{f"{call}_error": NOT_SUPPORTED for call in ("utilization", "compute_mode")},
                }
        self.write()
        return ids

    def remove(self, card):
        del self.cards[card]
        self.write()

    def use(self, card, pid, size, kind="Compute"):
        self.lists[card] = [each for each in self.lists[card] if each[:2] != (kind, pid)]
        self.lists[card].append((kind, pid, int(size)))
        self.write()

    def clear(self, card):
        self.lists[card] = []
        self.write()

    def event(self, card, xid, kind=XID):
        self.lists[card].append(("event", kind, xid))
        self.write()
