"""Works out what sets jobs apart: their parameters, arguments, variables and directories.

Each of these is a *trait*, with a name and a value. `--lr 0.1` in a command gives the trait `lr`,
just as `--param lr=0.1` does.
"""

import functools
import re
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from tsq.core.job.calls import function_of
from tsq.core.job.record import Task
from tsq.core.secrets import is_a_secret
from tsq.core.shell.commands import commands_of_line, place_of_line, unquoted
from tsq.core.task.given import original_cwd
from tsq.core.text import to_bytes

Traits = Mapping[str, str]

_FLAG = re.compile(r"--?(?P<name>[A-Za-z][\w.-]*)(?:=(?P<value>.*))?", re.DOTALL)
_SETTING = re.compile(r"[+~]{0,2}(?P<name>[A-Za-z_][\w./@-]*)=(?P<value>.*)", re.DOTALL)
_SCRIPT = re.compile(r".*\.(?:py|sh)")
_NUMBER = re.compile(r"\d+(?:\.\d+)?(?:e-?\d+)?")
_OF_THE_RUNS_FILES = re.compile(
    r"(?i)out|save|log|ckpt|checkpoint|resume|work|run|^name$|^cwd$|tag"
)
_MOST_ECHOES = 4
# These tell one login, terminal or job from another, and no experiment.
_OF_THE_SESSION = re.compile(
    r"(?:_|OLD|SSH|TMUX|STY|WINDOW|XDG|DBUS|TERM|COLOR|VSCODE|ITERM|KITTY|WT_|GNOME|KONSOLE|VTE"
    r"|LC_|LS_|GPG|WAYLAND|ZELLIJ|SLURM|TSQ|TS_|CONDA_(?!DEFAULT)|MAMBA|PYTEST|JPY|BASH|ZSH|P9K|PS\d"
    r"|PROMPT|STARSHIP|ATUIN|DIRENV|KRB5|SYSTEMD|JOURNAL|INVOCATION|MASTER_|PET_|GIT_|MOTD|LESS).*"
    r"|PWD|PATH|MANPATH|SHLVL|DISPLAY|XAUTHORITY|COLUMNS|LINES|LANG|TMPDIR|MAIL|BROWSER|EDITOR|PAGER"
    r"|CUDA_VISIBLE_DEVICES|PYTHONPATH|.*(?:SESSION|SOCK|_PID|_TTY).*"
)


def _words_of(argv: Sequence[str]) -> Iterator[str | None]:
    """Yield the words of a command or of its shell line, with None between two commands."""
    line_at = place_of_line(argv)
    if line_at is None:
        yield from argv
        return
    for command in commands_of_line(argv[line_at]):
        yield from (unquoted(word.text) for word in command.words)
        yield None
        yield from (f"<{unquoted(word)}" for sign, word in command.redirections if "<" in sign)
    yield from argv[line_at + 1 :]


@functools.lru_cache(maxsize=256)
def _arguments(argv: tuple[str, ...]) -> Traits:
    """Return a command's options by name. Its program and its other words are the `command`."""
    if function := function_of(argv):  # A call's arguments are its parameters.
        return {"function": function}
    values: dict[str, list[str]] = {"command": []}
    flag = None  # The option that the next words are values of.
    for word in _words_of(argv):
        named = _FLAG.fullmatch(word or "") or _SETTING.fullmatch(word or "")
        if named:
            values.setdefault(named["name"], []).extend(filter(None, [named["value"]]))
            flag = named["name"] if named["value"] is None else None
        elif word is None:
            flag = None
        else:
            flag = None if _SCRIPT.fullmatch(word) else flag
            values[flag or "command"].append(word)
    return {name: " ".join(words) if words else "yes" for name, words in values.items()}


def _hidden_if_secret(name: str, value: str) -> str:
    return f"#{zlib.crc32(to_bytes(value)) & 0xFFFF:04x}" if is_a_secret(name, value) else value


def inherited(env: Mapping[str, str]) -> Traits:
    """Return the variables of a submitter that may have been set for an experiment."""
    return {
        f"${name}": value
        for name, value in env.items()
        if not (_OF_THE_SESSION.fullmatch(name) or is_a_secret(name, value))
    }


