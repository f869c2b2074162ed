"""Progress is the whole run's, or absent. The cases are model-written and model-labelled."""

import pytest

from tsq.core.output.progress import ProgressReader

UP = "\x1b[A"


def bar(label, done, total, left="00:30", rest=""):
    times = f"[00:10<{left}, 2.00it/s{rest}]"
    return f"\r{label}{100 * done // total:3}%|███   | {done}/{total} {times}"


def passes(label, total):
    return "".join(bar(label, done, total) for done in range(total + 1)) + "\n"


def keras(done):
    return f"{chr(8) * 60}\r\x1b[1m{done}/4\x1b[0m \x1b[32m━━━━━━\x1b[0m 3s 71ms/step - loss: 0.02"


CASES = {
    "tqdm": (bar("", 1, 8) + bar("", 5, 8, "1:36:05"), 0.625, 5765),
    "an outer bar, long ago": (bar("folds: ", 1, 4) + f"\n{bar('', 3, 9)}{UP}" * 300, 0.25, 30),
    "an inner bar alone": (f"\n{bar('', 3, 9)}{UP}", None, None),
    "the Trainer's logs": (bar("", 10, 100) + "\n{'loss': 1.2, 'epoch': 1.0}\n" + bar("", 20, 100), 0.2, 30),
    "an epoch in the postfix": (bar("Steps: ", 20, 100, rest=", epoch=3"), 0.2, 30),
    "an outer bar that names its epoch": (bar("Epoch 3/50: ", 2, 50), 0.04, 30),
    "a bar for each epoch": (passes("Epoch 1/4: ", 9) + bar("Epoch 2/4: ", 5, 10), 0.375, None),
    "from epoch 0": (passes("Epoch 0/4: ", 9) + bar("Epoch 1/4: ", 5, 10), 0.375, None),
    "a bar below each epoch": ("Epoch 3/10\n" + passes("", 4) + bar("val: ", 1, 9), 0.3, None),
    "epochs of no known number": (passes("Epoch 0: ", 5) + bar("Epoch 1: ", 3, 5), None, None),
    "a bar that starts over": (passes("train: ", 5) + bar("train: ", 3, 5), None, None),
    "Lightning's rich bar": ("\r\x1b[2KEpoch 1/9  ━━━━━╺━━━━ 3/5 0:00:04 • 0:00:01 6.45it/s ", 0.16, None),
    "rich": ("\rWorking... ━━━━╺━━━━━  40% 0:00:03\n", 0.4, 3),
    "Keras 3": (f"Epoch 1/5\n{keras(4)}\nEpoch 2/5\n{keras(1)}{keras(2)}", 0.3, None),
    "Keras 2": ("Epoch 2/5\n\r 2/4 [=====>.....] - ETA: 3s - loss: 0.2\r", 0.3, None),
    "Ultralytics": (
        "\r\x1b[K    2/4    4.1G   1.2   640: 100% ━━━━ 9/9 5.5it/s 1.8s\n"
        "\r\x1b[K    Class  Images  Instances: 25% ━─── 1/4 2it/s 0.5s<1.5s",
        0.5,
        None,
    ),
    "mmengine, by epoch": ("- INFO - Epoch(train)  [2][ 10/20]  eta: 1 day, 0:00:05  time: 1\n", None, 86405),
    "mmengine, by step": ("- INFO - Iter(train) [  50/1000]  lr: 0.1  eta: 0:10:00  time: 1\n", 0.05, 600),
    "detectron2": ("d2.utils.events INFO:  eta: 1:02:03  iter: 19  total_loss: 2.1\n", None, 3723),
    "torchvision": ("Epoch: [3]  [ 100/5005]  eta: 0:10:00  lr: 0.1\n", None, None),
    "timm": ("Train: 3 [  50/1251 (  4%)]  Loss: 6.9\n", None, None),
    "Megatron": (" iteration       10/    1000 | consumed samples: 80 |\n", 0.01, None),
    "a step counter": ("step 100/1000 loss 2.3\nval batch 3/4\n" + bar("", 1, 2), 0.1, None),
    "the tutorials' form": ("Epoch [2/5], Step [300/600], Loss: 0.1\n", 0.3, None),
    "steps that go on through epochs": ("epoch 1 step 90/400\nepoch 2 step 100/400\n", 0.25, None),
    "a report on an epoch": ("Epoch 3 of 10: loss 0.2\n", 0.3, None),
    "the first fold": ("Fold 1/5\nEpoch 9/10 loss 1\n", None, None),
    "an epoch that is spoken of": ("steps per epoch: 500\nResumed (epoch 3)\n" + bar("", 1, 4), 0.25, 30),
    "the best epoch": ("Epoch 4/10 loss 1\nBest so far: epoch 2\nEpoch 5/10 loss 1\n", 0.5, None),
    "a heading": ("Step 1/3: prepare\n" + bar("", 1, 4), 0.25, 30),
    "a bar of all steps": ("epoch 1/10\n" + bar("steps: ", 1, 4), 0.25, 30),
    "a bar whose label changes": (bar("cat: ", 1, 2) + bar("dog: ", 2, 2) + "\n", None, None),
    "a bar whose total changes": (passes("train: ", 5) + bar("train: ", 3, 6), None, None),
    "commas": ("[loader] step 1,000/10,000\n", 0.1, None),
    "OLMo": ("[step=100/1000,epoch=0]\n", 0.1, None),
    "brackets": ("[100/1000] loss 0.3\n", 0.1, None),
    "a percentage": ("Progress: 45%\n", 0.45, None),
    "a second fold": ("Epoch 9/9 loss 1\nEpoch 1/9 loss 2\n", None, None),
    "an evaluation that is the job": (bar("Evaluating: ", 1, 4), 0.25, 30),
    "a bar that has finished": (passes("", 4) + "generating\n", None, None),
    "loading": (bar("Loading checkpoint shards: ", 1, 4), None, None),
    "datasets": (bar("Map (num_proc=4): ", 1, 4), None, None),
    "a download": ("\rmodel.safetensors:  42%|####2 | 1.2G/2.9G [00:10<00:14, 120MB/s]", None, None),
    "mere numbers": ("accuracy 99%\n12/25 done, 3/4 passed\n", None, None),
    "a huge number": (bar("", 1, 10**400), 0, None),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_each_form(name):
    output, fraction, left = CASES[name]
    reader = ProgressReader()
    reader.read(output.encode(), 0)
    assert reader.progress(0) == (fraction and pytest.approx(fraction), left)


def test_time_left_comes_from_the_pace_since_the_first_step_seen():
    reader = ProgressReader()
    reader.read(b"step 500/1000\n", 100)
    assert reader.progress(160) == (0.5, None)
    reader.read(b"step 600/1000\nstep 601/10", 160)
    assert reader.progress(160) == (0.6, 240)
