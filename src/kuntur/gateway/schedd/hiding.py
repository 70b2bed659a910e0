"""A schedd shows every ad to every client. So a job's arguments, environment and inputs leave it, once on record."""

from kuntur.condor.ads import Ad, whole
from kuntur.gateway.description import RefusalError
from kuntur.gateway.job import Job

MARK = "KunturHiddenIn"  # the attempt whose record has them, counted from 1
_PRIVATE = {"arguments", "args", "environment", "env", "transferinput", "submit_transferinput"}


def _private(ad: Ad) -> Ad:
    return {name: value for name, value in ad.items() if name.lower() in _PRIVATE and value}


def hiding(row: Ad, job: Job | None) -> Ad:
    """The edits that are still due."""
    attempt = whole(row.get("KunturAttempt")) + 1
    private = _private(job.ad) if job and row.get(MARK) != attempt else {}
    return {**dict.fromkeys(private, ""), MARK: attempt} if private else {}


def restored(ad: Ad, earlier: Job | None) -> Ad:
    """For a further attempt. What its owner has set since then stands."""
    if earlier is None:
        raise RefusalError("the record with its arguments, environment and inputs has expired")
    return {**ad, **_private(earlier.ad), **_private(ad)}