def traits_of(task: Task, from_its_submitter: Traits) -> dict[str, str]:
    """Return all but the parameters. Placeholders stay, since their values follow from those."""
    template = task.template or {}
    found = {}
    for name, value in _arguments(tuple(template.get("argv", task.argv))).items():
        if name not in task.params:
            found[name] = value
        elif value not in (task.params[name], f"{{{name}}}"):
            found[f"--{name}"] = value
    found = {name: value for name, value in found.items() if value[1:-1] not in task.params}
    found |= {name: value for name, value in from_its_submitter.items() if name[1:] not in task.env}
    for name, given in {**task.env, **template.get("env", {})}.items():
        found[f"${name}"] = given or ""
    found["cwd"] = template.get("cwd") or original_cwd(task)
    return {name: _hidden_if_secret(name, value) for name, value in found.items()}


def varying(traits: Collection[Traits]) -> list[str]:
    """Return the names of the traits in which any of these jobs differ."""
    names = dict.fromkeys(name for each in traits for name in each)
    return [name for name in names if len({each.get(name) for each in traits}) > 1]


def _echoes(name: str, value: str, key: str, text: str) -> Iterator[tuple[int, int]]:
    """Yield where a trait's value may only repeat that of a key, as `runs/s1` does for seed 1.

    The 1 in `exp1.yaml` or `llama-1-7b` is no seed, so a bare number counts only in the name of
    a place for the run's own files.
    """
    if not _NUMBER.fullmatch(text):
        found = re.finditer(rf"(?<![^\W_]){re.escape(text)}(?![^\W_])", value) if text else ()
        yield from (each.span() for each in found)
        return
    word = key.lstrip("$").rpartition(".")[2]
    label = re.compile(rf"(?i)(?:{re.escape(word)}|(?<![a-z])(?:{re.escape(word[:1])}|run))[-_=]?$")
    for number in _NUMBER.finditer(value):
        is_labelled = label.search(value, 0, number.start())
        if number[0] == text and (is_labelled or _OF_THE_RUNS_FILES.search(name)):
            yield number.span()


def _generalisations(name: str, value: str, own: Iterable[tuple[str, str]]) -> list[str]:
    """Return the value with each choice of its echoes made a placeholder, and with none first."""
    echoes = sorted((span, key) for key, text in own for span in _echoes(name, value, key, text))
    found = [value]
    for (start, end), key in reversed(echoes[-_MOST_ECHOES:]):
        if (start, end) != (0, len(value)) or key.lstrip("$").lower() in name.lower():
            found += [f"{each[:start]}{{{key}}}{each[end:]}" for each in found]
    return found


def apart_from(traits: Sequence[Traits], keys: Collection[str]) -> list[dict[str, str]]:
    """Return each job's traits without these, and without what only follows from them.

    So with `seed`, the `--out runs/s1` and `--out runs/s2` of seeds 1 and 2 count as the same.
    """
    own = [[(key, each[key]) for key in keys if key in each] for each in traits]
    rest = [{name: each[name] for name in each if name not in keys} for each in traits]
    for name in varying(rest):
        forms = [
            (each, _generalisations(name, each[name], its))
            for each, its in zip(rest, own, strict=True)
            if name in each
        ]
        uses = Counter(form for _, its_forms in forms for form in set(its_forms))
        for each, its_forms in forms:
            each[name] = max(its_forms, key=uses.__getitem__)
    return rest


def telling(traits: Sequence[Traits], always: Sequence[str], most: int = 4) -> list[str]:
    """Choose the traits to show beside those in `always`.

    That is all that vary, if they are few. Otherwise it is those that tell more jobs apart.
    """

    def kinds(names: Sequence[str]) -> int:
        return len({tuple(each.get(name) for name in names) for each in traits})

    def is_a_path(name: str) -> bool:
        return name != "command" and any("/" in each.get(name, "") for each in traits)

    others = [name for name in varying(traits) if name not in always]
    chosen = [name for name in others if not is_a_path(name)]
    if len(chosen) > most:
        chosen = []
    for name in sorted(others, key=is_a_path):
        if name not in chosen and kinds([*always, *chosen, name]) > kinds([*always, *chosen]):
            chosen.append(name)
    return chosen
