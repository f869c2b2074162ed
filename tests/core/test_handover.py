"""Jobs for a backend with its own queue never meet this machine's scheduler."""

from tsq.core.schedule import waits
from tsq.core.schedule.handover import plan_starts
from tsq.core.schedule.host import Occupant
from tsq.core.schedule.needs import Need
from tsq.core.schedule.policy import Policy
from tsq.core.schedule.scheduler import ALONE, Waiting

ON_SLURM = Need(gpus=8, slots=4, backend="slurm")
HERE = Need(slots=1)


def line(*jobs):
    return [Waiting((0, job), job, 0) for job in jobs]


def plan(lines, running=(), **policy):
    return plan_starts(lines, running, [], Policy(1, 3600, **policy), 0, ALONE)


def started(found):
    return sorted(start.job for start in found.starts)


def test_a_job_on_slurm_takes_no_slot_or_card_here():
    found = plan({ON_SLURM: line(1, 2), HERE: line(3, 4)}, [Occupant(ON_SLURM, 0, 9)])
    assert (started(found), list(found.reasons)) == ([1, 2, 3], [HERE])


def test_the_first_in_rank_are_handed_over_up_to_the_limit():
    lines = {ON_SLURM: line(1, 4), ON_SLURM._replace(gpus=1): line(2, 3)}
    found = plan(lines, [Occupant(ON_SLURM, 0, 9)], max_submitted=3)
    assert started(found) == [1, 2]
    assert found.reasons == dict.fromkeys(lines, waits.SubmissionLimit(3))


def test_max_parallel_counts_a_sweeps_jobs_on_both_backends():
    limit = {"batch": 1, "max_parallel": 2}
    on_slurm, here = ON_SLURM._replace(**limit), Need(**limit)
    found = plan({on_slurm: line(2), here: line(3)}, [Occupant(on_slurm, 0, 1)])
    assert (started(found), found.reasons) == ([2], {here: waits.SweepLimit(2)})
