"""The manual describes today's product, and its commands work."""

import dataclasses
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import get_args

import pytest
import typer

from tests.support.harness import BIN, PATIENCE, ROOT, until
from tests.support.pages import blocks, replay
from tsq import Gpu, Job, User
from tsq.cli.app import PURPOSES, app
from tsq.client.read.jobs import USAGE_KEYS
from tsq.core.job.states import STATES, Cause
from tsq.core.options import OPTIONS
from tsq.core.settings import KEYS
from tsq.ts.actions import ACTIONS


def source_of(page):
    """With the flags as they are printed: the source spells -G as `Fl G`."""
    return re.sub(r"\bFl ", "-", (ROOT / "man" / page).read_text())


def section(name):
    return source_of("tsq.1").partition(f".Sh {name}\n")[2].partition("\n.Sh ")[0]


def flags_in(text):
    return set(
        re.findall(r"(?<![-\w])--?[a-zA-Z][-\w]*", re.sub(r"(?m)^\.(Bl|Ql|Bd) .*", "", text))
    )


def commands(command, path=()):
    yield path, command
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from commands(subcommand, (*path, name))


def flags_of(parameter):
    return {flag for flag in (*parameter.opts, *parameter.secondary_opts) if flag.startswith("-")}


def test_each_command_has_an_entry_with_its_flags_and_none_is_stale():
    entries = {
        name: entry
        for entry in re.split(r"\.It (?=Cm )|\.Ss ", section("COMMANDS"))[1:]
        for name in re.findall(r"Cm ([a-z]+(?: [a-z]+)?)", entry.partition("\n")[0])
    }
    tree = {" ".join(path): each for path, each in commands(typer.main.get_command(app)) if path}
    assert entries.keys() == tree.keys() - {"daemon", "service"}
    for name, entry in entries.items():
        takes_job_options = name in ("add", "run", "clone", "sweep", "edit")
        said_once = {
            "--json",
            "--where",
            *["--dry-run"] * (name in PURPOSES["Steer them"] + " retry"),
        }
        own = [p for p in tree[name].params if not (takes_job_options and p.name in OPTIONS)]
        assert set().union(*map(flags_of, own)) - said_once <= flags_in(entry), name
        known = set().union(*map(flags_of, tree[name].params))
        assert flags_in(entry) - {"--json"} <= known, name


def test_each_job_option_has_an_entry_and_none_is_stale():
    headings = re.findall(r"(?m)^\.It (.*)", section("JOB OPTIONS"))
    expected = [set(each.flags) for each in OPTIONS.values()]
    assert [flags_in(each) for each in headings] == expected


def test_each_field_state_and_cause_is_described():
    described = set(re.findall(r"\w+", " ".join(re.findall(r"Va (.*)", section("JSON")))))
    assert {
        field.name for kind in (Job, Gpu, User) for field in dataclasses.fields(kind)
    } <= described
    assert {*STATES, *get_args(Cause), *USAGE_KEYS} <= set(re.findall(r"\w+", section("JSON")))
    assert ACTIONS.keys() <= flags_in(source_of("tsq-ts.1"))


def test_every_setting_is_in_the_manual():
    sections = re.split(r"\.Ss \[(\w+)\]", (ROOT / "man/tsq.5").read_text())
    described = dict(zip(sections[1::2], sections[2::2], strict=True))
    for section, keys in KEYS.items():
        assert keys.keys() <= set(" ".join(re.findall(r"Ic (.*)", described[section])).split())


