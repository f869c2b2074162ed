"""The file of `--params`, W&B's sweep files, and the arguments that parameters become."""

import itertools
import json
import math
import subprocess

import pytest

from tsq.core.search.space import draws
from tsq.core.search.wandb_file import read_sweep_file
from tsq.core.sweep.members import Base, expand
from tsq.core.sweep.rows import read_rows
from tsq.core.sweep.words import typed_values

ROWS = [{"lr": "1e-4", "tag": "007"}, {"lr": "0.10", "tag": "no"}]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "lr,tag\n1e-4,007\n0.10,no"),
        ("a.csv", '\n lr , tag,,\n"1e-4", "007",,\n,,,\n0.10,no,,\n\n'),
        ("a.csv", "sep=;\nlr;tag\n1e-4;007\n0.10;no\n"),
        ("a.txt", "lr\ttag\n1e-4\t007\n0.10\tno\n"),
        ("a.json", '[{"lr": 1e-4, "tag": "007"}, {"tag": "no", "lr": 0.10}]'),
        ("-", '{"lr": 1e-4, "tag": "007"}\n\n{"lr": 0.10, "tag": "no"}\n'),
        ("a.yaml", "# runs\n- &first {lr: 1e-4, tag: 007}\n- <<: *first\n  lr: 0.10\n  tag: no\n"),
    ],
)
def test_every_form_of_file_gives_its_values_as_they_were_written(name, text):
    assert read_rows(text, name) == ROWS


def test_nested_values_get_dotted_names_and_a_list_is_one_value():
    expected = [{"model.sizes": '[1.0,"a b"]', "amp": "true"}]
    assert read_rows('{"model": {"sizes": [1.0, "a b"]}, "amp": true}', "a.json") == expected
    assert read_rows("- {model: {sizes: [1.0, a b]}, amp: true}", "a.yml") == expected


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("a.csv", "a,b\n1,2\n3\n", "line 3 has 1 value, and the header 2"),
        ("a.csv", "a,b\n1,2,3\n", "line 2 has 3 values"),
        ("a.csv", "a,,b\n1,2,3\n", "does not name"),
        ("a.csv", "a;b\n0,1;2\n", "decimal points"),
        ("a.csv", "a,a\n1,2\n", "twice"),
        ("a.csv", "1e-4,2\n1e-3,3\n", "cannot name a parameter"),
        ("a.csv", 'a\n"1\n', "no CSV"),
        ("a.csv", "a,b\n", "no rows"),
        ("a.csv", "a\0,\0", "UTF-8"),
        ("a.csv", "a\n" + "1\n" * 100_001, "over the limit"),
        ("a.json", '[{"a": 1}, {"b": 1}]', "row 2 has no a"),
        ("a.json", '{"a": [1, 2]}', "use --param"),
        ("a.json", "[" * 99_999, "too deeply"),
        ("a.json", '{"a": 1}\n{"a": }', "line 2 is no JSON"),
        ("a.yaml", "- a: 1\n- 3\n", "line 2 must give names"),
        ("a.yaml", "- &a {b: *a}", "too"),
    ],
    ids=lambda each: each[:20],
)
def test_a_bad_file_is_refused_with_its_place(name, text, said):
    with pytest.raises(ValueError, match=said):
        read_rows(text, name)


def argv_of(command, params, forms=None, **options):
    base = Base(params, forms=forms or {})
    return next(expand([command], {"cwd": "/", **options}, [base])).argv


PARAMS = {"lr": "-1e-3", "n": "-1", "text": "a b,'$(x)", "amp": "--amp", "none": "", "f": "1 'b c'"}


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        (
            "{tsq.args}",
            ["--lr=-1e-3", "--n", "-1", "--text", "a b,'$(x)", "--amp", "--f", "1", "b c"],
        ),
        ("{tsq.overrides}", ["lr=-1e-3", "n=-1", "text='a b,\\'$(x)'", "amp=--amp", "f=[1,b c]"]),
        ("{none}", []),
        ("--x={none}", ["--x="]),
        ("{f}", ["1", "b c"]),
    ],
)
def test_a_command_and_a_shell_line_get_the_same_arguments(word, expected):
    assert argv_of(["a", word, "z"], PARAMS, {"chunks": ["f"]}) == ["a", *expected, "z"]
    line = argv_of([f"printf '%s\\n' {word} z"], PARAMS, {"chunks": ["f"]}, shell=True)
    assert subprocess.check_output(line, text=True).splitlines() == [*expected, "z"]


def sweep_file(parameters, rest="", method="random"):
    return read_sweep_file(
        f"program: t.py\nmethod: {method}\nparameters: {parameters}\n{rest}", {"V": "v"}
    )


