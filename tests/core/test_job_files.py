"""How a `--from` file is cut into jobs. bash itself says what each job must do."""

import os
import subprocess
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tsq.core.errors import UsageError
from tsq.core.job.record import SHELL
from tsq.core.shell.lines import BadLine
from tsq.core.sweep.job_file import read_job_file
from tsq.core.sweep.shell_filling import fill_shell
from tsq.core.sweep.unfilled import check_filled


def bash(line, directory=None):
    return subprocess.run([*SHELL, line], capture_output=True, cwd=directory)


LIKE_BASH = {
    "comments": "# two\necho a#b '#c' # it's one\n\n  echo d\n",
    "variables": "export A=1\nB='x y'\nprintenv A\necho \"$B\"\nB=z\nB+=z\necho $B\n",
    "a variable that another has read": "A=1\nB=$A\nA=2\necho $A $B\n",
    "an export that is set again": "export A=1\nA=2\nprintenv A\n",
    "directories": "mkdir src\ncd src\nexport P=$PWD\necho ${P##*/}\ncd ..\nls\n",
    "a guarded mkdir": "set -eu\n[ -d logs ] || mkdir logs\nmkdir logs/a && cd logs\nls\nls\n",
    "continuations": "echo a \\\n  b\\\nc 'd\\\ne' &&\n  echo f |\n  cat\n",
    "quotes over lines": 'echo \'a\n# b\n\nc\'\necho "d\n$(echo ")"\n)"\n',
    "here-documents": "cat <<A; cat <<-'B'\nit's $((1<<2))\nA\n\t# $x\n\tB\necho next\n",
    "a loop on one line": "for s in 1 2; do echo ${s}; done\necho '{\"lr\": 1}' {a,b}\n",
    "a function": "run() {\n  for s in 1 2; do\n    echo $1 $s # it's\n  done\n}\nrun a\nrun b\n",
    "an array": "A=(\n  1 # one\n  2\n)\necho ${A[@]} ${#A[@]}\n",
    "a subshell": "(\n  cd /\n  pwd\n)\necho $(case a in a) echo b;; esac) `echo c`\n",
    "the background": "nohup echo a 2>&1 &\nwait\necho b & disown\n",
    "other set-up": ": ${A:=1}\nread -r B C <<< '2 3'\nprintf -v D %s 4\necho $A $B $C $D\n",
    "a function that sets up": "up() { cd /; export A=1; }\nup\npwd\nprintenv A\n",
    "sourced": 'source /dev/null\n. <(echo A=1)\neval "$(echo B=2)"\necho $A$B\n',
    "a pid that is noted": "set -u\necho a &\np=$!\nwait $p\necho b\n",
    "there and back": "cd / && pwd; cd - >/dev/null\n(cd /; export A=1; pwd)\necho b\n",
    "a directory that is moved": "mkdir a\nmv -v a b\nls\n",
    "a Python that does no work": "P=$(echo /usr/lib/python3.11 $(which sh))\necho $P\n",
    "an early exit": "echo a\nexit 0\necho b\n",
    "a last argument that is commented out": "echo a \\\n  # --amp\n\necho b\n",
}


@pytest.mark.parametrize("text", LIKE_BASH.values(), ids=LIKE_BASH)
def test_the_jobs_do_what_the_file_does_in_bash(text, tmp_path):
    for name in ("whole", "cut"):
        (tmp_path / name).mkdir()
    runs = [bash(job, tmp_path / "cut") for job in read_job_file(text, None).jobs]
    assert [(run.returncode, run.stderr) for run in runs] == [(0, b"")] * len(runs)
    assert all(run.stdout for run in runs), "a line that only sets up became a job"
    assert b"".join(run.stdout for run in runs) == bash(text, tmp_path / "whole").stdout


