"""The output of Nagios plugins and RSV probes."""

import math
import re
from collections.abc import Iterator

from kuntur.tasks.probes.result import Measure, Result, Status, plain, worst_of

_READ = 256 * 1024
_BY_EXIT_STATUS = dict(enumerate((Status.OK, Status.WARNING, Status.CRITICAL, Status.UNKNOWN)))
_BRIEF = re.compile(r"^RSV BRIEF RESULTS:?[ \t]*$\s*(.*)\n?", re.MULTILINE)
_FULL = re.compile(r"^metricStatus[ \t]*:", re.MULTILINE)
_ITEM = re.compile(r"(?<!\S)(?:'((?:[^'\n]|''){1,200})'|([^\s=']{1,200}))=(\S{1,200})(?!\S)")
_NUMBER = re.compile(r"([-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?)(.*)")


def result_of(exit_status: int, output: str, errors: str) -> Result:
    output, errors = output[:_READ].removeprefix("\ufeff"), errors[:_READ]
    if exit_status < 0:
        return Result(Status.UNKNOWN, f"it was ended by signal {-exit_status}", output + errors)
    # RSV's probes exit with 0 whatever they found.
    if brief := _BRIEF.search(output):
        summary, _, details = output[brief.end() :].strip().partition("\n")
        return _rsv(brief[1], summary, details)
    if _FULL.search(output):
        records = re.split(r"(?m)^EOT[ \t]*$", output)
        return worst_of(_record(record) for record in records if _FULL.search(record))
    return _nagios(exit_status, output, errors)


def _rsv(word: str, summary: str, details: str) -> Result:
    if (status := word.strip().upper()) not in Status.__members__:
        return Result(Status.UNKNOWN, f'"{word.strip()[:50]}" is no RSV status: {summary}', details)
    return Result(Status(status), summary or status, details)


def _record(record: str) -> Result:
    head, *details = re.split(r"(?m)^detailsData[ \t]*:", record, maxsplit=1)
    fields = {key: value.strip() for key, value in re.findall(r"(?m)^(\w+)[ \t]*:(.*)", head)}
    status, text = fields.get("metricStatus", ""), "".join(details).strip()
    summary = fields.get("summaryData", "")
    if summary.upper() in ("", status.upper()):  # many only repeat the status there
        summary = text.partition("\n")[0]
    return _rsv(status, ": ".join(filter(None, (fields.get("metricName"), summary))), text)


def _nagios(exit_status: int, output: str, errors: str) -> Result:
    first, _, rest = (output.strip() or errors.strip()).partition("\n")
    summary, _, data = first.partition("|")
    details, _, more_data = rest.partition("|")
    if output.strip():
        details = f"{details.strip()}\n{errors}"
    summary = summary.strip() or "no output"
    if exit_status not in _BY_EXIT_STATUS:
        return Result(Status.UNKNOWN, f"exit status {exit_status}: {summary}", details)
    measures = {measure.label: measure for measure in _measures(f"{data}\n{more_data}")}
    return Result(_BY_EXIT_STATUS[exit_status], summary, details, tuple(measures.values()))


def _measures(data: str) -> Iterator[Measure]:
    for quoted, bare, numbers in _ITEM.findall(data):
        reading, warning, critical, least, most = [*plain(numbers, 200).split(";"), "", "", "", ""][:5]
        value, unit = _quantity(reading)
        if value is not None:
            label = plain(bare or quoted.replace("''", "'"), 100)
            yield Measure(label, value, unit[:20], warning, critical, _quantity(least)[0], _quantity(most)[0])


def _quantity(text: str) -> tuple[float | None, str]:
    found = _NUMBER.fullmatch(text)
    if found and math.isfinite(value := float(found[1].replace(",", "."))):
        return value, found[2]
    return None, ""
