"""The page "From Python" and the Hydra launcher, from environments that hold only tsq-api."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from tests.real.conftest import INSTALLED, SLOW
from tests.support.harness import until
from tests.support.pages import blocks, replay
from tsq.core.options import OPTIONS

PAGE = "docs/python.md"
APP = """
import os, hydra, omegaconf
omegaconf.OmegaConf.register_new_resolver("half", lambda x: x / 2)
class Best(float):
    pass
@hydra.main(version_base=None, config_path=".", config_name="config")
def main(cfg):
    os.system(os.environ.get("GATE", ""))
    assert cfg.lr != 5, "bad lr"
    best = hydra.utils.get_class("__main__.Best")(cfg.best)
    return round((cfg.lr - best) ** 2, 3)
main()
"""
SWEEP = ["python", "app.py", "-m", "hydra/launcher=tsq"]
NOTEBOOK = """
import json, sys, nbclient, nbformat
cells = [nbformat.v4.new_code_cell(each) for each in json.load(sys.stdin)]
done = nbclient.execute(nbformat.v4.new_notebook(cells=cells), kernel_name="python3")
print(json.dumps(["".join(out.get("text", "") for out in cell.outputs) for cell in done.cells]))
"""


@pytest.fixture(params=["hydra-1.3", "hydra-1.4"])
def training(request, tsq, frameworks, make_gpus, monkeypatch):
    make_gpus(2)
    monkeypatch.setenv("PATH", f"{INSTALLED}/{request.param}/bin:{os.environ['PATH']}")
    Path("app.py").write_text(APP)
    Path("config.yaml").write_text("lr: 0.1\nseed: 1\nbest: ${half:0.6}\n")
    Path("train.py").write_text("import sys; print(f'loss={(float(sys.argv[2]) - 0.3) ** 2:.3f}')")


def run(*words, status=0, **options):
    done = subprocess.run(words, capture_output=True, text=True, timeout=SLOW, **options)
    assert done.returncode == status, done.stderr
    return done


@pytest.mark.parametrize("where", ["script", "notebook"])
def test_the_pages_programs_print_what_it_says(tsq, training, where):
    programs = blocks(PAGE, "python")
    if where == "script":
        printed = [run("python", "-c", each).stdout for each in programs]
    else:
        printed = json.loads(run("python", "-c", NOTEBOOK, input=json.dumps(programs)).stdout)
    for program, output in zip(programs, printed, strict=True):
        said = re.findall(r'print\((?!"training).*  # (.*)', program)
        assert said
        assert set(said) <= set(output.splitlines())
    reasons = {job.reason for job in tsq.wait(tsq.queue.ids(), timeout=SLOW)}
    assert reasons <= {None, "FloatingPointError: the loss is nan"}


def test_the_pages_hydra_sweep_gives_its_table(tsq, training):
    assert len(list(replay(PAGE))) == 2
    job = tsq.job(4)
    assert (job.params, job.result) == ({"lr": "0.2", "seed": "2"}, {"value": 0.01})
    assert (tsq.queue.value(4), job.request["gpus"]) == (0.01, 1)
    (kept,) = Path("multirun").glob("*/*/3/.hydra/hydra.yaml")
    assert "id: '4'" in kept.read_text()


def test_a_failure_fails_its_job_and_then_the_sweep(tsq, training):
    refused = run(*SWEEP, "lr=5,1", "hydra.launcher.timeout=soon", status=1).stderr
    assert refused.splitlines()[-1].startswith("tsq: --timeout: 'soon' is not a duration")
    assert tsq.queue.ids() == []
    done = run(*SWEEP, "lr=5,1", "+net.depth=2", "+hydra.launcher.env.GATE=pwd", status=1)
    assert 'assert cfg.lr != 5, "bad lr"' in done.stderr
    assert [(job.state, job.reason) for job in tsq.queue.list()] == [
        ("failed", "AssertionError: bad lr"),
        ("succeeded", None),
    ]
    assert (tsq.job(2).params["net.depth"], os.getcwd() in tsq.log(2)) == ("2", True)


def test_options_may_refer_to_each_jobs_config(tsq, training):
    run(*SWEEP, "seed=1,2", "hydra.launcher.gpus=${seed}")
    assert [len(job.gpus) for job in tsq.queue.list()] == [1, 2]


def test_optunas_sweeper_gets_the_values(tsq, training):
    sweeper = ["hydra/sweeper=optuna", "hydra.sweeper.n_trials=4", "lr=interval(0,1)"]
    done = run(*SWEEP, *sweeper, "hydra.launcher.gpus=1")
    rows = tsq.json("results", "app", "--min", "value")
    assert len(rows) == 4
    assert f"Best value: {rows[0]['metrics']['value']}" in done.stdout


def test_an_optuna_trial_is_refused_unless_its_study_has_a_storage(tsq, training, request):
    source = """
