"""doctor."""

import time
from collections import Counter
from dataclasses import asdict

import click

from kuntur.app.instance import Instance
from kuntur.app.lifecycle import runs_with
from kuntur.cli.context import Context
from kuntur.cli.output import json_option, say, show, show_json
from kuntur.core.errors import BadInputError, KunturError
from kuntur.core.spelling import unknown
from kuntur.core.units import parse_duration, plural
from kuntur.ops.doctor.findings import Finding, Level

_FEW = 20  # sound entries, each of which still gets its line


@click.command()
@click.argument("names", metavar="[ENTRY]...", nargs=-1)
@click.option("--pilot", is_flag=True, help="Also send a test pilot to each entry that is not broken.")
@click.option(
    "--timeout", default="5s", show_default=True, type=parse_duration, metavar="TIME", help="For each answer."
)
@click.option("--pilot-timeout", default="10m", show_default=True, type=parse_duration, metavar="TIME")
@json_option
@click.pass_obj
def doctor(
    context: Context, names: tuple[str, ...], pilot: bool, timeout: int, pilot_timeout: int, as_json: bool
) -> None:
    """Check this host and each entry, or only those that are named, and say how to fix what is wrong.

    It changes nothing. Exits with 1 if something is broken, and with 2 if the file is bad.
    """
    from kuntur.ops.doctor.examine import examine
    from kuntur.ops.doctor.patient import Patient
    from kuntur.ops.doctor.pilots import send_pilots

    try:
        config = context.config
    except BadInputError as error:
        if as_json:
            _as_json(
                {
                    "file": [
                        Finding(Level.BROKEN, line, "Correct the file.") for line in str(error).split("\n")
                    ]
                }
            )
        raise
    entries = config.factory.entries if config.factory else {}
    if wrong := next((name for name in names if name not in entries), None):
        raise BadInputError(unknown("entry", wrong, entries))
    in_force = context.is_running and runs_with(context.layout, config) if pilot else None
    if pilot and not in_force:
        raise KunturError("--pilot needs the instance to run with this configuration; run `kuntur up` first")
    instance = Instance.load(context.layout)
    found = examine(
        Patient(config, context.config_file, context.layout, instance, context.is_running, timeout), names
    )
    if in_force:
        sound = [name for name in names or entries if not _worst_is(Level.BROKEN, found[f"entry {name}"])]
        sound = [name for name in sound if not entries[name].downtime(time.time())]
        say(f"Sending {plural(len(sound), 'test pilot')}...")
        found |= send_pilots(in_force, sound, pilot_timeout)
    (_as_json if as_json else _as_text)(found)
    raise SystemExit(int(any(_worst_is(Level.BROKEN, findings) for findings in found.values())))


def _worst_is(level: Level, findings: list[Finding]) -> bool:
    return max((each.level for each in findings), key=list(Level).index) == level


def _as_json(found: dict[str, list[Finding]]) -> None:
    findings = [{"check": name, **asdict(each)} for name, same in found.items() for each in same]
    show_json({"healthy": all(each["level"] != Level.BROKEN for each in findings), "findings": findings})


def _as_text(found: dict[str, list[Finding]]) -> None:
    """The worst come last, next to the prompt."""
    rows = [(name, each) for name, same in found.items() for each in same]
    counts = Counter(each.level for _, each in rows)
    sound = {name for name, each in rows if name.startswith("entry ") and each.level == Level.OK}
    if len(sound) > _FEW:
        rows = [row for row in rows if row[0] not in sound]
        rows.append(("entries", Finding(Level.OK, f"{len(sound):,} are sound; --json lists them")))
    width = min(max(len(name) for name, _ in rows), 24)
    for name, each in sorted(rows, key=lambda row: list(Level).index(row[1].level)):
        level = each.level.upper() if each.level == Level.BROKEN else each.level
        lines = f"{each.text}\nFix: {each.fix}" if each.fix else each.text
        show(f"{level:<7}  {name:<{width}}  {lines}".replace("\n", "\n" + " " * (width + 11)))
    troubles = [f"{counts[Level.BROKEN]:,} broken"] * bool(counts[Level.BROKEN])
    troubles += [plural(counts[Level.WARNING], "warning")] * bool(counts[Level.WARNING])
    show(f"\n{', '.join(troubles) or 'Nothing is wrong'}.")
