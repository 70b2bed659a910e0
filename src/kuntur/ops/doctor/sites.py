"""The checks of an entry at a gateway or a cloud: that it answers, and takes the VO's credential."""

import socket
import ssl
import tempfile
import threading
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import httpx

from kuntur.app.knobs import places
from kuntur.app.probes_gateway import token_client
from kuntur.batch.backend import Place, backend_class
from kuntur.batch.gateways import Arc, HTCondorCE
from kuntur.condor.runtime import Runtime
from kuntur.condor.tools import Tools
from kuntur.core.accounts import Account
from kuntur.core.commands import CommandError
from kuntur.core.errors import KunturError
from kuntur.core.files import write_atomically
from kuntur.core.waiting import wait_until
from kuntur.factory.config import Entry
from kuntur.frontend.credentials import Credentials
from kuntur.frontend.premises import FrontendPremises
from kuntur.ops.doctor.clusters import reach
from kuntur.ops.doctor.findings import Finding, Turns, broken, ok, warning
from kuntur.ops.doctor.patient import Patient
from kuntur.pilot.knobs import render
from kuntur.tasks.probes.gateway_job import client_context

_REFUSED = "Renew it, or ask the site to trust its issuer and map it. A token's audience must be {}."
_UNTRUSTED = (
    "Set the entry's ca_dir to a folder with the site's CA, and use a name that is in its certificate."
)


class Sites:
    def __init__(self, patient: Patient, scratch: Path) -> None:
        self._patient, self._scratch = patient, scratch
        self._lock, self._turns = threading.Lock(), Turns(8, 1)
        self._contexts: dict[tuple[Path, str], ssl.SSLContext] = {}
        self._credentials: Credentials | None = None

    def entry(self, name: str, entry: Entry) -> Iterator[Finding]:
        backend = backend_class(entry.kind)(entry.options, Place("", Path(), Account.current()))
        host, port = address = backend.hosts()[0], _port(backend)
        try:
            socket.create_connection(address, self._patient.timeout).close()
        except OSError as error:
            yield broken(
                f"cannot reach {host}:{port}: {error.strerror or error}",
                "Check the entry's address and the firewalls. If the site is down, give the entry a downtime.",
            )
            return
        yield from reach(self._patient, name, entry, [host])
        try:
            held = self._held(name, entry)
        except KunturError as error:
            yield broken(error, "Give it a current one under [frontend.credentials].")
            return
        refusal = _REFUSED.format(backend.audience(entry.options))
        for kind, text in held:
            if isinstance(backend, Arc):
                yield self._arc(backend, kind, text, refusal)
            elif isinstance(backend, HTCondorCE) and kind == "token" and self._patient.runtime:
                yield self._schedd(self._patient.runtime, backend, text, refusal)
        yield ok(f"{host}:{port} is open; `--pilot` tries a credential there")

    def _held(self, name: str, entry: Entry) -> list[tuple[str, str]]:
        """What this host's frontend would send there, for any of its groups: the kinds and the texts."""
        if (frontend := self._patient.config.frontend) is None:
            return []
        offer, none = entry.offer(name, 0), self._scratch / "none"
        with self._lock:
            premises = FrontendPremises(none, Tools(Runtime(none), none), "", None, none, "", none, "", True)
            self._credentials = credentials = self._credentials or Credentials(
                frontend, premises, lambda: None
            )
        found, errors = {}, []
        for group in frontend.all_groups:
            for kinds in offer.needs:
                try:
                    found[self._awaited(partial(credentials.one_of, kinds, group, offer))] = True
                except KunturError as error:
                    errors.append(error)
        if errors and not found:  # some groups may never use the entry
            raise errors[0]
        return list(found)

    def _awaited(self, credential: Callable[[], tuple[str, str | None]]) -> tuple[str, str]:
        if not wait_until(lambda: credential()[1], self._patient.timeout):
            raise KunturError(f"its credential's generator took over {self._patient.timeout} s")
        kind, text = credential()
        return kind, str(text)

    def _context(self, ca_dir: Path, proxy: str) -> ssl.SSLContext:
        with self._lock:  # each costs 30 ms
            if (ca_dir, proxy) not in self._contexts:
                with tempfile.NamedTemporaryFile("w", dir=self._scratch) as file:
                    print(proxy, file=file, flush=True)
                    self._contexts[ca_dir, proxy] = client_context(ca_dir, Path(file.name) if proxy else None)
            return self._contexts[ca_dir, proxy]

    def _arc(self, arc: Arc, kind: str, text: str, refusal: str) -> Finding:
        """It lists the client's jobs in a state that is nearly always empty."""
        headers = {"Accept": "application/json"} | (
            {"Authorization": f"Bearer {text}"} if kind == "token" else {}
        )
        try:
            context = self._context(arc.ca_dir, text if kind == "proxy" else "")
            options = {"verify": context, "timeout": self._patient.timeout, "trust_env": False}
            with httpx.stream("GET", f"{arc.url}/jobs?state=ACCEPTING", headers=headers, **options) as reply:  # type: ignore[arg-type]
                words = " ".join(next(reply.iter_text(), "")[:300].split()) or reply.reason_phrase
        except (ssl.SSLError, httpx.LocalProtocolError, UnicodeError):  # whose text could hold the secret
            return broken(
                f"its credential is not a {kind}", "Put a current one under [frontend.credentials]."
            )
        except httpx.HTTPError as error:
            fix = (
                _UNTRUSTED
                if "CERTIFICATE_VERIFY" in str(error)
                else "Check the gatekeeper, or tell the site."
            )
            return broken(f"{arc.url}: {error}", refusal if "ALERT" in str(error) else fix)
        if reply.is_success:
            return ok(f"{arc.url} takes the {kind}")
        if reply.status_code in (401, 403):
            return broken(f"{arc.url} refuses the {kind}: {words}", refusal)
        level = warning if reply.status_code == 503 else broken
        return level(
            f"{arc.url} answers {reply.status_code}: {words}", "Check the gatekeeper, or tell the site."
        )

    def _schedd(self, runtime: Runtime, ce: HTCondorCE, token: str, refusal: str) -> Finding:
        _, schedd, collector = ce.resource.split()
        with tempfile.TemporaryDirectory(dir=self._scratch) as name, self._turns.turn():
            folder = Path(name)
            settings = places(runtime, folder, Account.current()) | token_client(ce.ca_dir)
            write_atomically(folder / "token", token)
            write_atomically(folder / "condor_config", render(settings))
            try:
                tools = Tools(runtime, folder / "condor_config", self._patient.timeout)
                tools.run("condor_ping", "-pool", collector, "-name", schedd, "-type", "SCHEDD", "WRITE")
            except CommandError as error:
                return broken(
                    f"the schedd {schedd} does not take the token: {error}", f"{refusal} {_UNTRUSTED}"
                )
        return ok(f"the schedd {schedd} takes the token")


def _port(backend: object) -> int:
    if isinstance(backend, HTCondorCE):
        return int(backend.resource.split()[2].partition("?")[0].rpartition(":")[2])
    url = urlsplit(backend.url if isinstance(backend, Arc) else backend.options.endpoint)  # type: ignore[attr-defined]
    return url.port or (80 if url.scheme == "http" else 443)
