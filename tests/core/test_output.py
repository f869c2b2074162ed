"""What tsq makes of the errors in a job's output."""

import math
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.core.logs import BAR, CASES, OOM, WATCHDOG, WORK, raised
from tsq.core.job.record import Outcome, Task
from tsq.core.output import rules
from tsq.core.output.diagnosis import judge
from tsq.core.output.errors import ErrorReader
from tsq.core.output.fatal import PATIENCE, FatalWatch, is_fatal_line, signs_in
from tsq.core.output.lines import lines_of, parse
from tsq.core.output.progress import ProgressReader
from tsq.core.output.stuck import StuckWatch


def verdict(output, gpus=1):
    ending = Outcome("failed", 0, exit_code=1)
    return judge(Task(["t"], "/", "", gpus=gpus), ending, None, output.encode())


@pytest.mark.parametrize("name", CASES)
def test_the_reason_is_the_root_cause(name):
    output, cause, text = CASES[name]
    outcome = verdict(output)
    assert (outcome.cause, text in outcome.reason) == (cause, True), outcome.reason
    assert len(outcome.reason) <= 240
    assert not cause or outcome.blame == "job"


def test_each_rule_decides_some_line_of_some_case():
    texts = [parse(line).text for log, _, _ in CASES.values() for line in lines_of(log.encode())]
    used = {found[1].re.pattern for text in texts if (found := rules.classify(text))}
    assert [source for _, source in rules.ROWS if source not in used] == []


def test_what_depends_on_whether_the_job_has_a_gpu():
    assert verdict(CASES["JAX"][0], gpus=0).cause is None
    asserted = raised("AssertionError", code="assert torch.cuda.is_available()")
    for log in (CASES["no device"][0], asserted):
        assert verdict(log, gpus=0).reason == "no GPU was requested; add -G 1"
        assert verdict(log).blame == "device"


RICH = "╭─── Traceback (most recent call last) ───╮\n│ a.py:4 in f │\n╰───╯\nKeyError: 1\n"
WARNED = "a.py:1: UserWarning: could not find a font\n"


@pytest.mark.parametrize(
    ("output", "fatal_at"),
    [
        (raised("KeyError: 1") + WORK, 0),
        (f"{WORK}Process Process-2:\n{raised('KeyError: 1')}{WORK}", 0),
        (BAR + raised("KeyError: 1", "[rank1]: "), 0),
        (WARNED + raised("KeyError: 1"), 0),
        (RICH + WORK, 0),
        (f"{WORK}{WATCHDOG}\n", PATIENCE),
        (
            f"CUDA error: an illegal memory access\n{'  frame #1: f()' * 9}\nwaiting for 1\n",
            PATIENCE,
        ),
        (f"{WATCHDOG}\n{WORK}", None),
        (f"{OOM}\nUsing a batch of 24\n", None),
        (f"WARNING: {OOM}\n", None),
        (f"{OOM}; retrying with less\n", None),
        (CASES["TensorFlow's chatter"][0], None),
        (f"{WORK}Exception ignored in: <function a.__del__>\n{raised('KeyError: 1')}", None),
        (
            "[W 2026-12-25 09:00:00,1] Trial 4 failed with parameters: {}\n"
            + raised(f"RuntimeError: {OOM}"),
            None,
        ),
        (f"WARNING:root:could not read a.jpg\n{raised('OSError: truncated')}", None),
        (f"ERROR:root:bad sample 12\n{raised('OSError: truncated')}", None),
        (f"ERROR:root:uncaught exception\n{raised('KeyError: 1')}", 0),
        (f"2026-12-25 09:00:00,1 INFO Starting epoch 3:\n{raised('KeyError: 1')}", 0),
        (f"{WATCHDOG}\n[E1225 09:00:00.1 a.cpp:6] we are taking the process down.\n", PATIENCE),
        (f"{OOM}. Reducing batch size to 32.\n", None),
        ("Tip: if you see CUDA out of memory, lower --bs\n", None),
        (f"future: <Task finished name='Task-1'>\n{raised('KeyError: 1')}", None),
        (raised("OSError: truncated").replace("<module>", "__getitem__"), None),
        (f"request failed, retrying\n{raised('TimeoutError')}", None),
        (
            raised("KeyError: 1", "W1225 09:00:00.1 7 torch/_dynamo/convert_frame.py:1] [0/0] "),
            None,
        ),
        (raised("OSError: [Errno 16] busy", file="/lib/multiprocessing/util.py"), None),
    ],
    ids=lambda value: repr(value)[-40:],
)
@pytest.mark.parametrize("piece", [7, 1 << 20])
def test_what_is_fatal_however_it_is_split(output, fatal_at, piece):
    watch, data = FatalWatch(), output.encode()
    for start in range(0, len(data), piece):
        watch.read(data[start : start + piece], 0)
    assert watch.fatal_at == (math.inf if fatal_at is None else fatal_at)
    assert fatal_at != 0 or watch.error.endswith("KeyError: 1")


