"""Reading the directory queue as ssmsend does, and holding its messages to APEL's documented format."""

import re
import time

from dirq.QueueSimple import QueueSimple

SECTION = """
[accounting]
site = "UKI-EXAMPLE"
benchmark = { type = "hepscore23", per_core = 14.5 }
outgoing = "outgoing"
publish_from = 2026-01-01
"""
_WHOSE = "Site SubmitHost GlobalUserName VO VOGroup VORole NodeCount Processors"
_SUMS = "Site Month Year WallDuration CpuDuration NumberOfJobs"
_SUMMARY = f"{_WHOSE} EarliestEndTime LatestEndTime"
# Mandatory and optional keys.
_FORMS = {
    "jobs": (
        "Site LocalJobId WallDuration CpuDuration StartTime EndTime ServiceLevel",
        f"{_WHOSE} Queue LocalUserId FQAN InfrastructureDescription InfrastructureType MemoryReal MemoryVirtual",
    ),
    "summaries": (f"{_SUMS} ServiceLevel", f"{_SUMMARY} InfrastructureType"),
    "normalised": (f"{_SUMS} NormalisedWallDuration NormalisedCpuDuration", f"{_SUMMARY} Infrastructure"),
    "sync": ("Site NumberOfJobs Month Year", "SubmitHost"),
}
_HEADERS = {
    "APEL-individual-job-message: v0.3": "jobs",
    "APEL-individual-job-message: v0.4": "jobs",
    "APEL-summary-job-message: v0.2": "summaries",
    "APEL-summary-job-message: v0.4": "summaries",
    "APEL-summary-job-message: v0.3": "normalised",
    "APEL-normalised-summary-message: v0.4": "normalised",
    "APEL-sync-message: v0.1": "sync",
}
_WHOLE = re.compile(r".*(Duration|Time)|Memory.*|Month|Year|NumberOfJobs|NodeCount|Processors")
_AMOUNTS = re.compile(r".*Duration|.*estEndTime|NumberOfJobs|form")


def take_messages(outgoing):
    """They leave the queue."""
    queue, texts = QueueSimple(str(outgoing)), []
    for name in queue:
        assert queue.lock(name)
        texts.append(queue.get(name).decode("ascii"))
        queue.remove(name)
    return texts


def records_in(message):
    header, _, body = message.partition("\n")
    form, is_new = _HEADERS[header], header.endswith("v0.4")
    mandatory, optional = (set(names.split()) for names in _FORMS[form])
    mandatory |= {"ServiceLevelType"} if "ServiceLevel" in mandatory and not is_new else set()
    *texts, rest = body.split("%%")
    assert texts and rest == "\n"
    records = []
    for text in texts:
        pairs = [line.split(": ", 1) for line in text.strip("\n").split("\n")]
        record = dict(pairs)
        assert len(record) == len(pairs) and mandatory <= record.keys() <= mandatory | optional, text
        for name, value in pairs:
            assert 0 < len(value) <= 255 and value.isprintable()
            if is_new and name.startswith(("ServiceLevel", "Normalised")):
                record["ServiceLevelType"], value = re.fullmatch(r"\{(\w+): ([\d.]+)\}", value).groups()
            assert value.isdecimal() or not _WHOLE.fullmatch(name)
            record[name] = (
                int(value) if _WHOLE.fullmatch(name) else float(value) if name == "ServiceLevel" else value
            )
        assert record.get("ServiceLevelType", "hepspec") in ("hepspec", "hepscore23")
        assert form != "jobs" or 0 < record["StartTime"] <= record["EndTime"] < time.time() + 2 * 86400
        for name in record.keys() & {"EarliestEndTime", "LatestEndTime"}:
            assert time.gmtime(record[name])[:2] == (record["Year"], record["Month"])
        records.append(record | {"form": form})
    return records


def take_records(outgoing):
    return [record for message in take_messages(outgoing) for record in records_in(message)]


class Server(dict):
    """It replaces rows by their keys, as APEL's schema has them."""

    def load(self, records):
        for record in records:
            is_job = record["form"] == "jobs"
            names = (
                ("Site", "LocalJobId", "EndTime")
                if is_job
                else [n for n in record if not _AMOUNTS.fullmatch(n)]
            )
            self[(record["form"], *sorted((name, record[name]) for name in names))] = record
        return self

    def total(self, name, form):
        return sum(record[name] for record in self.values() if record["form"] == form)
