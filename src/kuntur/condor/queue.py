"""A schedd's queue, read and edited from an event loop."""

import asyncio
from collections.abc import Sequence

from kuntur.condor.ads import Ad
from kuntur.condor.queue_text import queue_literal
from kuntur.condor.tools import Tools
from kuntur.core.commands import CommandError

IDLE, RUNNING, REMOVED, COMPLETED, HELD = range(1, 6)  # JobStatus
SPOOLING = 16  # a HoldReasonCode
MOST_IDS = 200  # in one call


class Queue:
    """Calls raise CommandError."""

    def __init__(self, tools: Tools) -> None:
        self._tools = tools

    async def rows(self, constraint: str, attributes: Sequence[str]) -> list[Ad]:
        return await asyncio.to_thread(
            self._tools.ads, "condor_q", "-allusers", constraint=constraint, attributes=attributes
        )

    async def ads(self, ids: Sequence[str]) -> list[Ad]:
        return await self.rows(_among(ids), ())

    async def edit(self, ids: Sequence[str], values: Ad) -> None:
        """In one transaction."""
        await self._run("condor_qedit", *ids, *_assignments(values))

    async def move(self, ids: Sequence[str], status: int, values: Ad) -> None:
        """As `edit`, for those that still have this status. JobStatus must be the last of the values."""
        constraint = f"JobStatus == {status} && {_among(ids)}"
        try:
            await self._run("condor_qedit", "-constraint", constraint, *_assignments(values))
        except CommandError:
            if await self.rows(constraint, ["ClusterId"]):
                raise

    async def reconfigure(self) -> None:
        await self._run("condor_reconfig", "-daemon", "schedd")

    async def _run(self, *words: str) -> None:
        await asyncio.to_thread(self._tools.run, *words)


def _among(ids: Sequence[str]) -> str:
    pairs = [[int(part) for part in each.split(".")] for each in ids]
    keys = ", ".join(str(cluster * 2**31 + proc) for cluster, proc in pairs)
    near = f"ClusterId >= {min(pairs)[0]} && ClusterId <= {max(pairs)[0]}"
    return f"{near} && member(ClusterId * {2**31} + ProcId, {{{keys}}})"


def _assignments(values: Ad) -> list[str]:
    return [f"{name}={queue_literal(value)}" for name, value in values.items()]