@pytest.mark.parametrize(
    ("text", "refusal"),
    [
        ("#!/bin/bash\nif [ ! -d logs ]; then\n mkdir logs\nfi\n", "line 2 begins 'if'.*add bash"),
        ("a\nfor n in 1 2\ndo\n  b $n\ndone\n", "line 2 begins 'for'.*--param"),
        ("s=(1 2)\nfor ((i=0; i<${#s[@]}; i++)); do\nb &\ndone\n", "line 2 begins 'for'"),
        ("a \\\n  --lr 1 \\\n  # --amp \\\n  --epochs 5\n", "line 3 has a comment inside"),
        ("a \\\n  lr=1 # small \\\n  epochs=5\n", "line 2 has a comment inside"),
        ("a --lr 2 \\ \n  --epochs 6\n", "line 1 goes on after its backslash"),
        ("a --lr 2 \\ # small\n  --epochs 6\n", "line 1 goes on after its backslash"),
        ("a --lr 2\n  --epochs 6\n", "line 2 begins with --epochs"),
        ("program: train.py\nmethod: grid\n", "line 1 is YAML"),
        ("- python a.py\n", "line 1 is YAML"),
        ("import os\n", "line 1 is Python"),
        ("a\necho it's\nb\n", "line 2 cannot be read: a quote"),
        ("a\ncat <<END\nb\n", "line 2 cannot be read: a here-document"),
        ("a &&\n", "line 1 begins a command that never ends"),
        ("LR=1; a $LR\nb $LR\n", r"line 2 would lack \$LR from line 1"),
        ("export D=1; a\nb\n", r"line 2 would lack \$D from line 1"),
        ("cd src && a\nb\n", "line 2 would lack its directory"),
        ("cd src && a\ncd ..\nb\n", "line 2 would lack its directory"),
        ("source env && a\nb\n", "line 2 would lack its environment"),
        ("lr=$1\na $lr\n", r"line 1 reads \$1"),
        ("lr = 0.1\n", "line 1 is YAML, JSON or TOML"),
        ("trap 'rm -rf $T' EXIT\na\n", "line 1 would have the first job that ends"),
        ("acc=$(python train.py)\na\n", "line 1 would have each job run"),
        ("a\nif [ $? -ne 0 ]; then exit 1; fi\nb\n", "line 2 reads the status"),
        ("exec > log\na\n", "line 1 redirects all"),
        ("a\nsource b.sh\n", "line 2 sets up later jobs"),
        ("T=$(date +$F)\na\n", "line 1 would give each job another"),
    ],
)
def test_what_cannot_be_cut_is_refused_by_its_line(text, refusal):
    with pytest.raises(BadLine, match=refusal):
        read_job_file(text, None)


@pytest.mark.parametrize("setup", ["cd absent", "cd absent; A=1", "source absent", "module load x"])
def test_a_job_whose_setup_fails_does_not_run(setup, tmp_path):
    (job,) = read_job_file(f"{setup}\necho trained\n", None).jobs
    run = bash(job, tmp_path)
    assert (run.returncode != 0, run.stdout) == (True, b"")


def test_the_date_is_the_same_for_all_jobs_and_a_script_knows_its_own_place():
    text = 'T=$(date +%N)\nS=$((RANDOM % 9))-$$\ncd "$(dirname "$0")"\necho $T $S\necho $PWD\n'
    values = iter(["a b", "12", "7"])
    jobs = read_job_file(text, "/usr/jobs.sh", lambda _: next(values)).jobs
    assert [bash(job).stdout for job in jobs] == [b"a b 3-7\n", b"/usr\n"]


def test_wait_is_no_job_and_marks_where_the_later_ones_begin():
    found = read_job_file("wait\na &\np=$!\nb &\nwait $p\nwait\nc\n", None)
    assert (len(found.jobs), found.waits) == (3, [2])


def test_jobs_that_each_stand_alone_may_each_set_up_their_own():
    assert len(read_job_file("cd a && x\ncd b && x\n", None).jobs) == 2


def test_a_line_that_changes_files_runs_between_the_others():
    text = "a\nb\nrm -rf out\nmkdir -p out && echo head > out/table\nc\nd >> out/table\n"
    assert read_job_file(text, None).waits == [2, 3, 4]
    assert read_job_file("cp a b\ncp c d\n", None).waits == []


