"""Cron schedules, in local time."""

import re
from datetime import datetime

from cronsim import CronSim, CronSimError

from kuntur.core.spelling import odd_character, unknown

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_LONG_NAME = re.compile(
    r"\b(?:(?:sun|mon|tues|wednes|thurs|fri|satur)day"
    r"|january|february|march|april|june|july|august|september|october|november|december)\b"
)


def five_fields(written: str) -> str:
    """Raises ValueError."""
    text = re.sub(r" ?, ?", ",", " ".join(written.lower().split()))
    if text.startswith("@"):
        if text not in _NICKNAMES:
            raise ValueError(unknown("schedule", text, _NICKNAMES))
        return _NICKNAMES[text]
    text = re.sub(r"-sun\b", "-7", _LONG_NAME.sub(lambda name: name[0][:3], text))
    if len(text.split()) != 5:
        raise ValueError(
            f'"{written}" is not five fields: minute, hour, day of the month, month and weekday, as in "*/10 * * * *"'
        )
    try:
        next(CronSim(text, datetime.now()))
    except (CronSimError, StopIteration) as error:
        raise ValueError(
            f'"{written}": {str(error).lower() or "no day fits it"}{odd_character(written)}'
        ) from None
    return text


def next_after(schedule: str, moment: float) -> float:
    times = CronSim(schedule, datetime.fromtimestamp(moment))
    # An hour comes twice when summer time ends.
    return next(
        at for each in times for fold in (0, 1) if (at := each.replace(fold=fold).timestamp()) > moment
    )


def submit_commands(schedule: str) -> dict[str, str]:
    """HTCondor knows no names, and counts steps and combines days in its own way.

    So it gets plain lists and no days, and a run that starts on another day finds that it is not due.
    """
    parsed = CronSim(schedule, datetime.now())
    fields = {"minute": parsed.minutes, "hour": parsed.hours, "month": parsed.months}
    return {f"cron_{name}": ",".join(map(str, sorted(values))) for name, values in fields.items()}
