"""Defines the keys of the settings file, and parses it. Each field's annotation has its parser."""

import tomllib
from collections.abc import Callable, Mapping
from typing import Annotated, Any, NamedTuple

from tsq.core import values
from tsq.core.errors import TsqError
from tsq.core.gpu.cards import Card
from tsq.core.hosts import parse_hosts
from tsq.core.options import OPTIONS, parse_sbatch_options
from tsq.core.text import suggest
from tsq.core.units import HOUR, MIB, MINUTE, parse_duration, parse_size

_SHORTEST_INTERVAL = 0.01
_SITES_ALONE = ("guaranteed", "short", "max_timeout")


def _interval(value: object) -> float:
    seconds = parse_duration(value)
    if seconds < _SHORTEST_INTERVAL:
        raise ValueError(f"{value!r} is too short")
    return seconds


class Short(NamedTuple):
    """So many cards are kept for jobs whose time limit is at most `timeout`."""

    gpus: int = 0
    timeout: float = 0


def _short(value: object) -> Short:
    if not isinstance(value, dict) or value.keys() != set(Short._fields):
        raise ValueError(f'{value!r} is not of the form {{ gpus = 1, timeout = "30m" }}')
    return Short(values.integer(0)(value["gpus"]), _interval(value["timeout"]))


Duration = Annotated[float, parse_duration]
Interval = Annotated[float, _interval]  # A duration that must not be zero.


class GpuSettings(NamedTuple):
    """The section `[gpu]`."""

    allow: Annotated[list[str] | None, values.gpu_list] = None
    max: Annotated[int | None, values.integer(0)] = None
    export: Annotated[str, values.choice("auto", "index", "uuid")] = "auto"
    reserve_after: Duration = HOUR
    busy_memory: Annotated[int, parse_size] = 256 * MIB
    busy_unexplained: Annotated[float, values.fraction] = 0.1
    busy_graphics: Annotated[float, values.fraction] = 0.5
    ignore: Annotated[list[str] | None, values.texts] = None
    idle_after: Duration = 10 * MINUTE
    steady_after: Duration = 3 * MINUTE
    recover_after: Interval = 10 * MINUTE
    poll: Interval = 3
    probe_timeout: Interval = 30
    preempt_pause: Duration = 20
    # Only the site's file may have these.
    guaranteed: Annotated[int | None, values.integer(0)] = None
    short: Annotated[Short, _short] = Short()
    max_timeout: Annotated[float | None, _interval] = None


class NotifySettings(NamedTuple):
    """The section `[notify]`."""

    urls: Annotated[list[str] | None, values.texts] = None
    timeout: Interval = MINUTE
    log_lines: Annotated[int, values.integer(0, 200)] = 0
    stuck_after: Interval = 2 * MINUTE


class SlurmSettings(NamedTuple):
    """The section `[slurm]`."""

    partition: Annotated[str | None, values.text] = None
    account: Annotated[str | None, values.text] = None
    options: Annotated[list[str] | None, parse_sbatch_options] = None
    max_submitted: Annotated[int, values.integer(1)] = 100
    poll: Interval = 10
    result_wait: Duration = MINUTE


class Site(NamedTuple):
    """The administrator's values, for the cases in which a user's do not simply replace them."""

    defaults: Mapping[str, Any] = {}
    gpu: GpuSettings = GpuSettings()


class Settings(NamedTuple):
    """The settings in force: the user's where they are given, and else the site's."""

    defaults: Mapping[str, Any] = {}  # For the options of `tsq add`.
    gpu: GpuSettings = GpuSettings()
    notify: NotifySettings = NotifySettings()
    slurm: SlurmSettings = SlurmSettings()
    site: Site = Site()

    def allows(self, card: Card) -> bool:
        """Return whether the user's `allow` and the site's both let jobs use this card."""
        return card.among(self.gpu.allow) and card.among(self.site.gpu.allow)


def _parsers(section: type) -> dict[str, Callable[[object], object]]:
    """Return the parser that each field of a section has in its annotation."""
    return {key: hint.__metadata__[0] for key, hint in section.__annotations__.items()}


# The parser of each key, by section.
KEYS = {
    "defaults": {name: option.kind.parse for name, option in OPTIONS.items() if option.setting},
    "gpu": _parsers(GpuSettings),
    "notify": _parsers(NotifySettings),
    "slurm": _parsers(SlurmSettings),
}


def _sections(text: str, path: str, is_shared: bool = False) -> dict[str, dict[str, Any]]:
    """Parse one file into its sections.

    A file that `is_shared` is read by every user's release, so it may have keys of a later one.
    """
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise TsqError(f"{path} is not valid TOML: {error}") from None
    parsed: dict[str, dict[str, Any]] = {section: {} for section in KEYS}
    try:
        parse_hosts(document.pop("hosts", {}))  # Only `-H` uses it.
    except ValueError as error:
        raise TsqError(f"{path}: [hosts]: {error}") from None
    for section, table in document.items():
        if section not in KEYS or not isinstance(table, dict):
            sections = ", ".join(f"[{known}]" for known in (*KEYS, "hosts.NAME"))
            raise TsqError(f"{path}: {section} is not a section; keys go under {sections}")
        parsers = KEYS[section]
        for spelling, value in table.items():
            key = spelling.replace("-", "_")
            where = f"{path}: [{section}] {spelling}"
            if key not in parsers:
                suggestion = suggest(key, parsers)
                if is_shared and not suggestion:  # It is not just a known key misspelt.
                    continue
                raise TsqError(f"{where} is not a setting{suggestion}")
            if key in _SITES_ALONE and not is_shared:
                raise TsqError(f"{where} is a rule for all users; it goes in the site's settings")
            try:
                parsed[section][key] = parsers[key](value)
            except ValueError as error:
                raise TsqError(f"{where}: {error}") from None
    return parsed


def parse_settings(text: str, path: str, site_text: str = "", site_path: str = "") -> Settings:
    """Return the user's settings over the site's. A user can only narrow `max` and `allow`."""
    own = _sections(text, path)
    site = _sections(site_text, site_path, is_shared=True)
    merged = {section: site[section] | own[section] for section in KEYS}
    if "max" in site["gpu"]:
        merged["gpu"]["max"] = min(merged["gpu"]["max"], site["gpu"]["max"])
    return Settings(
        merged["defaults"],
        GpuSettings(**merged["gpu"]),
        NotifySettings(**merged["notify"]),
        SlurmSettings(**merged["slurm"]),
        Site(site["defaults"], GpuSettings(**site["gpu"])),
    )
