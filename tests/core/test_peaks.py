"""What `--vram auto` gives a job."""

import pytest

from tsq.core.gpu.cards import Card
from tsq.core.job.record import SHELL, Task
from tsq.core.schedule.families import family_of
from tsq.core.schedule.needs import Need
from tsq.core.schedule.peaks import Peaks, faded, learn


def test_a_peak_that_may_grow_only_raises_what_is_known():
    assert learn(None, 100, is_final=False) is None
    assert learn(Peaks(50, 60), 10, is_final=False) == (50, 60)
    assert learn(Peaks(50, 60), 100, is_final=False) == (50, 100)
    assert (faded(Peaks(10, 100), 10), faded(Peaks(10, 100), 90)) == ((10, 75), (10, 90))


@pytest.mark.parametrize(
    ("peaks", "sizes", "gpus", "expected"),
    [
        (None, [240], 1, 0),
        ((100, 100), [240], 1, 110),
        ((1, 100), [240], 1, 149),
        ((230, 230), [240, 800], 1, 240),
        ((300, 300), [240, 800], 1, 330),
        ((300, 300), [240, 800], 2, 240),
    ],
)
def test_the_headroom_never_rules_out_a_card(peaks, sizes, gpus, expected):
    cards = [Card(str(n), n, memory_total=size) for n, size in enumerate(sizes)]
    need = Need(gpus, family="f")
    sized = need.sized({"f": Peaks(*peaks)} if peaks else {}, cards)
    assert (sized.vram, sized.key) == (expected, need.key)


@pytest.mark.parametrize(
    ("one", "other", "are_alike"),
    [
        ("python embed.py a.jpg", "N=2 python embed.py --fast b/c.png", True),
        ("cd x && ./embed a", "cd y && ./embed b", True),
        ("uv run embed a.jpg", "uv run embed b.jpg", True),
        ("cd x && ./train a", "cd x && ./embed a", False),
        ("source env.sh && python train.py", "source env.sh && python embed.py", False),
        (
            "python -m torch.distributed.run train.py",
            "python -m torch.distributed.run eval.py",
            False,
        ),
        ("python score.py samples/1.py", "python score.py samples/2.py", True),
        ("python gen.py 'a cat; oil'", 'python gen.py "a dog | ink"', True),
        ("uv run embed img_1", "uv run embed img_2", True),
        ("uv run my-train", "uv run my-embed", False),
        ("uv run train", "uv run embed", False),
    ],
)
def test_the_lines_of_a_file_are_one_family_if_they_run_one_program(one, other, are_alike):
    tasks = (Task([*SHELL, line], "/", "", is_from_a_file=True) for line in (one, other))
    assert (len({family_of(task, batch=1) for task in tasks}) == 1) == are_alike
