"""From the lines of the gateway's and the factory's usage logs to the ledger's records."""

import json
from collections.abc import Iterator, Mapping

from kuntur.accounting.attribution import vo_of
from kuntur.accounting.config import AccountingConfig
from kuntur.accounting.fields import UNREADABLE, Fields, whole
from kuntur.accounting.job import NOT_MEASURED, FlawError, Job, Source, Traits, own_id

_SOURCES = {"gateway": Source.GATEWAY, "pilot": Source.PILOT}
_WITH_RECORDS = ("slurm", "htcondor")


def logged(text: str) -> Iterator[tuple[Source, Fields]]:
    for line in filter(str.strip, text.split("\n")):
        try:
            record = json.loads(line)
            fields = {name: str(value).encode(errors="replace").decode() for name, value in record.items()}
            yield _SOURCES[fields["kuntur"]], fields
        except (ValueError, AttributeError, KeyError, RecursionError):
            yield Source.GATEWAY, {UNREADABLE: line}


class OwnJobs:
    def __init__(self, config: AccountingConfig, sites: Mapping[str, str]) -> None:
        self._config, self._sites = config, sites

    def __call__(self, source: Source, fields: Fields) -> Job:
        name = own_id(fields.get("tag", ""), fields.get("handle", ""))
        try:
            if not fields.get("handle") and fields.get("backend") in _WITH_RECORDS:
                raise FlawError(
                    "the batch system's id is unknown; drop this if that system's record is taken in"
                )
            figures = [whole(fields, key) for key in ("start", "end", "wall")]
            figures += [whole(fields, "cpu", NOT_MEASURED), whole(fields, "memory", 0), 0]
            figures += [max(whole(fields, key, 0), 0) for key in ("validating", "working", "draining")]
            return Job(name, self._traits(source, fields), fields.get("node", ""), *figures)
        except FlawError as error:
            raise FlawError(str(error), name) from None

    def _traits(self, source: Source, fields: Fields) -> Traits:
        account, entry, user = (fields.get(key, "") for key in ("account", "entry", "user"))
        shown = {key: fields.get(key, "") for key in ("fqan", "vo", "issuer")}
        vo, fqan = vo_of(self._config.vos, account, subject=user, groups=[fields.get("group", "")], **shown)
        listed = self._config.own_entries
        is_own = fields.get("remote") != "True" if listed is None else entry in listed
        return Traits(
            source.value,
            site=self._sites.get(entry, entry) if entry and not is_own else "",
            entry=entry,
            queue=fields.get("queue", ""),
            account=account,
            user=user,
            fqan=fqan,
            vo=vo,
            cores=whole(fields, "cores"),
            nodes=whole(fields, "nodes", 1),
            is_pilot=int(source == Source.PILOT),
        )
