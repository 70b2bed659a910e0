"""Reading grid-mapfile, voms-mapfile and ban files, as LCMAPS has them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from kuntur.auth.config import ACCOUNT
from kuntur.auth.names import Patterns
from kuntur.core.errors import KunturError
from kuntur.core.spelling import odd_character

_LARGEST = 64 * 2**20
_QUOTED = re.compile(r'"([^"\\]*(?:\\.[^"\\]*)*)"(.*)')


@dataclass(frozen=True)
class Listing:
    patterns: Patterns[str]
    problems: tuple[str, ...] = ()
    pools: frozenset[str] = frozenset()
    failure: str = ""  # why the file as a whole is of no use


def lines_of(file: Path) -> Iterator[tuple[int, str]]:
    """Numbered, without blank lines and comments."""
    try:
        if file.stat().st_size > _LARGEST:
            raise KunturError(f"{file} is larger than {_LARGEST >> 20} MB")
        text = file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise KunturError(f"cannot read {file}: {error.strerror}") from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise KunturError(f"{file} is not UTF-8 text; save it as UTF-8")
    for number, line in enumerate(map(str.strip, text.split("\n")), start=1):
        if line and not line.startswith("#"):
            yield number, line


def pattern_problem(pattern: str) -> str:
    if re.match(r"[/*]|https://[^,*]*(\*|,\S)", pattern) and pattern.isprintable():
        return ""
    return (
        f'"{pattern[:200]}" fits no client{odd_character(pattern)}: write a DN as /O=Example/CN=Name, '
        "a token's name as ISSUER,SUBJECT, or an FQAN or group as /vo/group"
    )


def _split(line: str) -> tuple[str, str]:
    """A pattern, and what follows it. Without quotes, that is the last word."""
    if quoted := _QUOTED.match(line):
        return quoted[1].replace('\\"', '"').strip(), quoted[2].partition("#")[0].strip()
    if line.startswith('"'):
        raise ValueError("the closing quote is missing")
    *pattern, last = re.sub(r"\s+#.*", "", line).rsplit(maxsplit=1)
    return (pattern[0], last) if pattern else (last, "")


def read_map(file: Path) -> Listing:
    """Patterns and their accounts. A bad line is reported and skipped."""
    entries, problems = [], []
    try:
        for number, line in lines_of(file):
            try:
                pattern, accounts = _split(line)
                # Of "first,second" the first is the default, and LCMAPS allows "account:group".
                account = re.split("[,:]", accounts)[0].strip()
                if problem := pattern_problem(pattern):
                    raise ValueError(problem)
                if not ACCOUNT.fullmatch(account):
                    raise ValueError('expected "PATTERN" ACCOUNT')
                entries.append((pattern, account))
            except ValueError as error:
                problems.append(f"{file}, line {number}: {error}; the line is ignored")
    except KunturError as error:
        return Listing(Patterns([]), failure=str(error))
    pools = frozenset(account for _, account in entries if account.startswith("."))
    return Listing(Patterns(entries), tuple(problems[:10]), pools)


def read_bans(file: Path) -> Listing:
    """Patterns and a reason. A line that cannot be read may be someone's ban, so it spoils the file."""
    entries, problems, failure = [], [], ""
    try:
        for number, line in lines_of(file):
            try:
                pattern, rest = _split(line)
                if problem := pattern_problem(pattern):
                    raise ValueError(problem)
            except ValueError as error:
                failure = failure or f"{file}, line {number}: {error}"
                continue
            entries.append(pattern)
            if rest and not line.startswith('"'):  # the last word may be an account, or the end of a DN
                entries.append(f"{pattern} {rest}")
                problems.append(f'{file}, line {number}: it bans with and without "{rest}"; put it in quotes')
    except KunturError as error:
        failure = str(error)
    reason = f"listed in {file.name}"
    patterns = Patterns(((pattern, reason) for pattern in entries), any_case=True)
    return Listing(patterns, tuple(problems[:10]), failure=failure)
