"""APEL's message formats."""

import re
import socket
from collections.abc import Mapping

from kuntur.accounting.attribution import parts
from kuntur.accounting.config import AccountingConfig
from kuntur.accounting.job import Source, Traits
from kuntur.accounting.strength import Score

END = "%%\n"
_HEADERS = {
    "jobs": ("APEL-individual-job-message: v0.3", "APEL-individual-job-message: v0.4"),
    "summaries": ("APEL-summary-job-message: v0.2", "APEL-summary-job-message: v0.4"),
    "normalised": ("APEL-summary-job-message: v0.3", "APEL-normalised-summary-message: v0.4"),
    "sync": ("APEL-sync-message: v0.1", "APEL-sync-message: v0.1"),
}
_LONGEST = 255
_UNSAFE = re.compile(rb"[^ -~]|%(?=%)")


def lines(fields: Mapping[str, object]) -> str:
    """Empty fields are left out. The rest is ASCII, with other bytes written as OpenSSL writes them in a name."""
    texts = ((name, str(value).strip().encode(errors="replace")) for name, value in fields.items())
    safe = ((name, _UNSAFE.sub(lambda found: b"\\x%02X" % found[0][0], text)) for name, text in texts if text)
    return "".join(f"{name}: {text.decode()[:_LONGEST]}\n" for name, text in safe)


def _infrastructure(traits: Traits) -> str:
    return "grid" if traits.vo or traits.user or traits.source >= Source.GATEWAY else "local"


class Apel:
    def __init__(self, config: AccountingConfig) -> None:
        self._is_new = config.message_version == "0.4"
        self._origin = {"Site": config.site, "SubmitHost": config.submit_host or socket.gethostname()}

    def header(self, form: str) -> str:
        return _HEADERS[form][self._is_new] + "\n"

    def scored(self, benchmark: str, value: object) -> str:
        return f"{{{benchmark}: {value}}}" if self._is_new else str(value)

    def _level(self, score: Score) -> dict[str, str]:
        level = self.scored(score.benchmark, score.level)
        return {"ServiceLevelType": "" if self._is_new else score.benchmark, "ServiceLevel": level}

    def _whose(self, traits: Traits) -> dict[str, object]:
        _, group, role = parts(traits.fqan)
        names = {"GlobalUserName": traits.user, "VO": traits.vo, "VOGroup": group, "VORole": role}
        return {**self._origin, **names, "Processors": traits.cores, "NodeCount": traits.nodes}

    def job(self, traits: Traits, score: Score) -> str:
        """The lines that all jobs with these traits share."""
        more = {"Queue": traits.queue, "LocalUserId": traits.account, "FQAN": traits.fqan}
        more |= {"InfrastructureType": _infrastructure(traits), "InfrastructureDescription": "Kuntur"}
        return lines(self._whose(traits) | more | self._level(score))

    def key(self, form: str, month: str, traits: Traits, score: Score) -> str:
        """The lines of a summary by which the server knows it again."""
        when = {"Month": int(month[5:]), "Year": int(month[:4])}
        if form == "sync":
            return lines(self._origin | when)
        if form == "summaries":
            return lines(
                self._whose(traits)
                | when
                | {"InfrastructureType": _infrastructure(traits)}
                | self._level(score)
            )
        return lines(self._whose(traits) | when | {"Infrastructure": _infrastructure(traits)})