@pytest.mark.parametrize(
    ("macro", "expected"),
    [
        ("args", "--lr=0.0001|--amp=False|--v=1|--opt={'b': 'x'}"),
        ("args_no_hyphens", "lr=0.0001|amp=False|v=1|opt={'b': 'x'}"),
        ("args_no_equals", "--lr|0.0001|--amp|False|--v|1|--opt|{'b': 'x'}"),
        ("args_append_hydra", "+lr=0.0001|+amp=False|+v=1|+opt={'b': 'x'}"),
        ("args_override_hydra", "++lr=0.0001|++amp=False|++v=1|++opt={'b': 'x'}"),
        ("args_no_boolean_flags", "--lr=0.0001|--v=1|--opt={'b': 'x'}"),
        ("args_json", json.dumps({"lr": 1e-4, "amp": False, "v": "1", "opt": {"b": "x"}})),
    ],
)
def test_each_macro_gives_what_wandbs_agent_would(macro, expected):
    parameters = (
        "{lr: {value: 1e-4}, amp: {values: [no]}, v: {value: '1'}, "
        "opt: {parameters: {b: {value: x}}}}"
    )
    words = ["${env}", "${interpreter}", "${program}", "-${envvar:V}", f"${{{macro}}}"]
    file = sweep_file(parameters, f"command: {words}")
    argv = argv_of(file.command, next(draws(file.space, 0)), file.forms)
    assert "|".join(argv) == f"python|t.py|-v|{expected}"


@pytest.mark.parametrize(
    ("spec", "low", "high", "kind"),
    [
        ("min: 0, max: 1", 0, 1, int),
        ("min: 0, max: 1.0", 0, 1, float),
        ("distribution: log_uniform, min: 0.0001, max: 0.1", 1, 1.11, float),
        ("distribution: log_uniform_values, min: 1e-5, max: '1e-1'", 1e-5, 0.1, float),
        ("distribution: inv_log_uniform, min: 2, max: 3", math.exp(-3), math.exp(-2), float),
        ("distribution: inv_log_uniform_values, min: 2, max: 3", 2, 3, float),
        ("distribution: q_log_uniform_values, min: 32, max: 256, q: 8", 32, 256, int),
        ("distribution: q_uniform, min: 0, max: 1, q: 0.2", 0, 1, float),
        ("distribution: normal, mu: 100, sigma: 1", 95, 105, float),
        ("distribution: q_log_normal, mu: 3, sigma: 0.1", 12, 33, int),
        ("distribution: beta, a: 9, b: 1", 0.3, 1, float),
        ("values: [1, 2, 99], probabilities: [0.5, 0.5, 0]", 1, 2, int),
    ],
)
def test_each_distribution_draws_what_wandb_would(spec, low, high, kind):
    points = itertools.islice(draws(sweep_file(f"{{x: {{{spec}}}}}").space, 0), 50)
    texts = [point["x"] for point in points]
    assert len(texts) > 1
    assert all(low <= json.loads(text) <= high and type(json.loads(text)) is kind for text in texts)
    assert max(map(len, texts)) <= 20


@pytest.mark.parametrize(
    ("spec", "rungs"), [("min_iter: 3, max_iter: 30", [3, 9, 27]), ("max_iter: 27, s: 2", [3, 9])]
)
def test_a_file_that_bends_the_schema_is_read(spec, rungs):
    rest = f"count: 5\nmetric: {{name: f1, goal: maximum}}\nearly_terminate: {{{spec}}}"
    file = sweep_file("{x: {values: 3}}", rest)
    assert file.options == {"maximize": "f1", "stop_early": True}
    assert (file.space, file.search["hyperband"]["rungs"]) == ([{"rows": [{"x": "3"}]}], rungs)
    assert file.notes[0].startswith("count is ignored")


@pytest.mark.parametrize(
    ("parameters", "rest", "named"),
    [
        ("{x: {distribution: zipf}}", "", "zipf"),
        ("{x: {min: 1}}", "", "x: it needs a number as max"),
        ("{x: {value: 1}}", "scheduler: {job: a}", "scheduler"),
        ("{x: {value: 1}}", "command: ['${args_magic}']", "args_magic"),
        ("{x: {value: 1}}", "command: ['${envvar:W}']", "envvar:W"),
        ("{x: {value: 1}}", "metric: {name: a, impute: best}", "impute"),
        ("{x: {value: 1}}", "early_terminate: {type: envelope}", "envelope"),
        ("{x: {value: 1}}", "method: custom", "custom"),
        ("{x: [", "", "no YAML"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(parameters, rest, named):
    with pytest.raises(ValueError, match=named):
        sweep_file(parameters, rest)


def test_a_word_around_a_chunk_is_repeated():
    assert argv_of(["a", "--in={f}"], PARAMS, {"chunks": ["f"]}) == ["a", "--in=1", "--in=b c"]


def test_each_value_of_a_mixed_list_keeps_its_type():
    file = sweep_file("{x: {values: ['1', 2, null, none]}}")
    values = [typed_values(row, file.forms)["x"] for row in file.space[0]["rows"]]
    assert values == ["1", 2, None, "none"]