import optuna, sys, tsq
def objective(trial):
    return trial.suggest_float("lr", 0, 1) + trial.suggest_int("layers", 1, 3)
study = optuna.create_study(storage=sys.argv[1] or None)
trial = study.ask()
trial.suggest_int("layers", 1, 3)
study.tell(trial, tsq.Executor().submit(objective, trial).result())
print(*sorted(study.best_params))
"""
    assert "would never reach its study" in run("python", "-c", source, "", status=1).stderr
    if request.node.callspec.params["training"] == "hydra-1.3":
        return  # Its Optuna is too old for today's SQLAlchemy.
    assert run("python", "-c", source, "sqlite:///study.db").stdout == "layers lr\n"
    assert list(tsq.job(1).params) == ["layers"]


SAVES = """
import hydra, os
from hydra.core.hydra_config import HydraConfig
@hydra.main(version_base=None, config_path=".", config_name="saves")
def main(cfg):
    with open(HydraConfig.get().runtime.output_dir + "/model", "w") as model:
        model.write(str(cfg.seed))
print("up")
os.system(os.environ["GATE"])
main()
"""


@pytest.mark.parametrize("how", ["plain", "snapshot"])
def test_hydra_jobs_that_start_together_keep_their_own_models(tsq, training, how, monkeypatch):
    gate = tsq.gate()
    Path("saves.py").write_text(SAVES)
    monkeypatch.setenv("GATE", gate.line)
    Path("saves.yaml").write_text("seed: 0\n")
    subprocess.run(["git", "init", "-q"], check=True)
    options = ["-N", 0, *(["--snapshot"] if how == "snapshot" else [])]
    tsq("add", *options, "--param", "seed=1..3", "python", "saves.py", "seed={seed}")
    Path("run.sh").write_text("export PYTHONPATH=$PWD\npython saves.py seed=$1\n")
    tsq.add(*options, "bash", "run.sh", 4)
    tsq.queue.add("PYTHONPATH=. python saves.py seed=5", shell=True, slots=0)
    for seed in (6, 7):
        tsq.add(
            *options, "python", "saves.py", f"seed={seed}", "hydra.run.dir=logs/${now:%F_%H-%M-%S}"
        )
    tsq.add(*options, "python", "saves.py", "seed=8", "hydra.run.dir=mine")
    for job in range(1, 9):
        tsq.prints(job, "up")
    gate.open()
    assert {job.state for job in tsq.wait("1-8", timeout=SLOW)} == {"succeeded"}
    models = [
        sorted(path.read_text() for path in Path().glob(f"{pattern}/model"))
        for pattern in ("outputs/????-??-??/??-??-??", "logs/*", "mine")
    ]
    assert models == [["1", "2", "3", "4", "5"], ["6", "7"], ["8"]]


def test_ctrl_c_cancels_the_sweep(tsq, training, monkeypatch):
    monkeypatch.setenv("GATE", tsq.gate().line)
    sweep = subprocess.Popen([*SWEEP, "lr=1,2,3"], stdout=-1, text=True)
    until(lambda: tsq.queue.ids() and tsq.job(1).pid)
    sweep.send_signal(signal.SIGINT)
    assert "Cancelled jobs 1-3" in sweep.communicate(timeout=SLOW)[0]
    assert {job.state for job in tsq.wait("1-3", timeout=SLOW)} == {"cancelled"}


def test_it_offers_the_options_of_add_and_costs_other_programs_no_slow_import(tsq, training):
    for_commands = {"shell", "param", "from_file", "after_each", "once"}
    for_commands |= {"params_file", "chunk", "samples", "search", "search_seed"}
    shown = run(*SWEEP[:2], SWEEP[3], "--cfg", "hydra", "-p", "hydra.launcher").stdout
    assert set(re.findall(r"(?m)^([a-z]\w*):", shown)) == OPTIONS.keys() - for_commands
    imported = run("python", "-X", "importtime", "app.py").stderr
    ours = set(re.findall(r"(?m)\| +((?:tsq|cloudpickle)\b[\w.]*)$", imported))
    assert ours == {"tsq", "tsq.version", "tsq.api", "tsq.api.options"}


def test_lightning_starts_its_other_rank_inside_a_call(tsq):
    source = """
import lightning, torch, tsq
class Net(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)
    def training_step(self, batch):
        return self.layer(batch).sum()
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)
def train():
    trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=1)
    trainer.fit(net := Net(), torch.utils.data.DataLoader(torch.ones(4, 1)))
    torch.save(net.layer, "layer.pt")
    return {"rank": trainer.global_rank, "of": torch.tensor(trainer.world_size)}
print(tsq.Executor().submit(train).result())
"""
    assert run("python", "-c", source).stdout == "{'rank': 0, 'of': tensor(2)}\n"
    assert tsq.job(1).result == {"rank": 0, "of": 2}
