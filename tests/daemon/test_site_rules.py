"""A lab's rules: `guaranteed`, `short` and `max_timeout`."""

import pytest

from tests.daemon.rig import refusal
from tsq import TsqError
from tsq.core.settings import parse_settings


def test_beyond_the_guaranteed_cards_only_preemptible_jobs_start(machine, with_cards):
    queue = with_cards(4)
    machine.site_settings("[gpu]\nguaranteed = 2")
    queue.sweep_of(3, gpus=1)
    queue.sweep_of(3, gpus=1, preemptible=True)
    assert queue.running() == [1, 2, 4, 5]
    assert "[gpu] guaranteed" in queue.reason(3)
    assert "[gpu] guaranteed" in refusal(queue.put, gpus=3)
    assert "[gpu] guaranteed" in refusal(queue.edit, 4, preemptible=False)
    queue.put(gpus=3, preemptible=True)
    assert queue.stopping() == []


def test_cards_are_kept_for_short_jobs_and_preemptible_ones_may_fill_them(machine, share):
    ann, bob = share(3)
    machine.site_settings("[gpu]\nshort = { gpus = 1, timeout = '30m' }")
    bob.put(gpus=1, timeout="30m")
    assert bob.job(1).gpus == [2]
    assert "[gpu] short" in refusal(bob.edit, 1, timeout="2h")
    bob.end(1)
    ann.sweep_of(3, gpus=1, timeout="31m")
    machine.pass_time(3)
    assert ann.running() == [1, 2]
    assert "GPU 2 kept for a --timeout up to 30m00s ([gpu] short)" in ann.reason(3)
    assert "[gpu] short leaves 2" in refusal(ann.put, gpus=3)
    assert "[gpu] short leaves 0" in refusal(ann.put, gpu_ids="2")
    ann.put(gpus=1, preemptible=True)
    bob.put(gpus=1, timeout="10m")
    machine.pass_time(3)
    ann.obey(4)
    machine.pass_time(3)
    assert bob.job(2).gpus == [2]


def test_max_timeout_is_the_longest_time_limit_and_the_default(machine, with_cards):
    queue = with_cards(1)
    queue.put(gpus=1, hold=True, timeout="2d")
    machine.site_settings("[gpu]\nmax_timeout = '24h'")
    queue.release(1)
    assert "[gpu] max_timeout" in queue.reason(1)
    for options in ({"gpus": 1}, {"gpus": 1, "preemptible": True}, {"gpus": 0}):
        queue.put(**options)
    assert [queue.index.job(job).task.timeout for job in (2, 3, 4)] == [24 * 3600, 0, 0]
    assert "at most 1d" in refusal(queue.put, gpus=1, timeout="25h")
    assert "at most 1d" in refusal(queue.edit, 2, timeout="25h")
    queue.edit(2, timeout=0)
    queue.edit(3, preemptible=False)
    assert [queue.index.job(job).task.timeout for job in (2, 3)] == [24 * 3600] * 2


def test_the_rules_also_bind_a_retry_of_an_older_job(machine, with_cards):
    queue = with_cards(3)
    for gpus in (1, 2):
        queue.fail(queue.put(gpus=gpus), blame="job")
    machine.site_settings("[gpu]\nmax_timeout = '24h'\nguaranteed = 1")
    assert "job 2 could never start" in refusal(queue.retry, 2)
    queue.retry(1)
    assert (queue.running(), queue.index.job(1).task.timeout) == ([1], 24 * 3600)


@pytest.mark.parametrize(
    ("own", "site", "complaint"),
    [
        ("guaranteed = 8", "", "the site's settings"),
        ("", "short = 1", "is not of the form"),
        ("", "short = { gpus = 1 }", "is not of the form"),
        ("", "short = { gpus = 1, timeout = 'soon' }", "soon"),
        ("", "max_timeout = 0", "too short"),
    ],
)
def test_a_wrong_rule_is_refused(own, site, complaint):
    with pytest.raises(TsqError, match=complaint):
        parse_settings(f"[gpu]\n{own}", "own", f"[gpu]\n{site}", "site")
