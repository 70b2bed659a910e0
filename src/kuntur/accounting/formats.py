"""The kinds of file that the ledger takes: how to know each, where its records end, and what they hold."""

import re
import zoneinfo
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from kuntur.accounting.config import AccountingConfig
from kuntur.accounting.fields import fields_in, harvest_of
from kuntur.accounting.job import Harvest, Source
from kuntur.accounting.own_jobs import OwnJobs, logged
from kuntur.accounting.slurm_jobs import SlurmJobs
from kuntur.accounting.slurm_text import APELS_COLUMNS, SACCT_COMMAND, Columns, completions
from kuntur.condor.adfiles_long import BANNER
from kuntur.core.errors import BadInputError

if TYPE_CHECKING:
    from kuntur.accounting.ad_jobs import AdJobs

_PREAMBLE = re.compile(rf"(?>(?:\s|{BANNER})*)")
_END_OF_AD = re.compile(rb".*\n(?:[ \t\r]*|[ \t]*\*\*\*[^\n]*)\n", re.DOTALL)
_LAST_BANNER = re.compile(rb"\n\*\*\*(?:.* CompletionDate = \d+)?\s*\Z")
_LAST_NAME = re.compile(rb"(\w+)\s*=[^\n]*\s*\Z")
_TYPED_LINES = 40  # a schedd's ads have twice as many


class Format(NamedTuple):
    read: Callable[[bytes], Harvest]
    # How much of this piece is whole records. The flag says that the file has no more.
    whole: Callable[[bytes, bool], int]
    # Whether what follows them at the file's end is complete by its looks, given them.
    looks_whole: Callable[[bytes, bytes], bool] = lambda before, rest: False
    always_ended: bool = False  # its writer ends each record, so waiting long does not make one complete
    ads: "AdJobs | None" = None  # if they are long ads, which can be scanned ahead


def _text(piece: bytes) -> str:
    return piece.decode("utf-8-sig", errors="replace")


def _lines(piece: bytes, _: bool) -> int:
    return piece.rfind(b"\n") + 1


def _ads(piece: bytes, _: bool) -> int:
    found = _END_OF_AD.match(piece)
    return found.end() if found else 0


def _last_ad(text: bytes) -> bytes:
    text = text.rstrip()
    return text[_ads(text, True) :]


def _like_the_last_ad(before: bytes, rest: bytes) -> bool:
    """Editors and scripts drop the blank line after a dump's last ad."""
    last = _last_ad(before)
    names = [found and found[1] for found in (_LAST_NAME.search(each[-2000:]) for each in (last, rest))]
    is_as_long = rest.strip().count(b"\n") >= last.count(b"\n")
    return rest.rstrip(b" \t\r").endswith((b"\n", b'"')) and (is_as_long or names[0] == names[1])


@dataclass
class Formats:
    config: AccountingConfig
    sites: Mapping[str, str] = field(default_factory=dict)  # by the factory's entry
    pool_vo: str = ""  # of the jobs in an HTCondor pool that name none
    submits: bool = False  # whether Kuntur's own records may hold the same jobs as Slurm's

    @cached_property
    def ads(self) -> "AdJobs":
        from kuntur.accounting.ad_jobs import AdJobs  # NumPy is slow to import

        return AdJobs(self.config.vos, self.pool_vo)

    @cached_property
    def _slurm(self) -> SlurmJobs:
        return SlurmJobs(self.config.vos, zoneinfo.ZoneInfo(zone) if (zone := self.config.timezone) else None)

    @cached_property
    def _own(self) -> OwnJobs:
        return OwnJobs(self.config, self.sites)

    def usage(self, piece: bytes) -> Harvest:
        return harvest_of(logged(_text(piece)), self._own)

    def again(self, source: Source, text: str) -> Harvest:
        """A record that was set aside."""
        if source == Source.HTCONDOR:
            return self.ads(text.encode())
        job_of = self._own if source in (Source.GATEWAY, Source.PILOT) else self._slurm
        return harvest_of([(source, fields_in(text))], job_of)

    def of(self, head: bytes, name: str = "") -> Format | None:
        """By how a file begins. None while that cannot be told."""
        text = _text(head)
        if "\0" in text[:1000]:
            raise BadInputError("not UTF-8 text; save it as UTF-8")
        if "\r" in text.strip() and "\n" not in text.strip():
            raise BadInputError("its lines end in CR alone; save it with LF or CRLF")
        text = text[len(_PREAMBLE.match(text)[0]) :]  # type: ignore[index]
        line, ended, _ = text.partition("\n")
        if line.startswith('{"kuntur"'):
            return Format(self.usage, _lines, always_ended=True)
        if line.startswith(("[", "{")) and ended + line[11:]:
            from kuntur.accounting.ad_json import JsonAds

            reader = JsonAds(self.ads)
            return Format(reader.read, reader.whole, always_ended=True)
        if line.startswith("JobId=") and " UserId=" in line:
            return Format(
                lambda piece: harvest_of(completions(_text(piece)), self._slurm),
                _lines,
                lambda _, rest: bool(re.search(rb" ExitCode=\d+:\d+\s*\Z", rest)),
            )
        if not ended:
            return None
        if re.search(r"(?im)^[ \t]*+(GlobalJobId|ClusterId|JobStatus|Owner) *=", text) or re.match(
            r"\w+ = ", line
        ):
            is_history = "\n***" in text or bool(re.fullmatch(r"history(\.\d+T\d+)?", name))
            if is_history and not re.search(r"\n[ \t\r]*\n", text):
                return Format(
                    self.ads,
                    _ads,
                    lambda _, rest: bool(_LAST_BANNER.search(rest)),
                    always_ended=True,
                    ads=self.ads,
                )
            return Format(self.ads, _ads, self._is_whole_ad, ads=self.ads)
        if re.match(r"[\d_+]+\|", line) and line.count("|") == APELS_COLUMNS.count("|"):
            return self._sacct(APELS_COLUMNS)
        if re.search(r"(?i)\bjobid", line):
            return self._sacct(line.strip("\r "))
        raise BadInputError(
            "not HTCondor's history, the output of condor_history with -long or -json, Slurm's job completion "
            f"file, or the output of: {SACCT_COMMAND}"
        )

    def _is_whole_ad(self, before: bytes, rest: bytes) -> bool:
        """Ads that were typed differ in length, and then one that lacks nothing will do."""
        is_typed = rest.endswith(b"\n") and _last_ad(before).count(b"\n") < _TYPED_LINES
        return _like_the_last_ad(before, rest) or (is_typed and bool(self.ads(rest).jobs))

    def _sacct(self, header: str) -> Format:
        columns = Columns(header)
        if self.submits and not columns.has_names:
            raise BadInputError(
                "no column JobName, without which pilots and the gateway's jobs would count twice"
            )

        def whole(piece: bytes, is_last: bool) -> int:
            """A job stays with its steps."""
            end = _lines(piece, is_last)
            while end and not is_last:
                start = _lines(piece[: end - 1], False)
                line, end = piece[start:end], start
                if not columns.is_step(_text(line)):
                    break
            return end

        return Format(
            lambda piece: harvest_of(columns.records(_text(piece)), self._slurm),
            whole,
            lambda _, rest: columns.is_complete(_text(rest)),
        )
