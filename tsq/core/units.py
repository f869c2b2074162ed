"""Parses and formats durations, sizes and times, as people type and read them.

`tsq add` imports this module, so it does without `re`, which takes half as long to import as Python
takes to start. For the same reason, only the functions that need `datetime` import it.
"""

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
MINUTE, HOUR, DAY = 60, 3600, 86400
MAX_DURATION = 3650 * DAY

_MOST_MISTAKEN_FOR_DAYS = 366
_TIB = 1024 * GIB
_MAX_SIZE = 1024 * _TIB
_SECONDS_BY_UNIT = {"d": DAY, "h": HOUR, "m": MINUTE, "s": 1}
_BYTES_BY_UNIT = {"k": KIB, "m": MIB, "g": GIB, "t": _TIB}
# This is in the year 6325. A much later moment is more than `datetime` can show.
_LATEST_MOMENT = 2**37


def _number(text: str) -> float:
    """Read digits with at most one point. `float` alone would also take "-1", "1e9" and "nan"."""
    digits = text.replace(".", "", 1)
    if not (digits.isascii() and digits.isdigit()):
        raise ValueError(text)
    return float(text)


def _seconds(text: str) -> float:
    if ":" in text:
        hours, minutes, seconds = map(_number, text.split(":"))
        if minutes >= 60 or seconds >= 60:
            raise ValueError(text)
        return hours * HOUR + minutes * MINUTE + seconds
    has_a_unit = text[-1:].isalpha()
    if not has_a_unit:
        return _number(text)
    total = 0.0
    rest = text
    for unit, unit_seconds in _SECONDS_BY_UNIT.items():
        if unit in rest:
            amount, rest = rest.split(unit, 1)
            total += _number(amount.strip()) * unit_seconds
    if rest:
        raise ValueError(text)
    return total


def parse_duration(value: object) -> float:
    """Return the seconds in 90, "1h30m" or "01:30:00", or raise a ValueError for the user."""
    try:
        seconds = _seconds(str(value).strip().lower())
    except ValueError:
        raise ValueError(f"{value!r} is not a duration; try 90s, 1h30m, 2d or 01:30:00") from None
    if seconds > MAX_DURATION:
        raise ValueError(f"{value!r} is over the limit of ten years")
    return seconds


def parse_age(value: object) -> float:
    """Like `parse_duration`, but refuse what may well be meant as months or as days."""
    seconds = parse_duration(value)
    text = value.strip() if isinstance(value, str) else ""
    number = text.removesuffix("M")
    if seconds and number.replace(".", "", 1).isdigit():
        if number != text:
            days = f"{float(number) * 30:g}d"
            raise ValueError(f"{text} could be minutes or months; write {number}m or {days}")
        if 1 <= seconds <= _MOST_MISTAKEN_FOR_DAYS:
            raise ValueError(f"{text} could be seconds or days; write {text}s or {text}d")
    return seconds


def _bytes(text: str) -> float:
    text = text.removesuffix("b")
    for unit, unit_bytes in _BYTES_BY_UNIT.items():
        for suffix in (unit, unit + "i"):
            if text.endswith(suffix):
                return _number(text.removesuffix(suffix).strip()) * unit_bytes
    return _number(text.strip())


def parse_size(value: object) -> int:
    """Return the bytes in "512M" or "7.5GiB", or raise a ValueError for the user.

    Every unit is a power of 1024, so G, GB and GiB are the same.
    """
    try:
        size = _bytes(str(value).strip().lower())
    except ValueError:
        raise ValueError(f"{value!r} is not a size; try 512M, 7G or 7.5GiB") from None
    if size > _MAX_SIZE:
        raise ValueError(f"{value!r} is over the limit of 1024T")
    return int(size)


def parse_time(text: str, now: float) -> float:
    """Return the Unix time of "+2h", of the next "22:00", or of an ISO 8601 date."""
    import datetime

    hour, colon, rest = text.partition(":")
    try:
        if text.startswith("+"):
            return now + parse_duration(text.removeprefix("+"))
        if colon and len(hour) in (1, 2):
            time_of_day = datetime.time.fromisoformat(f"{hour:0>2}:{rest}")
            present = datetime.datetime.fromtimestamp(now, time_of_day.tzinfo)
            moment = datetime.datetime.combine(present.date(), time_of_day)
            if moment <= present:
                moment += datetime.timedelta(days=1)
            return moment.timestamp()
        return datetime.datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError):
        raise ValueError(f"{text!r} is not a time; try 22:00, +2h or 2030-01-31T22:00") from None


def format_duration(seconds: float) -> str:
    """Write a duration in its two largest units, as in "45s", "3m05s" or "2d04h"."""
    if 0 < seconds < 1:
        return f"{seconds:.1f}s"
    whole = max(0, int(seconds))
    if whole < MINUTE:
        return f"{whole}s"
    if whole < HOUR:
        return f"{whole // MINUTE}m{whole % MINUTE:02}s"
    if whole < DAY:
        return f"{whole // HOUR}h{whole % HOUR // MINUTE:02}m"
    return f"{whole // DAY}d{whole % DAY // HOUR:02}h"


def format_size(size: float) -> str:
    """Write a number of bytes as in "512M" or "7.5G"."""
    for unit in "BKMG":
        if size < 1024:
            return f"{size:.1f}".removesuffix(".0") + unit
        size /= 1024
    return f"{size:.1f}T"


def format_energy(joules: float) -> str:
    """Write an energy as in "12.3 Wh" or "1.5 kWh"."""
    watt_hours = joules / HOUR
    if watt_hours < 999.5:  # From there on, three digits would read "1e+03".
        return f"{watt_hours:.3g} Wh"
    return f"{watt_hours / 1000:,.1f} kWh"


def format_figure(value: float, digits: int = 4) -> str:
    """Round a metric to so many digits, but write a large one in full: "0.1235", or "12,346"."""
    if 10**digits <= abs(value) < 1e12:
        return f"{value:,.0f}"
    return f"{value:.{digits}g}"


def format_time(moment: float, timespec: str = "milliseconds") -> str:
    """Write a Unix time in RFC 3339, in the local zone."""
    import datetime

    return datetime.datetime.fromtimestamp(moment).astimezone().isoformat(timespec=timespec)


def format_soon(moment: float, now: float) -> str:
    """Write a coming time with as much of its date as it needs: "06:40", or "06:40 on Tue"."""
    import datetime

    seconds_ahead = moment - now
    if seconds_ahead < 20 * HOUR:
        form = "%H:%M"
    elif seconds_ahead < 6 * DAY:
        form = "%H:%M on %a"
    else:
        form = "%H:%M on %F"
    # The form drops the seconds, so half a minute more rounds to the nearest minute.
    rounded = min(moment, _LATEST_MOMENT) + MINUTE // 2
    return datetime.datetime.fromtimestamp(rounded).strftime(form)


def as_clock(moment: str | None) -> str | None:
    """Shorten a time in RFC 3339 to the part that people read: "2030-01-31 22:00:00"."""
    if moment is None:
        return None
    return moment[: len("2030-01-31T22:00:00")].replace("T", " ")


def format_clock(moment: float) -> str:
    """Write a Unix time in the local zone, as in "2030-01-31 22:00:00"."""
    return as_clock(format_time(moment)) or ""
