"""Asking schedds and sacct for what has ended since the last time."""

import os
import re
import shutil
import time

from kuntur.accounting.config import Schedd
from kuntur.accounting.formats import Formats
from kuntur.accounting.intake import Intake
from kuntur.accounting.slurm_text import SACCT_FORMAT
from kuntur.condor.expr_literals import literal
from kuntur.core.commands import CommandError, output_of
from kuntur.pilot.knobs import without_condor

_MOST_ADS = 200_000
_DAY = 86400
_OVERLAP = 3600
# Slurm holds records back while slurmdbd is down, and then enters them under their true times.
_SECOND_LOOK = 7 * _DAY
_ENDED = "BF,CA,CD,DL,F,NF,OOM,PR,RQ,RS,TO"


def ask_schedd(intake: Intake, formats: Formats, schedd: Schedd) -> None:
    """It answers newest first, down to the second newest known job. So the newest shows that none is missed."""
    from kuntur.accounting.ad_jobs import ATTRIBUTES

    ledger, name = (
        intake.ledger,
        f"schedd {schedd.name or 'of this host'}{f' in {schedd.pool}' * bool(schedd.pool)}",
    )
    with intake.trying(name):
        if not (program := shutil.which("condor_history", path=schedd.condor_bin)):
            raise CommandError(f"condor_history is not in {schedd.condor_bin or 'the PATH; set condor_bin'}")
        key = f"{name} {schedd.condor_config}"
        newest = ledger.fact(key, [])
        argv = [program, "-long", "-attributes", ",".join(ATTRIBUTES), "-scanlimit", str(_MOST_ADS)]
        argv += ["-name", schedd.name] if schedd.name else []
        argv += ["-pool", schedd.pool] if schedd.pool else []
        argv += ["-since", f"GlobalJobId =?= {literal(newest[1])}"] if newest[1:] else []
        environment = without_condor(os.environ)
        environment |= {"CONDOR_CONFIG": str(schedd.condor_config)} if schedd.condor_config else {}
        text = output_of(argv, timeout=ledger.config.timeout, env=environment)
        ids = re.findall(r'(?m)^GlobalJobId = "(.*)"$', text)
        with ledger.transaction():
            intake.take(formats.ads(text.encode()), name)
            ledger.note(key, list(dict.fromkeys([*ids[:2], *newest]))[:2])
        if len(ids) >= _MOST_ADS or (ids and newest and newest[0] not in ids):
            raise CommandError(
                "its answer did not reach back to the last job taken in; ingest its older history files"
            )


def ask_sacct(intake: Intake, formats: Formats) -> None:
    """A day at a time. The first time, from `publish_from`."""
    ledger, config, now = intake.ledger, intake.ledger.config, int(time.time())
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SACCT_")}
    environment |= {"TZ": "UTC", "SLURM_TIME_FORMAT": "%s"}
    environment |= {"SLURM_CONF": str(config.slurm_conf)} if config.slurm_conf else {}
    asked = ledger.fact("sacct until")
    if asked is None:
        since = min(config.first_moment, now - _DAY)
    else:
        since = asked - (_SECOND_LOOK if asked // _DAY != now // _DAY else _OVERLAP)
    with intake.trying("sacct"):
        for start in range(since, now, _DAY):
            end = min(start + _DAY, now)
            window = [time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(each)) for each in (start, end + 1)]
            argv = ["sacct", "--allusers", "--duplicates", "--parsable2", f"--format={SACCT_FORMAT}"]
            argv += [f"--state={_ENDED}", f"--starttime={window[0]}", f"--endtime={window[1]}"]
            text = output_of(argv, timeout=config.timeout, env=environment).encode()
            with ledger.transaction():
                if form := formats.of(text[:4096]):
                    intake.take(form.read(text), "sacct")
                ledger.note("sacct until", max(end, asked or 0))
