"""The ad that routes see, and what an ad asks for."""

import math
import re
from collections.abc import Iterable
from functools import lru_cache

from kuntur.auth.identity import Identity
from kuntur.condor.ads import Ad, Expr, Value
from kuntur.gateway.description import Description, RefusalError, Resources
from kuntur.gateway.routes import names
from kuntur.gateway.routes.evaluation import Flattener, is_true

LARGEST = 2**31 - 1
MOST_ATTRIBUTES = 2000

# What condor_submit writes for a job that does not ask: a guess from its files' sizes, or a token amount.
_GUESS = re.compile(r"\b(?:MemoryUsage|ImageSize|DiskUsage|TransferInputSizeMB)\b", re.IGNORECASE)
_TOKEN_AMOUNTS = {"requestcpus": 1, "requestmemory": 128}
_NEEDS_QUOTES = re.compile(r"[\s']|^$")


def job_ad(description: Description, identity: Identity, account: str, own: Ad) -> dict[str, Value]:
    """It holds only constants: the client's expressions are replaced by their values."""
    ours = _of_description(description) | identity_attributes(identity) | {"Owner": account}
    ad: dict[str, Value] = {name: value for name, value in ours.items() if value is not None}
    if not own:
        return ad
    if len(own) > MOST_ATTRIBUTES:
        raise RefusalError(f"the job has {len(own):,} attributes, and the limit is {MOST_ATTRIBUTES:,}")
    taken = set(map(str.lower, ours))
    theirs = {folded: name for name in own if (folded := _folded(name)) and folded not in taken}
    flattener = Flattener(
        {folded: own[name] for folded, name in theirs.items()}
        | {name.lower(): value for name, value in ad.items()}
    )
    return {name: flattener.value(folded) for folded, name in theirs.items()} | ad


def _folded(name: str) -> str:
    """Empty for a client's attribute that routes do not see."""
    return _folded_short(name) if len(name) <= 200 else ""


@lru_cache(maxsize=4096)
def _folded_short(name: str) -> str:
    return name.lower() if names.client_may_name(name) and name.lower() not in names.REQUESTS else ""


def _of_description(job: Description) -> dict[str, Value]:
    asked = job.resources
    environment = _words(map("=".join, job.environment.items()))
    return {
        "JobUniverse": 5,
        "Requirements": True,
        "Cmd": job.executable,
        "Arguments": _words(job.arguments),
        "Environment": environment,
        "orig_environment": environment,
        "JobDescription": job.name or None,
        "RuntimeEnvironments": ",".join(runtime.name for runtime in job.runtimes),
        "RequestCpus": asked.cpus or 1,
        "RequestMemory": asked.memory or 0,
        "RequestDisk": (asked.disk or 0) * 1024,
        "RequestGpus": asked.gpus,
        "xcount": asked.cpus,
        "maxMemory": asked.memory,
        "maxWallTime": asked.walltime and math.ceil(asked.walltime / 60),
        "BatchRuntime": asked.walltime,
        "WantWholeNode": asked.whole_node or None,
        "BatchProject": asked.project,
        **dict.fromkeys(("remote_queue", "queue", "batch_queue", "BatchQueue"), asked.queue),
    }


def identity_attributes(identity: Identity) -> dict[str, Value]:
    """A schedd keeps HTCondor's names for what it has verified itself, so each has a twin that starts with orig_."""
    if identity.kind == "token":
        found = {
            "AuthTokenIssuer": identity.issuer,
            "AuthTokenSubject": identity.subject,
            "AuthTokenGroups": ",".join(identity.groups),
            "AuthTokenScopes": ",".join(identity.scopes),
        }
    else:
        fqans = list(map(_in_full, identity.groups))
        everything = (part.replace(",", "&comma;") for part in (identity.subject, *fqans))
        found = {
            "x509userproxysubject": identity.subject,
            "x509UserProxyVOName": identity.vo,
            "x509UserProxyFirstFQAN": fqans[0] if fqans else "",
            "x509UserProxyFQAN": ",".join(everything) if fqans else "",
        }
    found |= {f"orig_{name}": value for name, value in found.items()}
    found |= {"KunturIdentity": identity.name, "KunturVO": identity.vo}
    return {name: value for name, value in found.items() if value}


def _in_full(fqan: str) -> str:
    return fqan + "".join(f"/{part}=NULL" for part in ("Role", "Capability") if f"/{part}=" not in fqan)


def _words(words: Iterable[str]) -> str:
    """In HTCondor's syntax for arguments and environments."""
    return " ".join(["'" + w.replace("'", "''") + "'" if _NEEDS_QUOTES.search(w) else w for w in words])


def words_in(text: str) -> list[str]:
    """Reads arguments in HTCondor's syntax."""
    return [
        re.sub(r"'((?>(?:[^']|'')*))'", lambda quoted: quoted[1].replace("''", "'"), word)
        for word in re.findall(r"(?>(?:[^\s']++|'[^']*+')+)", text, re.ASCII)
    ]


def variables_in(text: str) -> dict[str, str]:
    pairs = (re.fullmatch(r"(?as)([^\W\d]\w*)=(.*)", word) for word in words_in(text))
    return {pair[1]: pair[2] for pair in pairs if pair}


def amount(value: Value, unit: float) -> int | None:
    """None unless it is a number, or its digits, in range. 0 for what asks for nothing."""
    if isinstance(value, str) and re.fullmatch(r"\s*[0-9]{1,15}\s*", value):
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value * unit) <= LARGEST:
        return None
    return max(math.ceil(value * unit), 0)


def resources_of(ad: Ad) -> Resources:
    """What a client's own ad asks for. Raises RefusalError for a request that makes no sense."""
    folded = {name.lower(): value for name, value in ad.items()}
    flattener = Flattener(folded)

    def refuse(name: str, wanted: str) -> RefusalError:
        spelled = next(each for each in ad if each.lower() == name)
        return RefusalError(f"the job's {spelled} is not {wanted}")

    def number(field: str) -> int | None:
        for name, unit in names.NUMBERS[field].names.items():
            if isinstance(written := folded.get(name), Expr) and _GUESS.search(written.text):
                continue
            if (value := flattener.value(name)) is None or value == _TOKEN_AMOUNTS.get(name):
                continue
            if (found := amount(value, unit)) is None:
                raise refuse(name, "a number within reason")
            if found:
                return found
        return None

    def text(*choices: str) -> str | None:
        for name in choices:
            if (value := flattener.value(name)) not in (None, ""):
                if not isinstance(value, str) or not value.isprintable() or len(value) > 1024:
                    raise refuse(name, "a name in quotes")
                return value
        return None

    return Resources(
        queue=text(*names.QUEUE),
        cpus=number("cpus"),
        whole_node=any(is_true(flattener.value(name)) for name in names.WHOLE_NODE),
        gpus=number("gpus"),
        memory=number("memory"),
        disk=number("disk"),
        walltime=number("walltime"),
        project=text(names.PROJECT),
    )