def test_a_blank_line_that_arrives_alone_does_not_hide_that_a_traceback_was_caught():
    watch = FatalWatch()
    for piece in ("request failed, retrying\n", "\n", raised("TimeoutError")):
        watch.read(piece.encode(), 0)
    assert watch.fatal_at == math.inf


def test_a_trainers_usual_lines_are_not_read_in_full():
    usual = "memory: 812 alloc 3.1G nccl 2.21 driver 550 cuda:0 3 out of 9 sha 1ecc4 val_error 0.2"
    assert signs_in([usual]) == []


def test_no_fatal_line_is_passed_over():
    lines = [line for log, _, _ in CASES.values() for line in lines_of(log.encode())]
    fatal = [line for line in lines if (f := ErrorReader().read(line)) and is_fatal_line(f)]
    assert len(fatal) > 30
    assert [line for line in fatal if not signs_in([line])] == []


@pytest.mark.parametrize(
    ("later", "is_stuck"),
    [
        (None, True),
        ("12:00:{n:02} heartbeat", True),
        ("WARNING: peer 1 is unreachable, retry {n}", True),
        ("step {n} loss 0.3", False),
        ("epoch {n} val_error 0.{n}, train error: 0.2", False),
    ],
)
def test_a_job_is_stuck_if_nothing_new_follows_a_fatal_error(later, is_stuck):
    watch = StuckWatch(patience=30)
    watch.read([OOM], 0)
    for second in range(60):
        watch.read([later.format(n=second)] if later else [], second)
    assert bool(watch.verdict(60)) == is_stuck


def test_silence_alone_or_long_after_a_recovery_is_not_stuck():
    watch = StuckWatch(patience=30)
    assert watch.verdict(1000) is None
    watch.read([OOM, *(f"step {step}" for step in range(300))], 0)
    assert watch.verdict(1000) is None


def read_with_all(data):
    progress = ProgressReader()
    for now, reader in enumerate((progress, FatalWatch(), progress)):
        reader.read(data, now * 10)
    StuckWatch(1).read(lines_of(data), 0)
    fraction, left = progress.progress(30)
    assert fraction is None or 0 <= fraction <= 1
    assert left is None or 0 <= left < 1 << 62
    ending = judge(Task(["t"], "/", ""), Outcome("failed", 0, exit_code=1), None, data)
    assert ending.reason.isprintable()


PIECES = [
    *("\n", "\r", " ", "/", ":", "[", "]", "0", "1", "9" * 400, "٣", "%|", "| ", "<", "━", " • "),
    *("Epoch ", "step ", "eta: ", "00:00", "\x1b[A", "\x1b[", "50% ", "5/10 ", "1/0", "it/s]"),
    *("Traceback (most recent call last):\n", '  File "a", line 1\n', "KeyError:", "[rank1]: "),
    *("(exitcode: -", "cuda ", "a.", "Error", "error", "OOM when allocating", "gloo", "(a pid=1) "),
]


@given(st.lists(st.sampled_from(PIECES).map(str.encode) | st.binary(max_size=4), max_size=40))
def test_no_output_can_crash_a_reader(pieces):
    read_with_all(b"".join(pieces))


@pytest.mark.parametrize("ending", ["", "\n"], ids=["one line", "many lines"])
def test_no_output_takes_more_than_linear_time(ending):
    def seconds(piece, lines):
        data = ((piece * (2000 // len(piece)) + ending) * lines).encode()
        began = time.process_time()
        read_with_all(data)
        return time.process_time() - began

    for piece in PIECES:
        if "\n" not in piece and piece != "\r":
            assert seconds(piece, 8) < 8 * seconds(piece, 2) + 0.02, piece


@pytest.mark.parametrize(
    ("library", "error", "said"),
    [
        ("mlflow", "sqlite3.OperationalError: duplicate column name: step", "MLflow's tables"),
        ("lightning", "ValueError: dict contains fields not in fieldnames: 'a'", "metrics.csv"),
        ("mine", "ValueError: dict contains fields not in fieldnames: 'a'", "ValueError: dict"),
    ],
)
def test_a_collision_of_jobs_that_start_together_is_named(library, error, said):
    frame = f'  File "/lib/{library}/store.py", line 3, in write\n    write()\n'
    assert said in verdict(f"Traceback (most recent call last):\n{frame}{error}\n").reason
