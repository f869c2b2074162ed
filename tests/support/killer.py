"""Kills tsq's processes below its parent at random, and then prints how many of each, as JSON.

It is a process of its own so that the test's threads cannot slow it. SIGTERM ends it early.
It makes the file `halfway` once half of the kills are done.
"""

import json
import os
import random
import signal
import sys
import time
from collections import Counter
from pathlib import Path

import psutil

from tests.support.harness import name_of, until
from tsq.linux import tree

_EVENLY = 30
# A daemon takes far longer to come back than a runner.
WEIGHTS = {"daemon": 2, "runner": 25, "launcher": 1, "probe": 1, "search": 1}


def main(wanted, pause, seed, halfway, *spared):
    chance, kills, stops = random.Random(seed), Counter(), []
    signal.signal(signal.SIGTERM, lambda *_: stops.append(True))
    test, pause = psutil.Process(os.getppid()), float(pause)

    def look():
        return {p: name_of(p) for p in test.children(recursive=True) if str(p.pid) not in spared}

    def kill_one(kind, found):
        # Its name is read again, since a job has its runner's until its exec.
        victims = [p for p, name in found.items() if name == f"tsq-{kind}" == name_of(p)]
        victims = [*filter(tree.is_alive, victims)]
        if victims:
            tree.send([victim := chance.choice(victims)], signal.SIGKILL)
            del found[victim]
            kills[kind] += 1
        return bool(victims)

    while kills.total() < int(wanted) and not stops:
        if kills.total() >= int(wanted) / 2:
            Path(halfway).touch()
        found = look()
        for _ in range(min(3, int(wanted) - kills.total())):  # A look costs more than a kill.
            time.sleep(chance.uniform(0, pause))
            # Evenly at first, so that a short run is not all runners.
            weights = list(WEIGHTS.values()) if kills.total() > _EVENLY else [2, 2, 1, 1, 1]
            kill_one(chance.choices(list(WEIGHTS), weights)[0], found)
    for kind in WEIGHTS:  # Chance may have passed one over.
        until(lambda kind=kind: stops or kills[kind] or kill_one(kind, look()), 180)
    print(json.dumps(kills))


if __name__ == "__main__":
    main(*sys.argv[1:])
