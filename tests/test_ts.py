"""`tsq-tsp` beside Debian's own `tsp`, and `tsq-ts` against what the GPU fork documents."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.support import nvml
from tests.support.harness import BIN, Tsq, until

PRELUDE = """
t() { echo "\\$ $*"; "$TS" "$@" 2>stderr; echo "status $? $(test -s stderr && echo complains)"; }
await() { until [ "$("$TS" -s "$1")" = "$2" ]; do sleep 0.02; done; }
# tsp calls a job running before it knows its process or its log.
runs() { until grep -qsx "$2" "/proc/$("$TS" -p "$1" 2>/dev/null)/comm"; do sleep 0.02; done; }
exec 9>gate; flock 9
blocker() { t flock -s gate true 9>&-; runs "$1" flock; }
unblock() { flock -u 9; }
"""
SCRIPTS = {
    "an empty queue": """
        t; for flag in -w -s -t -c -i -r -k -o -p -u; do t $flag; done
        t -S; t -S 0; t -S3; t -S; t -z; t -U 1; t -w 4; t -l""",
    "results": """
        t echo 'a  b'; t -L my,label sh -c 'seq 12; exit 200'; t sh -c 'kill -KILL $$'; t absent
        t -w; for id in 0 1 2; do t -w $id; t -s $id; t -i $id; done
        t -c 0; t -t 1; t -c 1; t -o 0; cat "$("$TS" -o 0)"; t -w -l; t -w -1; t; t -C; t; t -w 0
        t -l true; t -w""",
    "steering": """
        blocker 0; for word in a b c d; do t echo $word; done
        t -s; t -i; t -i 2; t -c 2; t -o 2; t -k 2; t -r 0
        t -u 3; t; t -U 1-4; t; t -s; t -r 2; t -r 2; t -r; t
        unblock; t -w 4; t; t -c; t -r 3; t""",
    "dependencies": """
        t -d true; t -w; blocker 1; t false; t -d echo no; t -D 3 echo no; t -D 0,2 echo yes
        t; unblock; t -w 5; t -D 99 echo no; t true; t -w
        for id in 3 4 5 6; do t -s $id; t -w $id; done; t -c 3; t -c 5
        t false; t -w; t -C; t -d true; await 9 skipped""",
    "the foreground": """
        echo in | t -f sh -c 'cat; exit 3'; t -c 0
        echo in | t -nf sh -c 'cat; exit 4'; t -n true; t -w; t -o; t -c; t; t -B true; t -w""",
    "slots and kill": """
        t -S 3; t -N 2 sleep 600; t sleep 600; runs 0 sleep; runs 1 sleep
        t true; t -N 9 true; t
        t -k 1; t -w 1; t -w 2; t -k; t -w 0; t -r 3 >/dev/null""",
    "variables": """
        export TS_SLOTS=2 TS_MAXFINISHED=2; t -S
        printf '#!/bin/sh\\necho "$1|$2|$4" > h; cat "$3" >> h; mv h hook' > on; chmod +x on
        TS_ONFINISH=./on TS_ENV='echo from env' t sh -c 'echo out; exit 130'; t -w; cat hook; t -i
        CUDA_VISIBLE_DEVICES=5 t sh -c 'echo $CUDA_VISIBLE_DEVICES ${PYTHONUNBUFFERED-unset}'
        t -w; t -c; t true; t -w; t""",
    "a fresh queue": """
        t echo kept; t -w; log=$("$TS" -o); t -K; cat "$log"; t; t true; t -w
        TS_SOCKET=$PWD/second t true; TS_SOCKET=$PWD/second t -K; t""",
}
VARYING = [
    (r"/\S*(ts-out\.\w+|output\.log) *", "LOG "),
    (r"\d+\.\d+/\d+\.\d+/\d+\.\d+ *", "TIMES "),
    (r"(?m)( time: |^Time run\w*: ).*", r"\1TIME"),
]


def transcript(program, script, directory):
    directory.mkdir()
    env = {**os.environ, "TS": program, "TS_SOCKET": "socket", "TMPDIR": str(directory)}
    line = f"{PRELUDE}{script}\nt -K"
    done = subprocess.run(
        ["bash", "-c", line], env=env, cwd=directory, capture_output=True, text=True, timeout=100
    )
    text = done.stdout
    for pattern, replacement in VARYING:
        text = re.sub(pattern, replacement, text)
    return text


@pytest.mark.parametrize("name", SCRIPTS)
def test_the_same_script_gives_the_same_output_as_on_tsp(tsq, needs, name):
    needs("tsp")
    theirs = transcript("tsp", SCRIPTS[name], tsq.directory / "theirs")
    assert theirs.count("status") > 5
    assert transcript("tsq-tsp", SCRIPTS[name], tsq.directory / "ours") == theirs


@pytest.fixture
def ts(tsq):
    """The fork's dialect, through a link as a user would make it."""
    link = tsq.directory / "ts"
    link.symlink_to(BIN / "tsq-ts")

    def call(*words, status=0, **env):
        argv = [link, *map(str, words)]
        done = subprocess.run(
            argv, capture_output=True, text=True, env=os.environ | env, timeout=60
        )
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    return call


