"""Sites behind an HTCondor-CE or an ARC CE."""

import contextlib
import hashlib
import math
import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import urlsplit

from kuntur.batch.backend import INDEX_VARIABLE, Batch
from kuntur.batch.grid import GridBackend, verbatim
from kuntur.batch.grid_options import ArcOptions, GatewayOptions, HTCondorCEOptions, host_of
from kuntur.condor.ads import Ad
from kuntur.core.commands import CommandError
from kuntur.core.files import write_atomically

if TYPE_CHECKING:
    from kuntur.auth.expiry import Span

GatewayOptionsT = TypeVar("GatewayOptionsT", bound=GatewayOptions)


def _expired(kind: str, file: Path) -> str:
    """HTCondor reports that only as a site that does not answer."""
    try:
        span = _span(file, file.stat().st_ctime_ns)
    except OSError as error:
        return f"cannot read the {kind}: {error.strerror}"
    return span.complaint(f"the {kind}") if span and span.has_ended else ""


@lru_cache(maxsize=1 << 14)
def _span(file: Path, _changed: int) -> "Span | None":
    from kuntur.auth.expiry import span_of  # its libraries are slow to import

    return span_of(file.read_text(errors="replace"))


class _Gateway(GridBackend[GatewayOptionsT]):
    needs = (("token", "proxy"),)

    @property
    def ca_dir(self) -> Path:
        return self.options.ca_dir or Path("/etc/grid-security/certificates")

    def _credential(self, batch: Batch) -> tuple[str, Path]:
        kind = next(kind for kind in self.needs[0] if kind in batch.credentials)
        return kind, batch.credentials[kind]

    def manager(self, batch: Batch) -> str:
        """The script that starts a gridmanager takes the way to authenticate and the CA folder from this."""
        trust = hashlib.sha256(bytes(self.ca_dir)).hexdigest()[:8]
        name = f"{self.place.account.name}.{trust}.{self._credential(batch)[0]}"
        with contextlib.suppress(FileExistsError):
            (self._queue.folder.authorities / name).symlink_to(self.ca_dir)
        return name

    def commands(self, batch: Batch, folder: Path) -> Mapping[str, object]:
        kind, file = self._credential(batch)
        if reason := _expired(kind, file):
            raise CommandError(reason)
        if self.options.ca_dir and not self.options.ca_dir.is_dir():
            raise CommandError(f"ca_dir: there is no folder {self.options.ca_dir}")
        write_atomically(
            folder / "pilot.sh", f'#!/bin/sh\nexport {INDEX_VARIABLE}="$1"\n{batch.script}', 0o700
        )
        return {
            "executable": verbatim(folder / "pilot.sh"),
            "arguments": "$(Process)",
            "scitokens_file" if kind == "token" else "x509userproxy": verbatim(file),
            "should_transfer_files": "YES",
            "when_to_transfer_output": "ON_EXIT",
            "transfer_output_files": '""',
            "request_cpus": batch.size.cpus,
            "batch_queue": self.options.queue,
        }

    def obstacle(self, ad: Ad) -> str:
        token = ad.get("ScitokensFile")
        kind, file = ("token", token) if token else ("proxy", ad.get("x509userproxy"))
        return _expired(kind, Path(str(file))) or super().obstacle(ad)


def _schedd_and_collector(gatekeeper: str) -> tuple[str, str]:
    name, _, address = gatekeeper.rpartition(" ")
    host, _, port = address.partition(":")
    return name or host, f"{host}:{port or 9619}"


class HTCondorCE(_Gateway[HTCondorCEOptions]):
    options_model = HTCondorCEOptions

    @classmethod
    def audience(cls, options: HTCondorCEOptions) -> str:
        return options.audience or _schedd_and_collector(options.gatekeeper)[1]

    @property
    def resource(self) -> str:
        schedd, collector = _schedd_and_collector(self.options.gatekeeper)
        if re.fullmatch(r"[\d.:]+", collector):  # HTCondor checks a certificate only against a name
            collector = f"<{collector}?alias={self.hosts()[0]}>"
        return f"condor {schedd} {collector}"

    def hosts(self) -> list[str]:
        return [_schedd_and_collector(self.options.gatekeeper)[1].partition(":")[0]]

    def commands(self, batch: Batch, folder: Path) -> Mapping[str, object]:
        size, project = batch.size, self.options.project
        return {
            **super().commands(batch, folder),
            "request_memory": size.memory,
            "request_gpus": size.gpus or None,
            "+xcount": size.cpus,
            "+maxMemory": size.memory,
            "+maxWallTime": math.ceil(batch.walltime / 60),
            "+WantWholeNode": self.options.whole_node or None,
            "batch_project": project,
            "+ProjectName": project and f'"{project}"',
        }


def _service(gatekeeper: str) -> tuple[str, str]:
    """Its origin, and the path of its service."""
    url = urlsplit(f"https://{gatekeeper.removeprefix('https://')}")
    return f"https://{url.hostname}:{url.port or 443}", url.path.rstrip("/") or "/arex"


class Arc(_Gateway[ArcOptions]):
    options_model = ArcOptions

    @classmethod
    def audience(cls, options: ArcOptions) -> str:
        return options.audience or _service(options.gatekeeper)[0]

    @property
    def resource(self) -> str:
        return f"arc {self.url}"

    @property
    def url(self) -> str:
        origin, path = _service(self.options.gatekeeper)
        return f"{origin}{path}{'' if '/rest/' in path else '/rest/1.0'}"

    def hosts(self) -> list[str]:
        return [host_of(self.url)]

    def explained(self, reason: str, ad: Ad) -> str:
        if reason == "HTTP response 500" and ad.get("x509userproxy"):
            return f"{reason}. ARC 6 cannot take a proxy from an HTCondor built with OpenSSL 3.5; use a token"
        return reason

    def commands(self, batch: Batch, folder: Path) -> Mapping[str, object]:
        options, size = self.options, batch.size
        elements = {
            "WallTime": batch.walltime,
            "SlotRequirement": options.whole_node and "<ExclusiveExecution>true</ExclusiveExecution>",
        }
        if options.whole_node and size.cpus == 1:  # for more, the gridmanager adds the number
            elements["SlotRequirement"] = f"<NumberOfSlots>1</NumberOfSlots>{elements['SlotRequirement']}"
        resources = options.arc_resources + "".join(
            f"<{name}>{value}</{name}>"
            for name, value in elements.items()
            if value and f"<{name}>" not in options.arc_resources
        )
        return {
            **super().commands(batch, folder),
            "request_memory": math.ceil(size.memory / size.cpus),  # ARC counts it for each core
            "arc_rte": ",".join(options.rtes),
            "arc_resources": verbatim(resources),
            # A space or backslash in a file to upload crashes the gridmanager, so go from where it works.
            "+Cmd": re.search(r"[ \\]", str(folder))
            and f'"/proc/self/cwd/{folder.relative_to(self._queue.folder.root)}/pilot.sh"',
        }
