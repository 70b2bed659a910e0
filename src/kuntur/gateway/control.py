"""A job as ARC's control files show it: to callouts, to runtime environments and to its owner."""

import json
import time
from collections.abc import Iterable

from kuntur.gateway.description import Remote
from kuntur.gateway.job import Job
from kuntur.gateway.premises import GatewayPremises
from kuntur.gateway.script.diag import diag_text

PROXY, TOKEN = "user.proxy", "user.token"  # as ENV/PROXY names them in the session folder
_ARC_NAMES = {"slurm": "SLURM", "htcondor": "condor", "local": "fork"}


def batch_name(kind: str) -> str:
    return _ARC_NAMES.get(kind, kind)


def job_url(job: Job, premises: GatewayPremises) -> str:
    return f"{premises.url}/rest/1.0/jobs/{job.id}"


def timeline_text(job: Job) -> str:
    return "".join(f"{_time(moment, '%Y-%m-%dT%H:%M:%SZ')} {text}\n" for moment, text in job.timeline)


def control_files(job: Job, premises: GatewayPremises) -> dict[str, str]:
    """By suffix. None holds a secret of the gateway's."""
    description = job.description
    return {
        "status": f"{job.state}\n",
        "description": job.source,
        "local": _local(job, premises),
        "errors": timeline_text(job),
        "diag": diag_text(job.usage),
        "input": _files((file.name, file.sources) for file in description.inputs),
        "output": _files((file.name, file.targets) for file in description.outputs),
        "input_status": _files((name, ()) for name in job.uploaded),
        **({"failed": job.failure + "\n"} if job.failure else {}),
    }


def read_local(text: str) -> dict[str, str]:
    return {
        key.strip(): value.strip() for key, _, value in (line.partition("=") for line in text.splitlines())
    }


def _local(job: Job, premises: GatewayPremises) -> str:
    description, placement = job.description, job.placement
    facts = [
        ("globalid", job_url(job, premises)),
        ("headnode", premises.url),
        ("headhost", premises.host),
        ("interface", "org.nordugrid.arcrest" if job.door == "arc" else "org.opensciencegrid.htcondorce"),
        ("lrms", job.site and batch_name(json.loads(job.site)[0])),
        ("queue", placement and placement.queue),
        ("localid", job.handle),
        ("args", " ".join(map(_word, (description.executable, *description.arguments)))),
        ("subject", job.identity.name),
        ("starttime", _time(job.accepted)),
        ("lifetime", description.lifetime),
        ("jobname", description.name),
        ("projectname", (placement and placement.resources.project) or description.resources.project),
        ("gmlog", description.log_folder),
        ("cleanuptime", job.expires and _time(job.expires)),
        ("delegationid", description.delegation),
        ("sessiondir", premises.sessions / job.account / job.id),
        ("failedstate", job.failed_in),
        ("localvo", job.identity.vo),
        *(("voms", group) for group in job.identity.groups),
        ("priority", description.resources.priority),
    ]
    return "".join(f"{key}={' '.join(str(value).splitlines())}\n" for key, value in facts if value)


def _files(files: Iterable[tuple[str, tuple[Remote, ...]]]) -> str:
    lines = ([f"/{name.lstrip('/')}", *(remote.url for remote in remotes[:1])] for name, remotes in files)
    return "".join(" ".join(map(_word, line)) + "\n" for line in lines)


def _word(text: str) -> str:
    return " ".join(text.splitlines()).replace("\\", "\\\\").replace(" ", "\\ ")


def _time(moment: float, form: str = "%Y%m%d%H%M%SZ") -> str:
    return time.strftime(form, time.gmtime(moment))
