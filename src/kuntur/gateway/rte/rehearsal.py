"""Running runtime environments on a sample job, the way that the gateway does."""

import asyncio
import difflib
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kuntur.auth.identity import Identity
from kuntur.gateway.deputy.accounts import Eligible
from kuntur.gateway.deputy.client import Deputy, Session
from kuntur.gateway.description import Description, JobError, Resources, Runtime
from kuntur.gateway.job import Job
from kuntur.gateway.rte.catalog import Catalog
from kuntur.gateway.rte.config import RteConfig
from kuntur.gateway.script import Launch, grami_text, job_script, stage_zero
from kuntur.gateway.script.diag import read_diag

_SAMPLE = Resources(queue="sample", cpus=1, memory=2000, disk=10240, walltime=3600)
_CONTROL_FILES = {"proxy": "a sample\n", "token": "a sample\n", "local": "subject=/CN=sample\nvoms=/sample\n"}
_PRINTED = "environment"


@dataclass
class Rehearsal:
    runtimes: list[str] = field(default_factory=list)
    options: list[str] = field(default_factory=list)  # what stage 0 took away (-) and added (+)
    environment: list[str] = field(default_factory=list)  # the same, of what the executable saw
    files: list[str] = field(default_factory=list)  # that are left at the end
    output: str = ""
    failure: str = ""


def rehearse(config: RteConfig, runtime: Runtime, account: str) -> Rehearsal:
    """With the site's defaults, as every job is. Raises RefusalError."""
    with tempfile.TemporaryDirectory(prefix="kuntur-rte-") as name:
        (folder := Path(name)).chmod(0o755)
        catalog = Catalog(config, folder)
        rehearsal = Rehearsal()
        runtimes = catalog.resolve([runtime])
        (folder / "sessions").mkdir()
        (folder / "sessions").chmod(0o755)
        deputy = Deputy(folder / "sessions", Eligible(1, account, ()))
        try:
            asyncio.run(_compare(rehearsal, deputy, account, catalog, runtimes))
        except JobError as error:
            rehearsal.failure = str(error)
        finally:
            deputy.process.kill()
            deputy.process.wait()
        return rehearsal


async def _compare(
    rehearsal: Rehearsal, deputy: Deputy, account: str, catalog: Catalog, runtimes: tuple[Runtime, ...]
) -> None:
    description = Description("/usr/bin/env", stdout=_PRINTED, resources=_SAMPLE, runtimes=runtimes)
    job = Job("sample", "arc", Identity("x509", "/CN=sample", "/CN=sample"), account, description, 0)
    session = deputy.session(account, job.id)
    before = Launch.of(job, session.path)
    rehearsal.runtimes = [runtime.name for runtime in runtimes]
    after, rehearsal.output = await stage_zero(before, job, session, catalog, lambda: _CONTROL_FILES)
    rehearsal.options = _changes(*(_options(launch, job) for launch in (before, after)))
    # A login shell without the scripts, so that the profile's variables are not taken for theirs.
    plain = await session.run(["bash", "-l", "-c", "/usr/bin/env"], timeout=catalog.config.timeout)
    script = job_script(after, job, catalog, moved=False, scratch=None, url="https://sample.invalid/sample")
    result = await session.run(["sh"], timeout=catalog.config.timeout, stdin=script)
    rehearsal.output += result.stdout + result.stderr
    if result.timed_out:
        raise JobError(f"stages 1 and 2 took over {catalog.config.timeout} s")
    diag = await _text(deputy.session(account, ""), f"{job.id}.diag")
    printed = await _text(session, _PRINTED)
    rehearsal.files = [entry.name for entry in await session.entries() if entry.name not in ("", _PRINTED)]
    if result.status:
        rehearsal.output += printed
        raise JobError(read_diag(diag).failure or f"the sample job ended with status {result.status}")
    usual = ("GRID_GLOBAL_", "RUNTIME_JOB_DIR=", "HOME=", "PWD=", "OLDPWD=", "SHLVL=", "_=")
    rehearsal.environment = _changes(
        *(sorted(x for x in text.splitlines() if not x.startswith(usual)) for text in (plain.stdout, printed))
    )


async def _text(session: Session, name: str) -> str:
    try:
        with await session.open(name) as file:
            return file.read().decode(errors="replace")
    except FileNotFoundError:
        return ""


def _options(launch: Launch, job: Job) -> list[str]:
    others = {"RUNTIME_LOCAL_SCRATCH_DIR": launch.scratch, "DOCKER_IMAGE": launch.docker_image}
    return grami_text(launch, job, Path()).splitlines() + [f"{k}={v}" for k, v in others.items() if v]


def _changes(before: Sequence[str], after: Sequence[str]) -> list[str]:
    return [line for line in list(difflib.unified_diff(before, after, n=0))[2:] if line[0] in "+-"]