def test_the_pages_pass_lint(needs):
    needs("mandoc")
    pages = sorted((ROOT / "man").iterdir())
    done = subprocess.run(["mandoc", "-T", "lint", *pages], capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


def links_on(page):
    """Each link within the project, as the file and the anchor that it leads to."""
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        yield (page.parent / name if name else page), anchor


def anchors_on(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^-\w ]", "", each.lower()).replace(" ", "-") for each in headings}


def test_links_lead_somewhere():
    broken = []
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for target, anchor in links_on(page):
            if not target.exists() or (anchor and anchor not in anchors_on(target)):
                broken.append(f"{page.name}: {target.name}#{anchor}")
    assert broken == []


def test_the_readme_leads_to_every_page():
    linked = {target for target, _ in links_on(ROOT / "README.md")}
    assert set((ROOT / "docs").glob("*.md")) <= linked


PROJECT = {
    ".gitignore": "data/\n",
    "prepare.py": "import os\nos.mkdir('data'); open('data/set', 'w').close()\n",
    "train.py": """import os, sys
WARMUP = 0
given = dict(zip(sys.argv[1::2], sys.argv[2::2]))
lr, seed = given.get("--lr"), int(given.get("--seed", 2))
open("data/set").close()
os.system(os.environ["GATE"])
if not WARMUP and (lr, seed) == ("1e-3", 3):
    print("step 2: loss=nan")
    raise ValueError("loss is nan")
acc = (0.902 if lr == "1e-3" else 0.931) + (seed - 2) * 0.004
print(f"step 9: loss={2 - 2 * acc:.3f} val_acc={acc:.3f}")
if "--out" in given:
    os.makedirs(given["--out"], exist_ok=True)
    open(given["--out"] + "/model", "w").write(str(acc))
""",
    "evaluate.py": """import sys
acc = float(open(sys.argv[1] + "/model").read())
print({"val_acc": acc, "val_loss": 2 - 2 * acc})
""",
    "serve.py": """import socket, sys, time
server = socket.create_server(("127.0.0.1", int(sys.argv[2])))
print("listening on", sys.argv[2])
time.sleep(600)
""",
    "download.py": "",
    "bench.py": "import socket, sys\nsocket.create_connection(('127.0.0.1', int(sys.argv[2])))\n",
}


@pytest.fixture
def project(tsq, make_gpus, inbox, monkeypatch):
    """Its training waits at the gate that this returns."""
    make_gpus(4, inbox.settings)
    gate = tsq.gate()
    monkeypatch.setenv("GATE", gate.line)
    for name, text in PROJECT.items():
        Path(name).write_text(text)
    subprocess.run(["git", "init", "-q"], check=True)
    return gate


@pytest.fixture
def prepared(project):
    """The project with its data made, and with training that does not wait."""
    project.open()
    subprocess.run([sys.executable, "prepare.py"], check=True)


@pytest.mark.parametrize("page", ["README.md", "docs/guide.md", "docs/results.md"])
def test_a_real_training_gives_the_tables_that_a_page_shows(tsq, make_gpus, page):
    make_gpus(4)
    shutil.copy(ROOT / "docs/train.py", ".")
    assert any("tsq files" in command for command in list(replay(page)))


def test_the_pipeline_works_through_a_daemon_crash(tsq, project, inbox):
    for command in replay("docs/sweeps.md"):
        if "-n eval" in command:
            until(lambda: len([job for job in tsq.queue.list("train") if job.pid]) == 4)
            tsq.kill_daemon()
            project.open()
    assert "1 x ValueError: loss is nan" in inbox.expect("sweep train ended: 5 succeeded, 1 failed")
    assert len(tsq.queue.select("wide")) == 9


def test_the_page_on_search_finds_a_good_run(tsq):
    script = (ROOT / "docs/spirals.py").read_text()
    Path("spirals.py").write_text(script.replace('"size": 32768', '"size": 1024'))
    assert list(replay("docs/search.md"))
    assert tsq.queue.report()["groups"][0]["best"]["value"] < 1


def test_the_page_on_output_gives_its_tables(tsq):
    assert list(replay("docs/output.md"))


@pytest.mark.parametrize(
    "page",
    [
        "gpus",
        "job-files",
        "queue",
        "resources",
        "scripts",
        "servers",
        "shared-machine",
        "snapshots",
        "stopping",
    ],
)
def test_the_jobs_of_a_how_to_succeed(tsq, prepared, page):
    assert list(replay(f"docs/{page}.md"))
    jobs = tsq.queue.wait([job.id for job in tsq.queue.list()], timeout=PATIENCE)
    assert {job.state for job in jobs if job.name != "tonight"} == {"succeeded"}


def test_the_page_on_machines_gives_its_table(tsq, lab):
    Path("train.py").write_text(PROJECT["train.py"].replace('open("data/set").close()', ""))
    subprocess.run(["git", "init", "-q"], check=True)
    for name in ("gpu1", "gpu2"):
        (lab.host(name, cards=2).user_home / ".bashrc").write_text(
            f"export GATE=true PATH={BIN}:$PATH"
        )
    assert list(replay("docs/machines.md"))


def test_the_recipe_for_a_personal_slurm_works_without_root(tsq, needs, public_install):
    """One of its two machines is up, in a network of its own."""
    needs("slurmctld", "slurmd", "munged", root=True)
    *_, once, at_boot = blocks("docs/machines.md", "sh")
    home = Path(tempfile.mkdtemp(dir=public_install.parents[1]))
    job = "cd; tsq add --backend slurm -G 1 printenv CUDA_VISIBLE_DEVICES; tsq wait; tsq log 1"
    (home / "recipe").write_text(f"{once}{at_boot}{job}".replace("/dev/nvidia", f"{home}/nvidia"))
    (home / "hosts").write_text("127.0.0.1 localhost gpu1\n127.0.0.2 gpu2\n")
    machine = f"""
        hostname gpu1; ip link set lo up; ip address add 10.77.0.1/24 dev lo
        mount --bind hosts /etc/hosts; mknod nvidia0 c 1 3; mknod nvidia1 c 1 3; chown nobody .
        sed -i "s|/tmp/munge|{home}/munge|g" recipe; chmod 755 .
        exec setpriv --reuid nobody --regid nogroup --clear-groups bash -e recipe
    """
    env = {"HOME": home, "USER": "nobody", "PATH": f"{public_install}:/usr/bin:/usr/sbin"}
    unshare = [
        "unshare",
        "--net",
        "--uts",
        "--mount",
        "--pid",
        "--fork",
        "--mount-proc",
        "--kill-child",
    ]
    done = subprocess.run(
        [*unshare, "sh", "-ec", machine],
        cwd=home,
        env=env,
        capture_output=True,
        timeout=2 * PATIENCE,
    )
    assert done.stdout == b"1\n0\n", done.stderr
