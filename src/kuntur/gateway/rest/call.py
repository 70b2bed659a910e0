"""A request from a client that has been let in."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass

from starlette.exceptions import HTTPException
from starlette.requests import Request

from kuntur.auth.identity import Client, NotAllowedError, Right
from kuntur.core.units import format_size
from kuntur.gateway.job import Job
from kuntur.gateway.pipeline import Pipeline
from kuntur.gateway.rest.uploads import Uploads

DOOR = "arc"
HANG_UP = {"connection": "close"}  # rather than read the rest of a body that is refused
_SILENCE = 120


@dataclass
class Call:
    request: Request
    client: Client
    pipeline: Pipeline
    uploads: Uploads

    @property
    def owner(self) -> str:
        return self.client.identity.name

    def needs(self, *rights: Right) -> None:
        """Any one of them."""
        if self.client.identity.rights.isdisjoint(rights):
            raise NotAllowedError(f"this needs the scope compute.{rights[0]}, which the credential lacks")

    def own_job(self, job_id: str) -> Job | None:
        """Another's job is, to this client, no job at all."""
        job = self.pipeline.get(job_id)
        return (
            job if job and (job.identity.name, job.door, job.cleaned) == (self.owner, DOOR, False) else None
        )

    @property
    def job(self) -> Job:
        if job := self.own_job(self.request.path_params["job"]):
            return job
        raise HTTPException(404, "you have no such job")

    async def chunks(self, limit: int, what: str) -> AsyncIterator[bytes]:
        refusal = HTTPException(413, f"{what} at most {format_size(limit / 1024**2)}", HANG_UP)
        if int(self.request.headers.get("content-length", 0)) > limit:
            raise refusal
        stream = self.request.stream()
        while True:
            try:
                async with asyncio.timeout(_SILENCE):
                    chunk = await anext(stream, None)
            except TimeoutError:
                raise HTTPException(408, f"nothing came for {_SILENCE} s", HANG_UP) from None
            if chunk is None:
                return
            if (limit := limit - len(chunk)) < 0:
                raise refusal
            yield chunk

    async def text(self, megabytes: int, what: str) -> str:
        body = b"".join([chunk async for chunk in self.chunks(megabytes * 1024**2, f"{what} has")])
        try:
            return body.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise HTTPException(400, f"{what} must be UTF-8 text") from None