@pytest.mark.parametrize(
    "line", ["(exit 3) & true & wait", "for n in 3 0; do sh -c 'exit $0' $n & done; wait"]
)
def test_a_job_fails_with_any_part_that_it_waits_for(line):
    assert bash(read_job_file(line, None).jobs[0]).returncode == 3


def test_output_that_tsq_will_not_see_is_pointed_out():
    assert "line 2 sends its output" in read_job_file("a | tee a\nb > b 2>&1\n", None).notes[0]
    assert read_job_file("a 2> errors | tee a\n", None).notes == []


def test_a_variable_that_is_set_for_each_job_is_not_repeated_for_the_rest():
    text = "".join(f"lr={number}\nexport B={number}\ntrain $lr\n" for number in range(3000))
    assert read_job_file(text, None).jobs[-1] == "{ lr=2999; export B=2999; }; train $lr"


@pytest.mark.parametrize("piece", ["a ", "$(", "a \\\n", "aa"])
def test_a_huge_line_is_refused_quickly(piece):
    line = piece * 8_000_000
    began = time.process_time()
    with pytest.raises(BadLine, match="line 1"):
        read_job_file(line, None)
    assert time.process_time() - began < 5


@given(st.text(alphabet="ab $(){}'\"\\`#<>&|;=\n-!", max_size=30))
def test_any_text_is_cut_or_refused(text):
    try:
        assert all(read_job_file(text, "/jobs").jobs)
    except BadLine as error:
        assert str(error).startswith("line ")


@pytest.mark.parametrize("value", ["a b", 'it\'s "$HOME" `x` \\n *', "two\nlines", "plain"])
@pytest.mark.parametrize(
    "line",
    [
        "printf '%s\\n' {x}",
        'printf "%s\\n" "{x}"',
        "printf '%s\\n' '{x}'",
        "printf '%s\\n' $'{x}'",
        "# it's {x}\nprintf '%s\\n' {x}",
        "true # don't\nprintf '%s\\n' \"$(printf %s {x})\"",
        "cat <<END\n{x}\nEND",
        "cat <<'END'\n{x}\nEND",
        "cat <<END >/dev/null\nit's\nEND\nprintf '%s\\n' {x}",
        "cat <<END\n$(printf %s {x})\nEND",
    ],
)
def test_a_value_arrives_whole_wherever_it_stands_in_a_shell_line(line, value):
    assert os.fsdecode(bash(fill_shell(line, {"x": value})).stdout) == f"{value}\n"


def test_a_value_cannot_end_its_here_document():
    assert bash(fill_shell("cat <<END\n{x}\nEND", {"x": "END"})).stdout == b"END\n"
    with pytest.raises(UsageError, match="would break its here-document"):
        fill_shell("cat <<'END'\n{x}\nEND", {"x": "a\nEND\necho run"})


@pytest.mark.parametrize(
    "words",
    ["--seed {seed}", "--seed={seed}", "seed={seed}", "runs/{seed}", "run_{seed}", "s=[{seed}]"],
)
def test_a_placeholder_with_no_parameter_is_refused(words):
    for command, options in ((["train", *words.split()], {}), ([f"a && b {words}"], {"shell": 1})):
        with pytest.raises(UsageError, match=r"no parameter fills \{seed\}"):
            check_filled([command], options, ["lr"])
        check_filled([command], options, ["lr", "seed"])


@pytest.mark.parametrize(
    "line",
    [
        "a {lr} | awk '{print}' | jq {name}",
        "a ${seed} {a,b} {1..3} {} runs/{tsq.id}",
        "a --opts '{\"lr\": 1}' --name ckpt/{epoch}-{step} --prompt 'Answer {question} now'",
        "python -c 'print(f\"{seed}\")'",
    ],
)
def test_other_braces_pass(line):
    assert check_filled([[line]], {"shell": True}, ["lr"]) is None
