"""HTCondor's map files, whose regular expressions become globs."""

import itertools
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from kuntur.core.errors import BadInputError
from kuntur.importers.access import ANY_CA, ANY_ISSUER, Access, Who
from kuntur.importers.condor_config import CondorConfig
from kuntur.importers.draft import Draft, Origin, files_in, lines_of

_LINE = re.compile(
    r'(\w+|\*)\s+(?:/((?:[^/\\]|\\.)*)/[iU]*|"((?:[^"\\]|\\.)*)"|(\S+))\s+"?([^\s"]+)"?(?:\s+#.*)?'
)
_METHODS = re.compile(
    r"(?i)(scitokens|ssl|gsi|fs|claimtobe|kerberos|idtokens|token|password|\*)\s+[^\s=@]|@include\s+[^\s:]"
)
_PIECE = re.compile(r"(\((?:\?:)?(?:[^()\\]|\\.)*\)|\[(?:[^]\\]|\\.)+\]|\\.|.)([*+?]\??|\{[\d,]+\})?")
_MOST_GLOBS = 64


def is_map_file(file: Path) -> bool:
    first = next((line for _, line in lines_of(file) if line and not line.startswith("#")), "")
    return bool(_METHODS.match(first))


def globs_of(regex: str, *, loose: bool) -> list[str] | None:
    """They fit no more than the regex does, or if `loose`, no less. None if there are no such globs."""
    found = []
    for branch in _branches(regex):
        inner = _globs(re.sub(r"^\^|(?<!\\)\$$", "", branch), loose)
        if inner is None:
            return None
        head, tail = "" if branch.startswith("^") else "*", "" if re.search(r"(?<!\\)\$$", branch) else "*"
        found += [re.sub(r"\*+", "*", head + each + tail) for each in inner]
    return found


def _branches(regex: str) -> list[str]:
    branches = [""]
    for piece in _PIECE.finditer(regex):
        if piece[0] == "|":
            branches.append("")
        else:
            branches[-1] += piece[0]
    return branches


def _globs(regex: str, loose: bool) -> list[str] | None:
    found = [""]
    for atom, repeat in _PIECE.findall(regex):
        choices: list[str] | None
        if atom in "()":  # nested or unbalanced
            return ["*"] if loose else None
        if atom == "." and repeat[:1] in ("*", "+"):
            choices, repeat = ["*" if repeat[0] == "*" else "?*"], ""
        elif atom[0] == "(":
            parts = [_globs(each, loose) for each in _branches(atom[1:-1].removeprefix("?:"))]
            choices = (
                None
                if None in parts or atom.startswith(("(?!", "(?=", "(?<", "(?i"))
                else [each for part in parts for each in part or ()]
            )
        elif atom[0] in "[^$" or atom[-1] in "*?" or re.fullmatch(r"\\\w", atom):
            choices = None
        else:  # a bare dot nearly always stands for a dot
            choices = ["?" if atom == "." and loose else atom[-1]]
        if choices and repeat:
            choices = [*choices, ""] if repeat[0] == "?" else None
        if choices is None or len(found) * len(choices) > _MOST_GLOBS:
            if not loose:
                return None
            choices = ["*"]
        found = ["".join(pair) for pair in itertools.product(found, choices)]
    return found


def _token_client(name: str, loose: bool) -> Who | None:
    """From a glob of "issuer,subject"."""
    name = re.sub(r"^\*(?=https:)", "", name)
    if loose and name.startswith("https://"):
        issuer, comma, subject = name.partition(",")
        if comma and "*" not in issuer:
            return {"issuer": issuer.replace("?", "."), "subject": subject}
        return {"issuer": re.split(r"[*?]", issuer)[0] + "*"}
    if parts := re.fullmatch(r"(https://[^,*?]+)(?:,(.+)|\*)", name):
        return {"issuer": parts[1], "subject": parts[2] or "*"}
    return {"issuer": ANY_ISSUER} if loose else None


