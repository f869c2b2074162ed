"""`-H all` and `-H any`."""

import json
import time

import pytest

from tests.support.terminal import Terminal

ALL = ("-H", "all")
TRAIN = "echo epoch 1 acc=0.{seed}; echo epoch 2 acc=0.{seed}{lr}"


@pytest.fixture
def hosts(tsq, lab):
    tsq.settings("[hosts.gpu1]\n[hosts.gpu2]\n")
    return lab.host("gpu1", cards=1), lab.host("gpu2", cards=2)


def test_one_table_and_one_mean_span_the_hosts(tsq, hosts):
    for host, seed in (("gpu1", 2), ("gpu2", 4)):
        grid = ["--param", "lr=1,3", "--param", f"seed={seed}"]
        tsq("-H", host, "add", "-G", 1, "-n", "grid", *grid, "--shell", TRAIN)
    tsq("-H", "gpu2", "add", "-n", "bad", "--shell", "exit 7")
    assert tsq(*ALL, "wait", status=7).stderr.startswith("tsq: gpu2: job 3 failed")

    def rows(*words):
        return json.loads(tsq(*ALL, *words, "--json").stdout)

    means = rows("results", "grid", "--mean-over", "seed", "--max", "acc", "--at-best")
    assert [(row["ids"], row["metrics"]) for row in means] == [
        (["gpu1:2", "gpu2:2"], {"acc": pytest.approx(0.33)}),
        (["gpu1:1", "gpu2:1"], {"acc": pytest.approx(0.31)}),
    ]
    assert tsq(*ALL, "results", "--max", "acc", "--limit", 1, "-q").stdout == "gpu2:2\n"
    assert tsq(*ALL, "results", "grid", "--csv").stdout.startswith(
        "id,state,host,lr,seed,acc\n1,succeeded,gpu1,1,2,0.21\n"
    )
    curves = rows("plot", "grid", "--mean-over", "seed", "--where", "lr=3")
    assert [each["values"] for each in curves] == [pytest.approx([0.3, 0.33])]
    assert [(row["host"], row["index"]) for row in rows("gpus")] == [
        ("gpu1", 0),
        ("gpu2", 0),
        ("gpu2", 1),
    ]
    assert [each["host"] for each in rows("report")["groups"]] == ["gpu1", "gpu2", "gpu2"]

    assert tsq(*ALL, "list", "-q", "bad", "gpu1:2").stdout == "gpu1:2\ngpu2:3\n"
    assert "there is no job typo" in tsq(*ALL, "results", "grid", "typo", status=1).stderr
    assert "no job has the metric loss" in tsq.refuses(*ALL, "results", "--min", "loss")
    assert "name one host" in tsq.refuses(*ALL, "kill", 1, status=2)
    with Terminal("tsq", *ALL, "top", columns=120) as terminal:
        terminal.expect("exit 7")
        terminal.expect("gpu1")
        terminal.type("q")
        terminal.read_to_end()


def test_a_host_that_does_not_answer_is_named_beside_the_others(tsq, hosts):
    for host in hosts:
        tsq("-H", host.name, "add", "--hold", "true")
    hosts[0].cut()
    for _ in ("through the shared connection", "through a new one"):
        began = time.monotonic()
        done = tsq(*ALL, "list", "-q", status=1)
        assert time.monotonic() - began < 10
        assert (done.stdout, done.stderr[:11]) == ("gpu2:1\n", "tsq: gpu1: ")


def test_any_takes_the_host_that_starts_the_job_soonest(tsq, hosts):
    def add(*words, **options):
        return tsq("-H", "any", "add", *words, **options).stderr

    said = add("-G", 2, "--timeout", "3h", "sleep", 600)
    assert "passed over gpu1: the job needs 2 GPUs" in said
    assert "on gpu2, where it should start now" in said
    hosts[1].started(1)
    assert "on gpu1, where it should start now" in add("-G", 1, "--timeout", "1h", "sleep", 600)
    hosts[0].started(1)
    assert "on gpu1, where it should start in " in add("-G", 1, "--timeout", "5h", "sleep", 600)
    assert "on gpu2, where it should start in " in add(
        "-G", 1, "--from", "-", input="true\ntrue 2\n"
    )
    assert [len(host.queue.ids()) for host in hosts] == [2, 3]
    assert "on gpu2, which has the most" in add("--once", "-G", 1, "--from", "-", input="true\n")
    users = json.loads(tsq(*ALL, "users", "--json").stdout)
    assert [row["host"] for row in users] == ["gpu1", "gpu2"]
    assert "no host can take it" in add("-G", 3, "true", status=1)
