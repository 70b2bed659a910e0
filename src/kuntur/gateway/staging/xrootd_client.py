"""Running XRootD's programs as the job's account.

Left alone they follow a server's redirect anywhere, even to a file of this host. So they are allowed none: they log
the redirect and fail, and are run again once the new place has been checked.
"""

import asyncio
import contextlib
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import BinaryIO

from kuntur.core.errors import KunturError
from kuntur.gateway.staging.access import MOST_REDIRECTS, Access
from kuntur.gateway.staging.errors import ForbiddenError, TransferError
from kuntur.gateway.staging.places import Place
from kuntur.gateway.staging.streams import finished
from kuntur.pilot.script import Result

_LONGEST = 7 * 86400
_REDIRECT = re.compile(r"Got kXR_redirect response to message (kXR_\w+) \(.*\): (.*), port (-?\d+)$", re.M)
_PASSING = {3005, 3007, 3008, 3009, 3012, 3014, 3019, 3020, 3021, 3024, 3033, 3034, 3035}
# $1 is a folder of this run's own, $2 is where the open file goes. Standard input has the URL, then the proxy.
_WRAPPER = """
umask 077; own=$1 file=$2; shift 2
trap 'rm -rf "$own"' EXIT; trap 'exit 143' TERM
mkdir "$own" && echo $$ >"$own/pid" && read -r url && printf '%s\\n' "$url" >"$own/url" && cat >"$own/proxy" || exit
cd "$own" || exit
case $file in in:*) "$@" <&"${file#*:}" ;; out:*) "$@" >&"${file#*:}" ;; *) "$@" ;; esac
"""
_STOP = 'read -r pid <"$1/pid" && kill -TERM -- "-$pid"'


class ServerError(TransferError):
    def __init__(self, code: int, text: str) -> None:
        super().__init__(f"the server answered [{code}] {text}", transient=code in _PASSING)
        self.code = code


async def run(
    access: Access, command: Callable[[Place], Sequence[str]], file: BinaryIO | None = None, way: str = ""
) -> str:
    """What it printed. `file` is its standard input or output, as `way` says. The file "url" holds the URL."""
    place = access.place
    for _ in range(MOST_REDIRECTS + 1):
        await access.guard.addresses(place, every=True)
        if file:
            os.lseek(file.fileno(), 0, os.SEEK_SET)
        result = await _once(access, place, command(place), file, way)
        if result.status == 0:
            return result.stdout
        # xrdcp first asks whether its target is a folder, and does not mind getting no answer.
        redirects = [
            found for found in _REDIRECT.findall(result.stderr) if not file or found[0] == "kXR_open"
        ]
        if not redirects:
            raise _failure(result)
        place = redirected(place, redirects[-1][1], int(redirects[-1][2]))
    raise TransferError(f"it redirects more than {MOST_REDIRECTS} times")


def redirected(place: Place, text: str, port: int) -> Place:
    """`text` is a host, or with a negative port a URL, and perhaps then a query."""
    where, query, *_ = f"{text}?".split("?")
    if "://" not in where:
        where = f"{place.scheme}://{where}" + (f":{port}" if port > 0 else "")
    try:
        target = Place.of(where)
    except TransferError:
        target = None
    if not target or not target.scheme.startswith("root"):
        raise ForbiddenError("it redirects to something that is no XRootD server")
    pairs = {pair.partition("=")[0]: pair for pair in f"{place.query}&{query}".split("&") if pair}
    return replace(
        target,
        scheme="roots" if place.is_secure else target.scheme,
        path=target.path if target.path.strip("/") else place.path,
        query="&".join(pairs.values()),
    )


def _environment(access: Access, place: Place, own: str) -> dict[str, str]:
    proxy = access.credential.proxy
    # XRootD's token protocol refuses to work without TLS.
    token = access.guard.may_have_token(place, access.place) and access.credential.storage_token
    patience = str(int(access.meter.patience) + 5)
    return {
        "XRD_REDIRECTLIMIT": "0",
        "XRD_METALINKPROCESSING": "0",
        "XRD_LOGLEVEL": "Dump",
        "XRD_LOGMASK": "XRootDMsg",
        "XRD_CONNECTIONRETRY": "1",
        "XRD_CONNECTIONWINDOW": "15",
        "XRD_CPRETRY": "0",
        "XRD_STREAMTIMEOUT": patience,
        "XRD_REQUESTTIMEOUT": "1800",
        # Never the host's or the account's own keys.
        "XrdSecPROTOCOL": ",".join(["ztn"] * bool(token) + ["gsi"] * bool(proxy) + ["unix"]),
        "XrdSecGSICREATEPROXY": "0",
        "XrdSecGSIDELEGPROXY": "0",
        "X509_CERT_DIR": str(access.trust.ca_dirs[0]),
        **({"X509_USER_PROXY": f"{own}/proxy"} if proxy else {}),
        **({"BEARER_TOKEN": token} if token else {}),
    }


async def _once(access: Access, place: Place, argv: Sequence[str], file: BinaryIO | None, way: str) -> Result:
    session = access.session
    own = f"{session.path}.xrootd-{os.urandom(6).hex()}"
    words = [
        "bash",
        "-c",
        _WRAPPER,
        "bash",
        own,
        f"{way}:{{fd}}",
        *(w.replace("{fd}", "%7Bfd%7D") for w in argv),
    ]
    given = f"{place.url}\n{access.credential.proxy or ''}"
    running = asyncio.ensure_future(
        session.run(words, timeout=_LONGEST, env=_environment(access, place, own), stdin=given, file=file)
    )

    async def stop() -> None:
        for _ in range(20):  # it may not have started yet
            if not running.done():
                with contextlib.suppress(OSError, KunturError):
                    await session.run(["bash", "-c", _STOP, "bash", own], timeout=5)
                await asyncio.wait([running], timeout=0.2)
        running.cancel() or running.exception()

    try:
        while not (await asyncio.wait([running], timeout=0.2))[0]:
            if file:
                access.meter.reached(os.lseek(file.fileno(), 0, os.SEEK_CUR))
    except BaseException:
        await finished(asyncio.ensure_future(stop()))
        raise
    return running.result()


def _failure(result: Result) -> TransferError:
    if result.status == 127:
        return TransferError("the gateway's host lacks XRootD's client programs")
    lines = [line for line in result.stderr.splitlines() if line.strip() and not re.match(r"\[\d{4}-", line)]
    text = re.sub(r"\?\S+", "", " ".join(lines[-3:])) or f"status {result.status}"
    if server := re.search(r"responded with an error: \[(\d+)\] *(.*)", text):
        return ServerError(int(server[1]), re.sub(r" *\((source|destination)\)$", "", server[2]))
    if re.search("no space left|quota exceeded", text, re.IGNORECASE):
        return TransferError("the gateway's disk is full", transient=True)
    lasting = re.search("Auth failed|TLS error|Invalid (redirect|arg)|Login failed|not supported", text)
    return TransferError(text.removeprefix("Run: "), transient=not lasting)
