"""Metrics out of what the frameworks really print, and Hydra's output directories."""

import json
from pathlib import Path

import pytest

from tests.real.conftest import SLOW

RUNS = ["lightning tqdm", "lightning rich", "transformers", "keras 1", "keras 2", "tqdm"]


@pytest.mark.parametrize(("tty", "words"), [*(("--no-tty", w) for w in RUNS), ("--tty", RUNS[1])])
def test_the_scores_are_those_that_the_framework_holds(tsq, tty, words):
    tsq.add(tty, "python", "scores.py", *words.split())
    job = tsq.wait(1, timeout=SLOW)
    scores = json.loads(Path("scores.json").read_text())
    assert {name: job.metrics.get(name) for name in scores} == pytest.approx(scores, abs=0.006)
    assert set(tsq("results", "--csv").stdout.split()[0].split(",")[2:]) == scores.keys()
    (Path(job.log).parent / "summary.json").unlink()  # As the first release leaves a job.
    assert {name: tsq.job(1).metrics.get(name) for name in scores} == pytest.approx(
        scores, abs=0.006
    )


def test_hydras_directory_may_be_named_after_the_job(tsq):
    Path("app.py").write_text("""
import hydra
@hydra.main(version_base=None)
def main(config):
    directory = hydra.core.hydra_config.HydraConfig.get().runtime.output_dir
    open(f"{directory}/result", "w").write(str(config.a.n))
main()""")
    tsq("slots", 4)
    words = "--param", "a.n=1..4", "python", "app.py", "+a.n={a.n}"
    assert tsq("add", *words, "hydra.run.dir=runs/{tsq.id}").stderr == ""
    tsq.queue.wait(timeout=SLOW)
    assert [Path(f"runs/{n}/result").read_text() for n in range(1, 5)] == list("1234")


def test_hydra_gets_each_override_as_one_value(tsq):
    Path("app.py").write_text("""
import hydra, json
@hydra.main(version_base=None, config_path=".", config_name="config")
def main(config):
    print(json.dumps([config.text, config.lr, list(config.sizes)]))
main()""")
    Path("config.yaml").write_text("{text: x, lr: 1, sizes: []}")
    rows = [{"text": "it's a,b=c \\", "lr": "1e-4", "sizes": "[1,2]"}]
    tsq.wait(tsq.queue.sweep(["python", "app.py", "{tsq.overrides}"], param=rows), timeout=SLOW)
    assert json.loads(tsq.log(1)) == [rows[0]["text"], 1e-4, [1, 2]]
