"""From a request to the batch job that starts its pilots."""

import codecs
import json
import shlex
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from kuntur.batch.backend import INDEX_VARIABLE, Batch
from kuntur.condor.expr import checked, literal
from kuntur.condor.old_syntax import to_old
from kuntur.core.errors import KunturError
from kuntur.core.messages import Offer, Request
from kuntur.factory.config import Entry
from kuntur.factory.pilot_config import FactoryPilotConfig
from kuntur.factory.shelf import Shelf, pilot_zipapp
from kuntur.pilot.bootstrap import NO_PYTHON
from kuntur.pilot.manifest import Manifest

# The secrets are in the here-document, so they are in nobody's arguments or environment.
_SCRIPT = """\
for python in {pythons}; do
    "$python" -I -S -c 'import sys; sys.exit(sys.version_info < (3, 9))' </dev/null >/dev/null 2>&1 || continue
    exec "$python" -I -S - --id={tag}."${index}" {arguments} <<'END_OF_PILOT'
{bootstrap}
sys.exit(main({secrets}))
END_OF_PILOT
done
exit {no_python}
"""


@dataclass(frozen=True)
class Launcher:
    url: str
    shelf: Shelf
    condor_bundle: Path
    factory: FactoryPilotConfig

    def batch(
        self,
        tag: str,
        count: int,
        entry: Entry,
        offer: Offer,
        request: Request,
        secrets: Mapping[str, str],
        *,
        warm: bool,
    ) -> Batch:
        manifest = json.dumps(self._manifest(entry, offer, request), sort_keys=True)
        arguments = {
            "factory": self.url,
            "manifest": self.shelf.put(manifest.encode()),
            "patience": entry.connect_timeout,
            "proxy": entry.proxy,
            "work-dir": entry.work_dir,
        }
        words = [f"--{name}={value}" for name, value in arguments.items() if value] + ["--warm"] * warm
        script = _SCRIPT.format(
            pythons=shlex.join(
                [entry.python] if entry.python else ["/usr/bin/python3", "python3", sys.executable]
            ),
            tag=tag,
            index=INDEX_VARIABLE,
            arguments=shlex.join(words),
            bootstrap=resources.files("kuntur.pilot").joinpath("bootstrap.py").read_text("utf-8"),
            secrets=ascii(dict(secrets)),
            no_python=NO_PYTHON,
        )
        return Batch(tag, count, script, offer.size, entry.pilot_walltime)

    def _manifest(self, entry: Entry, offer: Offer, request: Request) -> Manifest:
        try:
            start = to_old(checked(request.start))
        except ValueError as error:
            raise KunturError(f"the request's START is not valid: {error}") from None
        attrs = {
            **offer.attrs,
            "KunturVO": request.vo,
            "KunturRevision": offer.revision,
            "GLIDECLIENT_Group": request.group,
        }
        return Manifest(
            pilot=self.shelf.put(pilot_zipapp()),
            condor=self.shelf.put_file(self.condor_bundle),
            scripts=[
                (script.file.name, self.shelf.put(_with_unix_lines(script.file.read_bytes())))
                for script in entry.scripts
            ],
            script_timeout=entry.script_timeout,
            collector=request.collector,
            cpus=offer.size.cpus,
            memory=offer.size.memory,
            disk=offer.size.disk,
            gpus=offer.size.gpus,
            attrs={name: to_old(literal(value)) for name, value in attrs.items()},
            start=start,
            settings={name: str(value) for name, value in entry.settings.items()},
            update_interval=min(max(request.idle_timeout // 3, 2), 300),
            idle_timeout=request.idle_timeout,
            accepts_for=offer.accepts_for,
            runs_for=offer.runs_for,
        )


def _with_unix_lines(program: bytes) -> bytes:
    """A script saved on Windows names an interpreter that does not exist."""
    text = program.removeprefix(codecs.BOM_UTF8)
    return text.replace(b"\r\n", b"\n") if text.startswith(b"#!") and b"\0" not in text else program
