"""Sources whose records are named fields. Set aside, such a record is lines of "Name = value"."""

from collections.abc import Callable, Iterable, Mapping

from kuntur.accounting.job import Aside, FlawError, Harvest, Job, NoUsageError, Source, flaw, latest_end

UNREADABLE = "unreadable"  # the one field of a line that could not be split

Fields = Mapping[str, str]  # names in lower case


def harvest_of(records: Iterable[tuple[Source, Fields]], job_of: Callable[[Source, Fields], Job]) -> Harvest:
    harvest, latest = Harvest(), latest_end()
    for source, fields in records:
        try:
            if UNREADABLE in fields:
                raise FlawError("the line does not have the form of the others")
            if reason := flaw(job := job_of(source, fields), latest):
                raise FlawError(reason, job.id)
            harvest.jobs.append(job)
        except NoUsageError as nothing:
            harvest.skipped[str(nothing)] += 1
        except FlawError as error:
            text = "".join(f"{name} = {' '.join(value.splitlines())}\n" for name, value in fields.items())
            harvest.aside.append(Aside(source, error.job, str(error), text))
    return harvest


def fields_in(text: str) -> Fields:
    pairs = (line.partition("=") for line in text.split("\n") if line.strip())
    return {name.strip().lower(): value.strip() for name, _, value in pairs}


def whole(fields: Fields, name: str, otherwise: int | None = None) -> int:
    if not (text := fields.get(name)):
        if otherwise is None:
            raise FlawError(f"{name} is missing")
        return otherwise
    try:
        if abs(number := round(float(text))) < 2**53:
            return number
    except (ValueError, OverflowError):
        pass
    raise FlawError(f"{name} is not a number")
