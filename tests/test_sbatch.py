"""A job gets just what plain sbatch would give it, on a real Slurm."""

import subprocess

import pytest

from tests.support.harness import until
from tests.support.slurm import SLURM
from tests.test_slurm import output

PLUGIN = """
function slurm_job_submit(job, partitions, uid)
  if job.comment == "bad" then
    slurm.log_user("Your job has no project. Add it and try again.")
    return slurm.ERROR
  end
  if job.comment == "odd" then slurm.log_user("Jobs over a day will soon be refused.") end
  return slurm.SUCCESS
end
function slurm_job_modify(job, record, partitions, uid) return slurm.SUCCESS end
"""


def printed_by(tsq, line, *options):
    job = tsq.wait(tsq.shell(line, *SLURM, *options))
    assert job.state == "succeeded", job
    return tsq.log(job.id).split()


@pytest.mark.parametrize(
    ("cluster", "travels"),
    [([], True), (["PropagateResourceLimits=NONE"], False)],
    indirect=["cluster"],
)
def test_ulimits_travel_only_where_the_site_lets_them(tsq, cluster, travels):
    tsq("daemon", "start")
    line = "ulimit -S -t 500 -v 9000000; tsq add --backend slurm --shell 'ulimit -t; ulimit -v'"
    subprocess.run(["bash", "-c", line], check=True)
    tsq.wait(1)
    assert tsq.log(1).split() == (["500", "9000000"] if travels else ["unlimited"] * 2)


def test_every_gres_counts_and_a_type_is_the_sites(tsq, cluster):
    tsq.settings("[slurm]\npoll = 0.2\noptions = ['--gres=scratch:1']")
    line = "echo $CUDA_VISIBLE_DEVICES $SLURMD_NODENAME; squeue -h -j $SLURM_JOB_ID -o %b"
    cards, _, gres = printed_by(tsq, line, "-G", 1, "--sbatch=--gres=scratch:3")
    assert (cards, "scratch:3" in gres) == ("0", True)
    cards, node, gres = printed_by(tsq, line, "-G", 2, "--gpu-type", "A100")
    assert (cards, node, "scratch:1" in gres) == ("0,1", "n2", True)
    assert "it has nvidia_a100, v100" in tsq.refuses("add", *SLURM, "--gpu-type", "h100", "true")
    conflict = "-G", 1, "--sbatch=--gres=gpu:2", "true"
    assert "differ in number" in tsq.refuses("add", *SLURM, *conflict, status=2)


def test_a_job_gets_all_the_nodes_that_it_asks_for(tsq, cluster):
    line = "srun printenv SLURMD_NODENAME | sort"
    assert printed_by(tsq, line, "--sbatch=--nodes=2") == ["n1", "n2"]
    assert printed_by(tsq, line, "--sbatch=--nodelist=n1,n2") == ["n1", "n2"]
    assert set(printed_by(tsq, line, "--sbatch=--ntasks=8")) == {"n1", "n2"}


def test_sbatchs_warnings_reach_the_user(tsq, cluster):
    added = tsq("add", *SLURM, "--sbatch=--nodes=2", "--sbatch=--ntasks=1", "true")
    assert "can't run 1 processes on 2 nodes" in added.stderr
    until(lambda: "can't run 1 processes on 2 nodes" in tsq("show", 1).stdout)


def test_only_this_cluster_may_be_named(tsq, cluster):
    elsewhere = {"SLURM_CLUSTERS": "other"}
    assert "SLURM_CLUSTERS is other" in tsq.refuses("add", *SLURM, "true", env=elsewhere)
    job = tsq.add(*SLURM, "true", env={"SLURM_CLUSTERS": "tsq"})
    assert tsq.wait(job).state == "succeeded"


def test_a_plugins_try_again_is_a_refusal(tsq, cluster):
    (cluster.directory / "job_submit.lua").write_text(PLUGIN)
    with open(cluster.directory / "slurm.conf", "a") as settings:
        settings.write("JobSubmitPlugins=lua\n")
    cluster("crash-controller")
    cluster("start-controller")
    until(lambda: output("sinfo", "-hN", "-o", "%t").split() == ["idle", "idle"])
    assert "Add it and try again" in tsq.refuses("add", *SLURM, "--sbatch=--comment=bad", "true")
    assert "soon be refused" in tsq("add", *SLURM, "--sbatch=--comment=odd", "true").stderr
