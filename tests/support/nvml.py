"""Builds the fake NVML and CUDA libraries, and sets what they report."""

import subprocess
from pathlib import Path

GIB = 1 << 30
HANG, CRASH, HANG_UNKILLABLY = -1, -2, -3
UNKNOWN_AMOUNT = -1
XID, GPU_UNAVAILABLE = 0x8, 0x4000
LIBRARY = "libnvidia-ml.so.1"


SOURCES = {LIBRARY: "fake_nvml.c", "libcuda.so.1": "fake_cuda.c"}


def build(directory, *flags, library=LIBRARY):
    directory.mkdir(parents=True, exist_ok=True)
    source = Path(__file__).with_name(SOURCES[library])
    command = ["cc", "-shared", "-fPIC", "-Werror", *flags, "-o", directory / library, source]
    subprocess.run(command, check=True)
    return directory


def uuid(card):
    return f"GPU-fa4e{card:04}-0000-0000-0000-000000000000"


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
        lines = [f"count {len(self.cards)}", *(f"{k} {v}" for k, v in self.host.items())]
        for card, values in self.cards.items():
            sizes = {pid: size for kind, pid, size in self.lists[card] if kind != "event"}
            listed = sum(max(0, size) for size in sizes.values())
            values = values | {"used": listed + values.get("hidden", 0)}
            lines += [f"card {card}", *(f"{card}.{k} {v}" for k, v in values.items())]
            lines += (f"{card}.{kind} {a} {b}" for kind, a, b in self.lists[card])
        self.path.with_suffix(".new").write_text("\n".join(lines) + "\n")
        self.path.with_suffix(".new").rename(self.path)

    def set(self, card=None, **values):
        (self.host if card is None else self.cards[card]).update(values)
        self.write()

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
