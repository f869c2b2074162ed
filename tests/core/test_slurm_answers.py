"""What each release of Slurm prints, from its source."""

import pytest

from tsq import TsqError
from tsq.core.job.record import Task
from tsq.core.slurm.answers import Listing, all_nodes_are_up, sbatch_refusal
from tsq.core.slurm.options import sbatch_options, sites_gpu_type
from tsq.core.slurm.translation import time_to_stop

POLICY = "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"


@pytest.mark.parametrize(
    ("field", "code"), [("1792", 7), ("9", 0), ("7:0", 7), ("0:9", 0), ("", None), ("N/A", None)]
)
def test_every_form_of_exit_code_leaves_the_line_readable(field, code):
    listing = Listing(f"12|FAILED|{field}|n1|tsq-1-ab|NonZeroExitCode|\n", 0)
    assert listing.find("12", "") == listing.find(None, "tsq-1-ab")
    assert (listing.find("12", "").exit_code, listing.unreadable) == (code, None)


def test_a_line_that_cannot_be_read_is_kept_in_mind():
    listing = Listing("12 PENDING\n13+1|RUNNING|0:0|n1|a|b|None|\n", 0)
    assert (listing.find("12", ""), listing.unreadable) == (None, "12 PENDING")


@pytest.mark.parametrize(
    ("before", "text", "is_refused"),
    [
        ("", "Socket timed out on send/recv operation", False),
        ("", "Zero Bytes were transmitted or received", False),
        ("", "Unable to contact slurm controller (connect failure)", False),
        ("", "Slurm backup controller in standby mode", False),
        ("", "Controller is in standby mode, try a different controller", False),
        ("", "Rate limit exceeded, please retry momentarily", False),
        ("", "Resource temporarily unavailable", False),
        ("", "Unable to create job record, try again", False),
        ("", "MaxJobCount limit reached", False),
        ("", "Required partition not available (inactive or drain)", False),
        ("", "System submissions disabled", False),
        ("", "Required node not available (down, drained or reserved)", False),
        ("QOSMaxSubmitJobPerUserLimit", POLICY, False),
        ("AssocGrpSubmitJobsLimit", POLICY, False),
        ("MaxSubmitJobsPerAccount", POLICY, False),
        ("Add a project and try again.", "Unspecified error", True),
        ("MaxSubmit is not why; jobs must not have timed out", "Invalid feature", True),
        ("QOSMaxWallDurationPerJobLimit", POLICY, True),
        ("invalid partition specified: socket2", "Invalid partition name specified", True),
        ("", "Invalid account or account/partition combination specified", True),
        ("", "Invalid qos specification", True),
        ("", "Invalid generic resource (gres) specification", True),
        ("", "Requested node configuration is not available", True),
    ],
)
def test_refusals_about_the_moment_are_told_from_those_about_the_job(before, text, is_refused):
    errors = f"sbatch: error: {before}\nsbatch: error: Batch job submission failed: {text}\n"
    assert bool(sbatch_refusal(1, errors)) == is_refused


def test_only_nodes_that_take_jobs_count_as_up():
    assert all_nodes_are_up("idle\nmix\n")
    assert not any(map(all_nodes_are_up, ["", "idle\ndrain\n", "idle*\n"]))


@pytest.mark.parametrize(("timeout", "stop_at"), [(8 * 3600, 8 * 3600 - 30), (60, 57), (90, 90)])
def test_the_runner_stops_a_job_before_slurms_own_limit(timeout, stop_at):
    assert time_to_stop(Task(["x"], "/", "", timeout=timeout)) == stop_at


@pytest.mark.parametrize(
    ("site", "gpus", "own", "gres"),
    [
        ("", 1, "lscratch:10", "lscratch:10,gpu:1"),
        ("gpu:a100:1,tmp:5", 2, "", "gpu:a100:2,tmp:5"),
        ("gpu:a100:1,tmp:5", 2, "gpu:v100:2,tmp:9", "gpu:v100:2,tmp:9"),
        ("", 3, "gpu:a100:2,gpu:v100", "gpu:a100:2,gpu:v100"),
        ("tmp:5", 0, "gpu:2", "tmp:5,gpu:2"),
        ("tmp:5", 1, "none", "gpu:1"),
        ("tmp:5", 0, "none", "none"),
    ],
)
def test_every_gres_is_merged_into_one(site, gpus, own, gres):
    task = Task(["x"], "/", "", gpus=gpus, sbatch=[f"--gres={own}"])
    options = sbatch_options(task, [f"--gres={site}"])
    assert [each for each in options if "gres" in each] == [f"--gres={gres}"]


def test_a_gpu_type_is_the_one_label_that_it_matches():
    listed = "gpu:a100:4(S:0-1),gpu:a100_80gb:2\n(null)\ngpu:8\ngpu:rtx_3090:8,gpu:rtx_4090:1\n"
    assert [sites_gpu_type(each, listed) for each in ("A100", "80GB", "RTX 3090")] == [
        "a100",
        "a100_80gb",
        "rtx_3090",
    ]
    with pytest.raises(TsqError, match="any of rtx_3090, rtx_4090"):
        sites_gpu_type("rtx", listed)


def test_a_gpu_type_is_looked_for_in_the_jobs_partition():
    listed = "new gpu:a100:4(S:0-1)\nold gpu:v100:2\n"
    assert sites_gpu_type("100", listed, ["--partition=new", "--partition=old"]) == "v100"
