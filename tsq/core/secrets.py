"""Finds secrets by their names, and masks them in text that is about to leave the machine."""

import re
from collections.abc import Iterable, Mapping, Sequence

MASK = "***"
# As in `HF_TOKEN`, `PGPASSWORD`, `apiKey` or `SECRET_KEY_BASE`, and not `max_tokens` or `monkey`.
_SECRET_NAME = re.compile(
    r"""
    (?i: ( token | secret | passw(or)?d | passphrase | credentials? | authorization | cookie
         | webhook | signature | (api|access|secret|private)[-_]?keys? ) ($|[-_.\d]) )
    | (?i: (^|[-_.]) (keys?|pass|pw|auth|pat|dsn) ([-_]?\d+)?$ )
    | [a-z]Key$ | _PWD$
    """,
    re.VERBOSE,
)
# Such a name is of something about a secret, or about a model's tokens.
_HARMLESS_END = re.compile(
    r"(?i)[-_.](file|path|dir|ids?|len|length|count|limit|type|acc|loss)$"
    r"|(^|[-_.])(eos|bos|eot|pad|unk|sep|cls|mask|start|end|stop|special|image)[-_]token$"
)
# As in `--api-key X`, `'--api-key', 'X'`, `api_key=X` and `"api_key": "X"`.
# It looks ahead for the value, so that `--amp --token X` finds both flags.
_NAMED_VALUE = re.compile(
    r"""
    (?<![\w.-]) (?: (?P<flag>--?[\w.-]{1,80}) (?:["'],)? \s+ (?!["']?-)
                   | (?P<name>[\w.-]{1,80}) ["']?[=:]\ ? )
    (?= (?:Bearer\ |Basic\ )? (?: "(?P<double>[^"\n]*)" | '(?P<single>[^'\n]*)'
                                | (?P<bare>[^\s"'&;,)]+) ) )
    """,
    re.VERBOSE,
)
_KNOWN_BY_ITS_FORM = re.compile(
    r"""
    ://[^\s/@:]{0,200}:(?!\d+/)(?P<password>\S{1,500})@ | ://(?P<user>[\w-]{20,500})@
    | \b(?P<token>(?:hf_|sk-|gh[opsu]_|github_pat_|glpat-|xox[bp]-|AKIA)[\w-]{16,})
    """,
    re.VERBOSE,
)
# Such a value is a switch or a figure, as in `USE_TOKEN=1` or `loss_per_token=0.3`.
_NO_SECRET = re.compile(r"(?i)true|false|yes|no|none|null|-?\d{0,5}|-?\d*\.\d+(e-?\d+)?")
# A shorter value is masked only where it follows its name, as it may be any part of another word.
_SHORTEST_SOUGHT = 4
# A reason or a name may be cut in the middle of a secret. So much of its start gives it away.
_TELLING_START = 8


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None and not _HARMLESS_END.search(name)


def is_a_secret(name: str, value: str) -> bool:
    is_a_word = re.fullmatch(r"[a-z_]{1,16}", value) and not re.search(r"(?i)api|secret", name)
    names_a_column = is_a_word and name.lower().endswith(("key", "keys"))  # As in `sort_key=loss`.
    return is_secret_name(name) and not names_a_column and not _NO_SECRET.fullmatch(value)


def _spans_of_named(text: str) -> Iterable[tuple[int, int]]:
    """Yield where the text has a value that follows a secret's name, or has a secret's form."""
    for match in _NAMED_VALUE.finditer(text):
        value = next(each for each in ("double", "single", "bare") if match[each] is not None)
        if is_a_secret(match["flag"] or match["name"], match[value]):
            yield match.span(value)
    for match in _KNOWN_BY_ITS_FORM.finditer(text):
        yield match.span(match.lastgroup or 0)


def secrets_in(argv: Sequence[str], *tables: Mapping[str, str | None]) -> set[str]:
    """Return the secrets in a command, and in tables of variables or parameters."""
    pairs = [(name, value) for table in tables for name, value in table.items() if value]
    for word, following in zip(argv, [*argv[1:], ""], strict=False):
        name, equals, value = word.partition("=")
        if equals:
            pairs.append((name, value))
        elif word.startswith("-") and not following.startswith("-"):
            pairs.append((word, following))
    found = {value for name, value in pairs if is_a_secret(name, value)}
    for text in (*argv, *(value for _, value in pairs)):
        found.update(text[start:end] for start, end in _spans_of_named(text))
    return found


def _spans_of(secret: str, text: str) -> Iterable[tuple[int, int]]:
    """Yield where the text has this secret, or a telling start of it."""
    for match in re.finditer(re.escape(secret[:_TELLING_START]), text):
        length = len(match[0])
        while length < len(secret) and text.startswith(secret[length], match.start() + length):
            length += 1
        yield match.start(), match.start() + length


def mask(text: str, secrets: Iterable[str]) -> str:
    """Return the text without these secrets, and without any that the text itself names."""
    spans = list(_spans_of_named(text))
    for secret in secrets:
        for line in secret.splitlines():  # A private key has many, and a log may quote only one.
            if len(line) >= _SHORTEST_SOUGHT and line[:_TELLING_START] in text:
                spans += _spans_of(line, text)
    pieces = []
    copied_up_to = 0
    for start, end in sorted(spans):
        if start >= copied_up_to:
            pieces += [text[copied_up_to:start], MASK]
        copied_up_to = max(copied_up_to, end)
    return "".join(pieces) + text[copied_up_to:]
