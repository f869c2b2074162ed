"""Names, patterns, `grep`, and the logs of several jobs."""

import pytest


def test_a_name_says_which_jobs_it_leaves_out_and_a_pattern_takes_all(tsq):
    for _ in range(2):
        tsq.wait(tsq.queue.add("true", name="eval"))
    tsq.queue.add("true", name="eval", hold=True)
    said = "eval has started afresh since jobs 1-2; 'eval*' takes those too"
    assert said in tsq("list", "eval").stderr
    assert said in tsq("add", "--after", "eval", "true").stderr
    assert said in tsq("kill", "eval").stderr
    assert said in tsq("wait", "eval", status=1).stderr
    assert "afresh" not in tsq("list", "eval", "1-2").stderr
    assert tsq("rm", "eval*").stderr == ""
    assert tsq.queue.ids() == [4]


def test_only_the_star_is_special_and_a_jobs_own_name_comes_first(tsq):
    for name in ("a[1]?x", "a1bx", "b*", "bc"):
        tsq.queue.add("true", name=name, hold=True)
    tsq.queue.sweep(["echo", "{n}"], param={"n": [1]}, hold=True)
    found = {word: tsq.queue.select(word) for word in ("a[1]?*", "*x", "b*", "sweep-*")}
    assert found == {"a[1]?*": [1], "*x": [1, 2], "b*": [3], "sweep-*": [5]}
    assert "no job named 'A*'" in tsq.refuses("list", "A*")


def test_grep_searches_the_latest_logs_and_exits_as_grep_does(tsq):
    line = r"printf 'a.c\n\033[31mLoss\033[0m {n}\n1%%\r50%%\r99%%\nabc \a\377'"
    tsq("add", "--param", "n=1,2", "--shell", line)
    tsq.add("--hold", "true")
    tsq("wait", "1-2")
    assert tsq("grep", "-i", "^loss").stdout == "1 n=1: Loss 1\n2 n=2: Loss 2\n"
    assert tsq("grep", r"\d%$", 1).stdout == "1 n=1: 99%\n"
    assert tsq("grep", "a.c", 2).stdout == "2 n=2: a.c\n2 n=2: abc \\x07\\xff\n"
    assert tsq("grep", "-F", "a.c", 2).stdout == tsq("grep", "-m", 1, "a.c", 2).stdout
    assert tsq("grep", "-l", "c").stdout == "1\n2\n"
    assert tsq.json("grep", "s 2") == [{"id": 2, "params": {"n": "2"}, "line": "Loss 2"}]
    assert [each.id for each in tsq.queue.grep("loss", ignore_case=True)] == [1, 2]
    assert tsq("grep", "nothing", status=1).stdout == ""
    assert "use -F" in tsq.refuses("grep", "(", status=2)
    assert "no job 9" in tsq.refuses("grep", "a", 9, status=2)


def test_grep_finds_a_line_that_straddles_two_reads(tsq):
    tsq.wait(tsq.shell("yes | head -c 1048572; echo a needle"))
    assert tsq("grep", "^a needle$").stdout == "1: a needle\n"


def test_several_logs_are_followed_as_their_jobs_start(tsq):
    gate = tsq.gate()
    line = f"echo start {{n}}; {gate.line}; printf 'end {{n}}'; test {{n}}$TSQ_ATTEMPT != 21"
    tsq("add", "-n", "s", "--retries", 1, "--param", "n=1..2", "--shell", line)
    tsq.prints(1, "start")
    follower = tsq.spawn("tail", "--each", "-f", "s")
    assert follower.stdout.readline() == "1: start 1\n"
    gate.open()
    assert follower.communicate(timeout=40)[0] == "1: end 1\n" + "2: start 2\n2: end 2\n" * 2
    assert tsq("tail", "-n", 1, 2, 1).stdout == "2: end 2\n1: end 1\n"
    for command in ("tail", "logs"):
        assert "this is job 2, of jobs 1-2" in tsq(command, "s").stderr
    assert tsq("tail", 2).stderr == ""


@pytest.mark.parametrize("alias", ["ls", "status"])
def test_list_has_other_names(tsq, alias):
    tsq.wait(tsq.add("true"))
    assert tsq(alias).stdout == tsq("list").stdout
    assert tsq(alias, "-q").stdout == "1\n"


def test_a_refusal_says_what_became_of_the_job(tsq):
    tsq.wait(tsq.add("true"))
    assert tsq.refuses("hold", 1).endswith("and job 1 has ended\n")
    assert "Did you mean 'list'? See tsq --help" in tsq.refuses("lisst", status=2)
