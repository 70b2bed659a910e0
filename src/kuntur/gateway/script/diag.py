"""The diag file: what the job script recorded, in ARC's form."""

import re
from datetime import UTC, datetime

from kuntur.gateway.job import Usage

_STAMP = "%Y%m%d%H%M%SZ"
_LINE = re.compile(r"^[ \t\ufeff]*([A-Za-z]+)[ \t]*=(.*)$", re.MULTILINE)
_NUMBER = re.compile(r"([0-9]{1,13}(?:[.,][0-9]{0,20})?(?:e-[0-9]{1,3})?) *(?:s|kb)?", re.IGNORECASE)
_SIGNAL = "Command terminated by signal {}"  # GNU time's line
_LONGEST = 256 * 1024
_MOST_NODES = 1000


def read_diag(text: str) -> Usage:
    """The job can write anything there. Of each key, the last value that makes sense counts."""
    values: dict[str, list[str]] = {}
    text = text if len(text) < _LONGEST else f"{text[:1000]}\n{text[-_LONGEST:]}"
    for key, value in _LINE.findall(text):
        values.setdefault(key.lower(), []).insert(0, value.strip()[:1000])

    def number(key: str) -> float | None:
        found = filter(None, map(_NUMBER.fullmatch, values.get(key, ())))
        return next((float(match[1].replace(",", ".")) for match in found), None)

    def moment(key: str) -> float | None:
        return next(filter(None, map(_moment, values.get(key, ()))), None)

    memory = number("maxresidentmemory")
    codes = [int(code) for code in values.get("exitcode", ()) if re.fullmatch("[0-9]{1,3}", code)]
    nodes = [name for name in values.get("nodename", ()) if re.fullmatch(r"[\w.-]{1,255}", name, re.ASCII)]
    signals = re.findall(_SIGNAL.format("([0-9]{1,2})"), text)
    return Usage(
        started=moment("lrmsstarttime"),
        ended=moment("lrmsendtime"),
        walltime=number("walltime"),
        user_time=number("usertime"),
        system_time=number("kerneltime"),
        memory=None if memory is None else int(memory),
        nodes=tuple(dict.fromkeys(reversed(nodes)))[:_MOST_NODES],
        exit_code=codes[0] if codes else None,
        signal=int(signals[-1]) if signals else None,
        failure="".join(filter(str.isprintable, values.get("failure", [""])[0])),
    )


def diag_text(usage: Usage) -> str:
    """In whole seconds, which is all that the patterns in sites' scaling callouts match."""

    def stamp(moment: float | None) -> str | None:
        return None if moment is None else datetime.fromtimestamp(moment, UTC).strftime(_STAMP)

    lines = [
        *(("nodename={}", node) for node in usage.nodes),
        ("LRMSStartTime={}", stamp(usage.started)),
        ("LRMSEndTime={}", stamp(usage.ended)),
        ("WallTime={:.0f}s", usage.walltime),
        ("UserTime={:.0f}s", usage.user_time),
        ("KernelTime={:.0f}s", usage.system_time),
        ("MaxResidentMemory={}kB", usage.memory),
        ("failure={}", " ".join(usage.failure.split()) or None),
        (_SIGNAL, usage.signal),
        ("exitcode={}", usage.exit_code),
    ]
    return "".join(form.format(value) + "\n" for form, value in lines if value is not None)


def _moment(text: str) -> float | None:
    if not re.fullmatch("2[0-9]{13}Z", text):
        return None
    try:
        return datetime.strptime(text, _STAMP).replace(tzinfo=UTC).timestamp()
    except ValueError:
        return None
