"""The built-in probe that sends a job through a gateway's schedd, with HTCondor's tools."""

import contextlib
import secrets
import time
from collections.abc import Sequence
from pathlib import Path

from kuntur.condor.adfiles import parse_ads
from kuntur.condor.tools import Tools
from kuntur.core.errors import KunturError
from kuntur.core.files import write_atomically
from kuntur.pilot.knobs import render, verbatim
from kuntur.tasks.probes.gateway_job import came_back, paced, patience_within, still
from kuntur.tasks.probes.result import Result, Status

_COMPLETED, _HELD, _SPOOLING = 4, 5, 16


def check_schedd_door(
    tools: Tools, prefix: Sequence[str], address: str, folder: Path, queue: str | None, timeout: int
) -> Result:
    """`address` is as in a grid_resource, after `condor`. The job's files go in `folder`."""
    name, pool = address.split()
    word, started, job = secrets.token_hex(8), time.monotonic(), ""

    def call(tool: str, *words: str) -> str:
        return tools.run(
            tool,
            "-pool",
            pool,
            "-remote" if tool == "condor_submit" else "-name",
            name,
            *words,
            prefix=prefix,
        )

    commands = {
        "executable": "/bin/echo",
        "transfer_executable": "false",
        "arguments": word,
        "initialdir": verbatim(folder),
        "output": "out",
        "batch_name": "kuntur-probe",
        "MY.maxWallTime": 5,
        **({"MY.queue": f'"{queue}"'} if queue else {}),
    }
    write_atomically(folder / "job.sub", render(commands) + "queue\n", owner=folder.stat().st_uid)
    try:
        job = call("condor_submit", "-terse", str(folder / "job.sub")).split()[0]
        for _ in paced(patience_within(timeout)):
            ad = [*parse_ads(call("condor_q", job, "-json")), {}][0]
            if not ad or (ad.get("JobStatus") == _HELD and ad.get("HoldReasonCode") != _SPOOLING):
                raise KunturError(f"the test job {job} failed: {ad.get('HoldReason', 'it was removed')}")
            if ad.get("JobStatus") == _COMPLETED:
                call("condor_transfer_data", job)
                return came_back(
                    "condor", job, (folder / "out").read_text(errors="replace").strip() == word, started
                )
        return still(job, "not done", started)
    except (KunturError, OSError) as error:
        return Result(Status.CRITICAL, f"the schedd at {pool}: {error}")
    finally:
        with contextlib.suppress(KunturError):
            if job:
                call("condor_rm", job)
