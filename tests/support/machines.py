"""Real machines, for the fake library. The figures are from published nvidia-smi output."""

from typing import NamedTuple

MIB = 1 << 20
NOT_SUPPORTED = 3
# Above the kernel's highest pid, so that they name no process here.
DESKTOP, BROWSER = 2**22 + 1, 2**22 + 2


class Machine(NamedTuple):
    label: str  # The --vram that its owner would type for a whole card.
    total: int
    reserved: int
    cards: int = 1
    card: tuple = ()
    host: tuple = ()
    processes: tuple = ()

    def build(self, make_gpus):
        gpus = make_gpus(self.cards)
        gpus.set(**dict(self.host))
        for card in range(self.cards):
            gpus.set(card, total=self.total * MIB, reserved=self.reserved * MIB, **dict(self.card))
        for pid, size, kinds in self.processes:
            for kind in kinds:
                gpus.use(0, pid, size * MIB, kind)
        return gpus


BOTH = ("Graphics", "Compute")
NO_MEMORY = (("memory_error", NOT_SUPPORTED),)
MACHINES = {
    "T4": Machine("16G", 15360, 388),
    "RTX 3090 with Xorg": Machine("24G", 24576, 316, processes=((DESKTOP, 4, ["Graphics"]),)),
    "RTX 4090": Machine("24G", 24564, 354),
    "RTX 4090 with a remote desktop": Machine(
        "24G", 24564, 354, processes=((DESKTOP, 596, BOTH), (BROWSER, 60, BOTH))
    ),
    "A10G": Machine("24G", 23028, 435),
    "A6000 with ECC": Machine("48G", 46068, 569),
    "H100": Machine("80G", 81559, 551),
    "H200": Machine("141G", 143771, 700),
    # Its memory is a NUMA node, with cache in it. See the known issues in nvml.h.
    "GH200": Machine("96G", 97871, 0, card=(("numa_node", 1), ("hidden", 19968 * MIB))),
    "WSL2": Machine("8G", 8192, 0, card=(("wsl", 1), ("hidden", 2880 * MIB))),
    "Jetson": Machine(
        "8G", 0, 0, card=(*NO_MEMORY, ("bare_uuid", 1), ("pci_error", NOT_SUPPORTED))
    ),
    "DGX Spark": Machine("128G", 0, 0, card=NO_MEMORY),
    "A100s that wake at init": Machine("40G", 40960, 620, 4, host=(("init_milliseconds", 6000),)),
    "A100s that wake one by one": Machine(
        "80G", 81920, 869, 4, card=(("attach_milliseconds", 1500),)
    ),
}
