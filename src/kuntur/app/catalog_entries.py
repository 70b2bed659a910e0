"""Reading the catalog, and comparing a factory's entries with it."""

import contextlib
import tempfile
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from kuntur.app.catalog_role import own_address, token_for
from kuntur.app.config import Config
from kuntur.app.instance import Instance
from kuntur.auth.idtokens import read_token
from kuntur.batch.backend import backend_class
from kuntur.catalog.collector import Line
from kuntur.catalog.config import CatalogConfig
from kuntur.catalog.drift import KINDS, Aim, Drift, door_of, drifts
from kuntur.condor.runtime import Runtime
from kuntur.core.units import format_duration
from kuntur.factory.config import Entry

_FILLING = 600  # the longest that a gateway waits between two reports
_ANY_VO = "local"  # a frontend's, where its admin has named none


@contextlib.contextmanager
def line_to(
    catalog: CatalogConfig, instance: Instance | None, runtime: Runtime, timeout: int = 20
) -> Iterator[Line]:
    """`instance` is needed only for its own catalog."""
    if catalog.collector:
        file, address = catalog.token_file, catalog.collector
        token = read_token(file) if file else None
    else:
        assert instance
        address, token = own_address(instance), token_for(instance, "_owner", reader=True)
    with tempfile.TemporaryDirectory(prefix="kuntur-") as folder:
        yield Line.prepared(Path(folder), runtime, address, token, timeout=timeout)


def aim_of(config: Config, name: str, entry: Entry) -> Aim | None:
    assert config.catalog and config.factory
    if not (door := door_of(entry.kind, getattr(entry, "gatekeeper", ""))):
        return None
    submit = {key.lower(): str(value).strip('"') for key, value in getattr(entry, "submit", {}).items()}
    queue = submit.get("+remote_queue") or submit.get("batch_queue") or getattr(entry, "queue", None) or ""
    attrs = {key.lower(): str(value) for key, value in entry.attrs.items()}
    vos = [vo for vo, served in config.factory.frontends.items() if served.may_use(name)]
    vos += [config.frontend.vo] if config.frontend and config.frontend.vo != _ANY_VO else []
    vos = attrs.get("glidein_supported_vos", "").replace(",", " ").split() or vos
    usual = backend_class(entry.kind).usual_size(entry.cpus)[0]
    sizes = usual.cpus, entry.memory or usual.memory, entry.gpus, entry.pilot_walltime
    return Aim(name, door, queue, *sizes, tuple(vos), config.catalog.approved.get(name))


def aims(config: Config) -> list[Aim]:
    """Of the entries at gateways, whether they were approved, imported or written by hand."""
    if not (config.catalog and config.factory):
        return []
    return [
        aim
        for name, entry in config.factory.entries.items()
        if entry.kind in KINDS.values()
        and not any(fnmatchcase(name, glob) for glob in config.catalog.ignore)
        and (aim := aim_of(config, name, entry))
    ]


def compare(config: Config, line: Line) -> tuple[list[Drift], list[str]]:
    """What has drifted, and what cannot be told yet."""
    if not (wanted := aims(config)):
        return [], []
    sites = line.read({aim.approved.site if aim.approved else aim.door.host for aim in wanted})
    found, names = drifts(wanted, sites), {site.site for site in sites}
    unlisted = {each.entry for each in found if each.what == "gone" and each.site not in names}
    if unlisted and (age := line.age()) < _FILLING:
        doubt = f"is not listed, but the catalog started only {format_duration(age)} ago"
        return [e for e in found if e.entry not in unlisted], [f"{name} {doubt}" for name in sorted(unlisted)]
    return found, []