def _certificate_client(name: str, loose: bool) -> Who | None:
    """From a glob of "DN,FQAN,FQAN"."""
    name = re.sub(r"^\*(?=/(?:DC|C)=)", "", name)
    subject, *fqans = re.split(r",(?=[/*])", name)
    if not fqans and re.match(r"\*/[\w.-]+(?:/(?!(?!Role=)\w+=)|\*|$)", name):
        subject, fqans = "*", [name[1:]]
    fqans = [fqan for fqan in fqans if fqan != "*"] or ["/*" for _ in fqans]
    if len(fqans) > 1 or subject[:1] not in ("/", "*"):
        return {"issuer": ANY_CA} if loose else None
    return {"issuer": ANY_CA, "subject": subject} | ({"group": fqans[0]} if fqans else {})


class Maps:
    def __init__(self, config: CondorConfig, draft: Draft) -> None:
        self._config, self._draft = config, draft
        self.access = Access(draft)
        self._read: set[Path] = set()
        self._methods = {word.lower() for word in config.words("SEC_WRITE_AUTHENTICATION_METHODS")}
        self._literal = config.text("CERTIFICATE_MAPFILE_ASSUME_HASH_KEYS").lower() != "false"

    def read(self, path: Path) -> None:
        for origin, line in self._lines(path):
            if not (entry := _LINE.fullmatch(line)):
                raise BadInputError(f"{origin}: expected METHOD /regex/ account")
            for method in ("scitokens", "ssl") if entry[1] == "*" else [entry[1].lower()]:
                if method not in ("scitokens", "ssl", "gsi"):
                    if origin.file.name != "50-common-default.conf":
                        self._draft.note(origin, f"{entry[1]} is not a way to log in at the gateway")
                elif method not in self._methods:
                    self._draft.note(origin, f"left out: {entry[1]} is not among the authentication methods")
                else:
                    self._entry(origin, method, entry)

    def _lines(self, path: Path) -> Iterator[tuple[Origin, str]]:
        for file in files_in(path):
            if file.resolve() in self._read:
                continue
            self._read.add(file.resolve())
            for origin, line in lines_of(file):
                if line.startswith("@include"):
                    if (included := file.parent / line[8:].strip()).exists():
                        yield from self._lines(included)
                    else:
                        self._draft.note(origin, f"{included} is not here; its mappings and bans are missing")
                elif line and not line.startswith("#"):
                    yield origin, line

    def _entry(self, origin: Origin, method: str, entry: re.Match[str]) -> None:
        written = (entry[3] or entry[4] or "").replace('\\"', '"')
        if entry[2] is None and self._literal:
            regex = f"^{re.escape(written)}$"
        else:
            regex = written if entry[2] is None else entry[2]
        client = _token_client if method == "scitokens" else _certificate_client
        account = self._account(entry[5])
        if account:
            exact = [client(each, False) for each in globs_of(regex, loose=False) or [""]]
            if all(exact) and not re.search(r"\\|^GSS_ASSIST_GRIDMAP$", account):
                for who in exact:
                    self.access.allow(origin, who or {}, account)
                return
            self._draft.note(origin, "no glob and account can say this, so its clients are not admitted")
        for each in globs_of(regex, loose=True) or ["*"]:
            (self.access.close if account else self.access.deny)(origin, client(each, True) or {})

    def _account(self, canonical: str) -> str | None:
        """None unless it may submit."""
        user = canonical if "@" in canonical else f"{canonical}@{self._config.text('UID_DOMAIN')}"
        allowed, denied = (
            self._config.words(f"{knob}_SCHEDD") or self._config.words(knob)
            for knob in ("ALLOW_WRITE", "DENY_WRITE")
        )
        if any(
            fnmatchcase(user, pattern.partition("/")[0])
            for pattern in denied
            if "@" in pattern or pattern == "*"
        ):
            return None
        fits = any(fnmatchcase(user, pattern.removesuffix("/*")) for pattern in allowed)
        return user.partition("@")[0] if fits else None
