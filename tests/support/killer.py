"""Kills tsq's processes below its parent at random, and then prints how many of each, as JSON.

It is a process of its own so that the test's threads cannot slow it. SIGTERM ends it early.
"""

import json
import os
import random
import signal
import sys
import time
from collections import Counter

import psutil

from tests.support.harness import name_of
from tsq.linux import tree

_EVENLY = 30
# A daemon takes far longer to come back than a runner.
WEIGHTS = {"daemon": 2, "runner": 25, "launcher": 1, "probe": 1}


def main(wanted, pause, seed, *spared):
    chance, kills, stops = random.Random(seed), Counter(), []
    signal.signal(signal.SIGTERM, lambda *_: stops.append(True))
    test, pause = psutil.Process(os.getppid()), float(pause)
    while kills.total() < int(wanted) and not stops:
        found = [p for p in test.children(recursive=True) if str(p.pid) not in spared]
        names = {each: name_of(each) for each in found}
        for _ in range(3):  # A look costs more than a kill.
            time.sleep(chance.uniform(0, pause))
            # Evenly at first, so that a short run has every kind.
            weights = list(WEIGHTS.values()) if kills.total() > _EVENLY else [2, 2, 1, 1]
            name = chance.choices(list(WEIGHTS), weights)[0]
            victims = [p for p in found if names[p] == f"tsq-{name}" and tree.is_alive(p)]
            if victims and kills.total() < int(wanted):
                tree.send([victim := chance.choice(victims)], signal.SIGKILL)
                found.remove(victim)
                kills[name] += 1
    print(json.dumps(kills))


if __name__ == "__main__":
    main(*sys.argv[1:])
