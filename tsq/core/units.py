"""Durations, sizes and times, as people type and read them.

`tsq add` imports this module, so it does without `re`, which costs half a Python start.
"""

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
MINUTE, HOUR, DAY = 60, 3600, 86400
MAX_DURATION = 3650 * DAY

_SECONDS = {"d": DAY, "h": HOUR, "m": MINUTE, "s": 1}
_PREFIXES = "kmgt"


def _number(text: str) -> float:
    if not (text.isascii() and text.replace(".", "", 1).isdigit()):
        raise ValueError(text)
    return float(text)


def _seconds(text: str) -> float:
    if ":" in text:
        hours, minutes, seconds = map(_number, text.split(":"))
        if minutes >= 60 or seconds >= 60:
            raise ValueError(text)
        return hours * HOUR + minutes * MINUTE + seconds
    if not text[-1:].isalpha():
        return _number(text)
    total = 0.0
    for unit, factor in _SECONDS.items():
        if unit in text:
            amount, text = text.split(unit, 1)
            total += _number(amount.strip()) * factor
    if text:
        raise ValueError(text)
    return total


def parse_duration(value: object) -> float:
    try:
        seconds = _seconds(str(value).strip().lower())
    except ValueError:
        raise ValueError(f"{value!r} is not a duration; try 90s, 1h30m, 2d or 01:30:00") from None
    if seconds > MAX_DURATION:
        raise ValueError(f"{value!r} is over the limit of ten years")
    return seconds


def parse_size(value: object) -> int:
    text = str(value).strip().lower().removesuffix("b")
    power = 0
    for exponent, prefix in enumerate(_PREFIXES, start=1):
        if text.endswith((prefix, prefix + "i")):
            text, power = text.removesuffix("i")[:-1], exponent
            break
    try:
        size = _number(text.strip()) * (1 << 10 * power)
    except ValueError:
        raise ValueError(f"{value!r} is not a size; try 512M, 7G or 7.5GiB") from None
    if size > 1 << 50:
        raise ValueError(f"{value!r} is over the limit of 1024T")
    return int(size)


def parse_time(text: str, now: float) -> float:
    """The Unix time of `+2h`, of the next `22:00`, or of an ISO 8601 date."""
    import datetime

    try:
        if text.startswith("+"):
            return now + parse_duration(text[1:])
        if text.find(":") in (1, 2):
            clock = datetime.time.fromisoformat("0" * (2 - text.find(":")) + text)
            today = datetime.datetime.fromtimestamp(now, clock.tzinfo)
            moment = datetime.datetime.combine(today.date(), clock)
            return (moment if moment > today else moment + datetime.timedelta(days=1)).timestamp()
        return datetime.datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError):
        raise ValueError(f"{text!r} is not a time; try 22:00, +2h or 2030-01-31T22:00") from None


def format_duration(seconds: float) -> str:
    whole = max(0, int(seconds))
    if 0 < seconds < 1:
        return f"{seconds:.1f}s"
    if whole < MINUTE:
        return f"{whole}s"
    if whole < HOUR:
        return f"{whole // MINUTE}m{whole % MINUTE:02}s"
    if whole < DAY:
        return f"{whole // HOUR}h{whole % HOUR // MINUTE:02}m"
    return f"{whole // DAY}d{whole % DAY // HOUR:02}h"


def format_size(size: float) -> str:
    for unit in "BKMG":
        if size < 1024:
            return f"{size:.1f}".removesuffix(".0") + unit
        size /= 1024
    return f"{size:.1f}T"


def format_energy(joules: float) -> str:
    watt_hours = joules / HOUR
    return f"{watt_hours:.3g} Wh" if watt_hours < 999.5 else f"{watt_hours / 1000:,.1f} kWh"


def format_figure(value: float, digits: int = 4) -> str:
    return f"{value:,.0f}" if 10**digits <= abs(value) < 1e12 else f"{value:.{digits}g}"


def format_time(moment: float, timespec: str = "milliseconds") -> str:
    """RFC 3339, in the local zone."""
    import datetime

    return datetime.datetime.fromtimestamp(moment).astimezone().isoformat(timespec=timespec)


def format_soon(moment: float, now: float) -> str:
    """`06:40`, with as much of the date as it takes."""
    import datetime

    ahead = moment - now
    form = "%H:%M" if ahead < 20 * HOUR else "%H:%M on %a" if ahead < 6 * DAY else "%H:%M on %F"
    return datetime.datetime.fromtimestamp(min(moment, 2**37) + 30).strftime(form)


def as_clock(moment: str | None) -> str | None:
    """Of what `format_time` gave, the part that people read."""
    return moment and moment[:19].replace("T", " ")


def format_clock(moment: float) -> str:
    return as_clock(format_time(moment)) or ""