def test_the_fork_places_gpu_jobs(tsq, ts, make_gpus):
    make_gpus(3)
    gate = tsq.gate()
    ts("-S", 9, TS_VISIBLE_DEVICES="1,2")
    assert (ts("-q"), ts("--gpus=2", *gate.argv), ts("-G", 1, *gate.argv)) == ("-1\n", "0\n", "1\n")
    until(lambda: ts("-g") == "ID   GPU-IDs\n0    1 2\n")
    assert (ts("-s", 1), ts("--count")) == ("allocating\n", "1\n")
    assert "GPUs required: 2\nGPU IDs: 1,2\n" in ts("-i", 0)
    ts("--setenv", "TS_VISIBLE_DEVICES=0")
    until(lambda: ts("-g").endswith("1    0\n"))
    ts("-T")
    ts("-w", 1, status=255)
    assert ts("-nf", "-g", "2", "printenv", "CUDA_VISIBLE_DEVICES") == "2\n"
    assert ts("-nf", "printenv", "CUDA_VISIBLE_DEVICES") == "-1\n"
    assert "gzip is -z" in ts("-g", "echo", "x", status=255)
    native = Tsq(tsq.directory, Path(ts("--home").strip()))
    assert native.json("list")[0]["gpu_uuids"] == [nvml.uuid(1), nvml.uuid(2)]


def test_the_forks_dependencies_and_formats(ts):
    ts("-L", "a rather long label, this", "sh", "-c", "exit 200 # a long command")
    for flags in (["-d"], ["-D", "0,1"], ["-W", "0,1"], ["-W", "77"]):
        ts(*flags, "true")
    ts("-w", 4)
    rows = {row["ID"]: row for row in json.loads(ts("-M", "json"))}
    assert list(rows[0]) == ["ID", "State", "Output", "E-Level", "Time_ms", "GPUs", "Command"]
    assert [rows[job]["E-Level"] for job in range(5)] == [-56, 0, 0, None, 0]
    assert (rows[3]["State"], rows[3]["Output"], rows[0]["Time_ms"] < 30) == ("skipped", "", True)
    tabs = {line[0]: line.split("\t") for line in ts("--serialize", "tab").splitlines()}
    assert (len(tabs["0"]), tabs["3"][2:]) == (
        10,
        ["(no output)", "", "", "0", "[0,1]&& ", "", "true"],
    )
    header, first, *_ = ts().splitlines()
    assert header == "ID   State      Output               E-Level  Time   GPUs  Command [run=0/1]"
    assert re.fullmatch(r"0    finished   \S{15}\.\.\.   -56 +\d\.\d\ds 0     (.*)", first)[1] == (
        "[a rather long l...]sh -c exit 200 ..."
    )
    assert (ts("-a", 0), ts("-a"), ts("-F")) == ("a rather long label, this\n", "", "true\n")
    assert "77" in ts("-i", 77)


def test_the_forks_log_options_and_none_of_its_bugs(tsq, ts):
    ts("--set_logdir", ".")
    assert ts("--get_logdir") == f"{os.getcwd()}\n"
    assert (
        ts("-f", "-E", "-O", "run", "sh", "-c", "echo out; echo err >&2; exit 3", status=3) == "0\n"
    )
    log = Path(ts("-o").strip())
    assert re.fullmatch(r"run\.\w{6}", log.name)
    assert (log.read_text(), Path(f"{log}.e").read_text()) == ("out\n", "err\n")
    ts("-G", 5, "true")
    ts("-u")
    ts("-r")
    assert "NAME=VALUE" in ts("--setenv", "FOO", status=255)
    ts("--setenv", "FOO=a=b")
    assert (ts("--getenv", "FOO"), ts("--unsetenv", "FOO"), ts("--getenv", "FOO")) == (
        "a=b\n",
        "",
        "\n",
    )


def test_what_cannot_be_honoured_is_said(ts):
    assert "TS_SAVELIST has no effect" in ts("-S", TS_SAVELIST="list")
    assert "not compressed" in ts("-z", "true")
    assert "no effect" in ts("--set_gpu_free_perc", 50)
    leaves_one = "sleep 600 & until grep -qx sleep /proc/$!/comm; do :; done"
    assert "left running: sleep" in ts("-nf", "sh", "-c", leaves_one)
    assert "was not found" in ts("-nf", "absent", status=255)


def test_native_defaults_do_not_reach_its_jobs(tsq, ts):
    tsq.settings("[defaults]\ntimeout = 0.01")
    ts("-f", "sleep", "0.2")


def test_a_fresh_queue_kills_no_job(tsq, ts):
    gate = tsq.gate()
    ts("sh", "-c", f"{gate.line}; echo survived", TS_ONFINISH="touch")
    ts("true")
    old = Tsq(tsq.directory, Path(ts("--home").strip()))
    old.started(0)
    ts("-K")
    assert ts("true") == "0\n"
    gate.open()
    assert (old.wait(0).state, old.log(0), old.job(1).state) == (
        "succeeded",
        "survived\n",
        "cancelled",
    )
    until(lambda: not old.daemon)
    assert os.path.exists("0")
