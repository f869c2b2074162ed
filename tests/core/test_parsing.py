"""What people type."""

import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tsq.core import units
from tsq.core.errors import UsageError
from tsq.core.job.record import Task
from tsq.core.options import OPTIONS, parse_options
from tsq.core.schedule.needs import Need
from tsq.core.sweep.members import count_jobs, fill
from tsq.core.sweep.parameters import parse_parameters


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 90), ("90s", 90), ("1h30m", 5400), ("2d", 172800), ("01:30:00", 5400), ("1.5H", 5400)],
)
def test_durations(text, seconds):
    assert units.parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "h", "1:30", "30m1h", "1h30", "-5", "nan", "1e9", "9" * 400])
def test_what_is_not_a_duration(text):
    with pytest.raises(ValueError, match=r"duration|limit"):
        units.parse_duration(text)


@pytest.mark.parametrize(
    ("text", "mebibytes"),
    [("512M", 512), ("7G", 7168), ("7gb", 7168), ("7.5GiB", 7680), ("1 T", 2**20)],
)
def test_sizes(text, mebibytes):
    assert units.parse_size(text) == mebibytes << 20


def test_a_time_of_day_is_the_next_one():
    noon = datetime.datetime(2030, 1, 15, 12).timestamp()
    assert units.parse_time("22:00", noon) == noon + 10 * 3600
    assert units.parse_time("9:30", noon) == noon + 21.5 * 3600
    assert units.parse_time("+2h", noon) == noon + 7200
    assert units.parse_time("1970-01-02T00:00+00:00", noon) == 86400


@pytest.mark.parametrize(
    ("listing", "values"),
    [
        ("1e-3, 1e-4", ["1e-3", "1e-4"]),
        ("1..3,7", ["1", "2", "3", "7"]),
        ("2..-1", ["2", "1", "0", "-1"]),
        ("08..10", ["08", "09", "10"]),
        ("[1,2],(3,[4,5])", ["[1,2]", "(3,[4,5])"]),
        ("'a,b',\"c,d\",e\\,f", ["'a,b'", '"c,d"', "e,f"]),
        ("it's,isn't", ["it's", "isn't"]),
        ("../a,x=y", ["../a", "x=y"]),
    ],
)
def test_parameter_values(listing, values):
    assert parse_parameters([f"k={listing}"]) == {"k": values}


def test_only_known_keys_in_plain_braces_are_filled():
    assert fill("{k} ${k} {j} {} {{k}}", {"k": "{j}"}) == "{j} ${k} {j} {} {{j}}"


@given(st.sampled_from(sorted(OPTIONS)), st.text("0123456789.,:=-+ khGd[({'\\é\0", max_size=8))
def test_any_text_is_parsed_for_good_or_refused(name, text):
    try:
        once = parse_options({name: text})
    except UsageError as error:
        assert str(error).startswith(OPTIONS[name].flag)
    else:
        assert parse_options(once) == once


def test_the_limit_on_a_sweeps_text_counts_its_values():
    options = {"cwd": "/", "param": {"n": list(map(str, range(5000))), "v": ["x" * 20_000]}}
    assert count_jobs([["echo", "{n}", "{v}"]], options) == 5000
    with pytest.raises(UsageError, match="256M"):
        count_jobs([["echo", "{n}", "{v}{v}"]], options)


def test_equal_needs_have_one_key():
    task = Task(["true"], "/", "", gpus=1)
    spellings = [{"timeout": 0}, {"timeout": 0.0}, {"timeout": 0.0, "grace": 5}]
    assert len({Need.of(task._replace(**each), 1).key for each in spellings}) == 1
    need = Need.of(task._replace(timeout=60, gpu_ids=["1", "0"]), 1)
    assert need.key == Need.of(task._replace(timeout=60.0, gpu_ids=["0", "1"]), 1).key
    assert Need.from_key(need.key) == need
