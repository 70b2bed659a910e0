"""From a request to the batch job that starts its pilots."""

import json
import shlex
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from kuntur.batch.backend import INDEX_VARIABLE, Batch
from kuntur.core.messages import Offer, Request
from kuntur.factory.config import Entry
from kuntur.factory.manifests import manifest_for
from kuntur.factory.pilot_config import FactoryPilotConfig
from kuntur.factory.shelf import Shelf
from kuntur.pilot.bootstrap import NO_PYTHON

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
        manifest = manifest_for(self.factory, entry, offer, request, self.shelf, self.condor_bundle)
        arguments = {
            "factory": self.url,
            "manifest": self.shelf.put(json.dumps(manifest).encode()),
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
