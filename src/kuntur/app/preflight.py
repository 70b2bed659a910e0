"""What must hold of this host for a valid configuration to work."""

import socket
import urllib.parse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kuntur.app import network
from kuntur.app.config import Config
from kuntur.app.gateway_checks import check_gateway
from kuntur.auth.idtokens import read_token
from kuntur.batch.backend import Place, backend_class
from kuntur.core.accounts import Account, account_exists
from kuntur.core.errors import BadInputError, KunturError
from kuntur.factory.config import Entry
from kuntur.frontend.config import FrontendConfig

_PATIENCE = 5  # for a batch system's list of its nodes


def preflight(config: Config, file: Path | None) -> list[str]:
    """Raises for what cannot work. Returns warnings about what could not be checked."""
    entries = config.factory.entries if config.factory else {}
    try:
        _check_host(config)
        if config.frontend:
            _check_tokens(config.frontend)
        for name, entry in entries.items():
            _check_scripts(name, entry)
        warnings = _check_reach(config, entries)
        if config.gateway:
            warnings += check_gateway(config, config.gateway)
    except BadInputError as error:
        raise BadInputError(f"{file}: {error}") from None
    if not config.pilot_roles:
        return warnings
    if not config.frontend:
        warnings.append("there is no [frontend] section, so nothing will ask for pilots")
    if not entries:
        warnings.append("there is no entry under [factory.entries], so no job can run")
    return warnings


def _check_host(config: Config) -> None:
    path, tarball = config.condor.path, config.condor.tarball
    if path and not (path / "sbin/condor_master").exists():
        raise BadInputError(f"condor.path: {path} has no sbin/condor_master")
    if tarball and "://" not in tarball and not Path(tarball).is_file():
        raise BadInputError(f"condor.tarball: there is no file {tarball}")
    for key, name in config.accounts.model_dump(exclude_defaults=True).items():
        if not account_exists(name):
            raise BadInputError(f'accounts.{key}: there is no account "{name}" on this host')


def _check_tokens(frontend: FrontendConfig) -> None:
    files = {
        f"groups.{name}.pilot_token_file": group.pilot_token_file for name, group in frontend.groups.items()
    }
    if frontend.pool:
        files |= {
            "pool.token_file": frontend.pool.token_file,
            "pool.pilot_token_file": frontend.pool.pilot_token_file,
        }
    for key, path in files.items():
        try:
            if path:
                read_token(path, for_pilots=key != "pool.token_file")
        except BadInputError as error:
            raise BadInputError(f"frontend.{key}: {error}") from None


def _check_scripts(name: str, entry: Entry) -> None:
    for script in entry.scripts:
        try:
            with script.open("rb") as content:
                head = content.read(8)
        except OSError as error:
            raise BadInputError(f"factory.entries.{name}.scripts: {script}: {error.strerror}") from None
        if b"#!" not in head and not head.startswith(b"\x7fELF"):
            raise BadInputError(
                f"factory.entries.{name}.scripts: {script} must start with a line such as #!/bin/sh"
            )


def _check_reach(config: Config, entries: dict[str, Entry]) -> list[str]:
    """Refuse an entry whose pilots would run on other hosts, and be told to call loopback."""
    advice = None
    if not config.network:
        advice = f'Add this host\'s public name:\n\n[network]\nhost = "{socket.gethostname()}"'
    elif network.is_loopback(address := config.network.addresses()[0]):
        advice = f"Here network.host resolves to {address}; set it to an address that those nodes can reach."
    elif config.frontend and config.frontend.pool:
        collector = urllib.parse.urlsplit(f"//{config.frontend.pool.collector}").hostname or ""
        if collector in ("localhost", "::1") or collector.startswith("127."):
            advice = "Set frontend.pool.collector to a name that those nodes can reach."
    sites = {entry.site_key: entry for entry in entries.values()}
    with ThreadPoolExecutor(16) as threads:
        answers = dict(zip(sites, threads.map(_hosts, sites.values()), strict=True))
    warnings = []
    for name, entry in entries.items():
        hosts = answers[entry.site_key]
        if isinstance(hosts, KunturError):
            caveat = (
                f"\nIf its nodes are other hosts, its pilots cannot reach loopback. {advice}"
                if advice
                else ""
            )
            warnings.append(f"factory.entries.{name}: cannot list its nodes: {hosts}{caveat}")
        elif advice and (other := next((host for host in hosts if not network.is_own(host)), None)):
            raise BadInputError(
                f"factory.entries.{name}: its pilots would run on other hosts, such as {other}, and could not "
                f"reach a service on loopback. {advice}"
            )
    return warnings


def _hosts(entry: Entry) -> list[str] | KunturError:
    options = entry.options.model_copy(update={"timeout": min(entry.options.timeout, _PATIENCE)})
    try:
        return backend_class(entry.kind)(options, Place("", Path(), Account.current())).hosts()
    except KunturError as error:
        return error
