"""A job's files between the schedd's spool and its session folder. The job's account copies them."""

import asyncio
import errno

from kuntur.condor.ads import Ad, whole
from kuntur.gateway.control import PROXY, TOKEN
from kuntur.gateway.deputy.client import Deputy, Session
from kuntur.gateway.description import JobError, RefusalError
from kuntur.gateway.schedd.places import Places
from kuntur.gateway.schedd.reading import Reading

_PATIENCE = 3600
_LONGEST_CREDENTIAL = 256 * 1024

_BRING = """\
spool=$1; shift
cp -a --reflink=auto -- "$spool/." . && rm -f -- "$@"
"""
# The schedd sends what is newer than the upload. Times say nothing here, for the folder may have travelled.
_RETURN_NEW = """\
spool=$1; shift
for name in * .[!.]* ..?*; do
    for other; do [ "$name" != "$other" ] || continue 2; done
    [ ! -f "$name" ] || cmp -s -- "$name" "$spool/$name" ||
        cp --remove-destination --reflink=auto -- "$name" "$spool/" || exit
done
"""
# After a crash, one may be in the spool only.
_RETURN_NAMED = """\
spool=$1; shift
for name; do
    if [ -e "$name" ]; then
        cp -RH --parents --remove-destination --reflink=auto -- "$name" "$spool/" || exit
    elif [ ! -e "$spool/$name" ]; then
        printf 'it did not make %s\\n' "$name" >&2; status=1
    fi
done
exit ${status:-0}
"""


class Spool:
    def __init__(self, deputy: Deputy, places: Places, ad: Ad) -> None:
        path = places.spool_of(whole(ad.get("ClusterId")), whole(ad.get("ProcId")))
        self._folder = Session(deputy, str(ad.get("Owner")), path)
        self._job = Reading(ad)

    async def proxy(self) -> str | None:
        name = self._job.file("x509userproxy")
        try:
            return await self._read(name) if name else None
        except FileNotFoundError:
            raise RefusalError(f"its proxy {name} did not come with it") from None

    async def token(self) -> str | None:
        """HTCondor sends it only if it is among the input files."""
        name = self._job.file("ScitokensFile")
        try:
            return (await self._read(name)).strip() if name else None
        except FileNotFoundError:
            return None

    async def _read(self, name: str) -> str:
        with await self._folder.open(name) as file:
            return (await asyncio.to_thread(file.read, _LONGEST_CREDENTIAL)).decode(errors="replace")

    async def bring(self, session: Session) -> None:
        await self._copy(session, _BRING, self._files("UserLog"), "its input files cannot be copied")

    async def give_back(self, session: Session) -> None:
        if (named := self._job.outputs) is None:
            script, names = (
                _RETURN_NEW,
                [".diag", PROXY, TOKEN, *self._files("UserLog", "x509userproxy", "Cmd")],
            )
        else:
            script, names = _RETURN_NAMED, [*self._files("Out", "Err"), *named]
        await self._copy(session, script, names, "its output files cannot be returned")

    def _files(self, *attributes: str) -> list[str]:
        return list(filter(None, map(self._job.file, attributes)))

    async def _copy(self, session: Session, script: str, names: list[str], failure: str) -> None:
        argv = ["/bin/sh", "-c", script, "sh", str(self._folder.path), *names]
        async with session.turn("spool"):
            result = await session.run(argv, timeout=_PATIENCE, env={"LC_ALL": "C"})
        if "No space left on device" in result.stderr:
            raise OSError(errno.ENOSPC, result.complaint)
        if result.status:
            raise JobError(f"{failure}: {result.complaint}")
