import argparse
import compileall
from pathlib import Path

import tsq
from benchmarks import calls, curves, flatness, hosts, million, peers, queues, search, targets
from tsq.linux.process import adopt_orphans


def row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def header(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def readable(seconds):
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def compare(scale, fake_gpu):
    """Returns the time of one tsp add, if tsp is installed."""
    kinds, tsp_add = queues.installed(), None
    header("Work", *(kind.name for kind in kinds))
    for label, work, slots in peers.ROWS:
        times = {}
        for kind in kinds:
            with kind(slots, **fake_gpu if kind is queues.Tsq else {}) as queue:
                times[kind.name] = work(queue, scale)
        ours = times.pop("tsq")
        row(label, readable(ours), *(f"{readable(t)} ({t / ours:.2g} x)" for t in times.values()))
        if work is peers.one_add:
            tsp_add = times.get("tsp")
    return tsp_add


def main():
    parser = argparse.ArgumentParser(description="Prints the tables of docs/performance.md.")
    parser.add_argument("--quick", action="store_true", help="only check that it all still runs")
    parser.add_argument("only", nargs="*", help="peers, or names of functions in the other files")
    arguments = parser.parse_args()

    def scale(count):
        return max(2, count // 100) if arguments.quick else count

    def wanted(name):
        return not arguments.only or name in arguments.only

    adopt_orphans()
    compileall.compile_dir(Path(tsq.__file__).parent, quiet=1)  # As an installer does.
    tsp_add = None
    if wanted("peers"):
        with queues.simulated_gpus(1) as variables:
            tsp_add = compare(scale, variables)
    header("Work", "Result", "Target")
    for rows in (
        flatness.everyday(scale),
        targets.empty_and_full(scale),
        flatness.watching(scale),
        flatness.bulk_changes(scale),
        flatness.many_lines(scale),
        flatness.many_files(scale),
        flatness.long_listing(scale),
        million.a_million(scale),
        million.migration(scale),
        targets.blocked(scale),
        targets.draining(scale),
        calls.chunks(scale),
        targets.bulk_add(scale, tsp_add),
        targets.big_log(scale),
        targets.long_life(scale),
        targets.packing(scale),
        targets.forecasting(scale),
        targets.fairness(scale),
        targets.auto_vram(scale),
        targets.experiments(scale),
        curves.many_curves(scale),
        curves.long_curves(scale),
        curves.hook(scale),
        targets.many_rows(scale),
        hosts.over_ssh(scale),
        search.stopping(scale),
        search.beside_optuna(scale),
    ):
        for cells in rows if wanted(rows.__name__) else ():
            row(*cells)


main()
