"""The admin's test job. It comes by the admin's socket with no credential, and can only say whom it runs as."""

import asyncio
from typing import Any

from pydantic import TypeAdapter

from kuntur.auth.identity import Identity
from kuntur.core.errors import KunturError
from kuntur.gateway.deputy.client import Session
from kuntur.gateway.description import Description, Output, Resources
from kuntur.gateway.job import Job, State
from kuntur.gateway.pipeline import Pipeline

DOOR = "admin"
_JOB = Description(
    "/usr/bin/id",
    ("-un",),
    stdout="out",
    name="kuntur-vo-add",
    resources=Resources(walltime=60),
    outputs=(Output("out"),),
)


class AdminDoor:
    """Its job has no files to bring, and the admin asks for the rest."""

    async def bring_files(self, job: Job, session: Session) -> None: ...

    async def return_files(self, job: Job, session: Session) -> None: ...

    def changed(self, job: Job) -> None: ...


async def answer_test(pipeline: Pipeline, request: dict[str, Any]) -> dict[str, Any]:
    """`client` sends the job, past the bans and the mapping; `job` asks after it, and `clean` ends it."""
    try:
        if "client" in request:
            client = await pipeline.works.authority.client_for(
                TypeAdapter(Identity).validate_python(request["client"])
            )
            job: Job | None = await pipeline.accept(client, _JOB, door=DOOR)
        else:
            job = pipeline.get(request["job"])
        if job is None or job.door != DOOR:
            raise KunturError("there is no such test job")
        output = b""
        if request.get("clean"):
            await pipeline.clean(job)
        elif job.state == State.FINISHED and not job.failure:
            with await pipeline.session(job).open("out") as file:
                output = await asyncio.to_thread(file.read, 1000)
    except (KunturError, OSError) as error:
        return {"refusal": str(error)}
    return {
        "id": job.id,
        "account": job.account,
        "status": job.status,
        "why": job.failure or job.waits_for,
        "node": ", ".join(job.usage.nodes),
        "timeline": [text for _, text in job.timeline],
        "output": output.decode(errors="replace"),
    }
