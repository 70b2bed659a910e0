"""What must hold of this host for a valid configuration to work."""

import os
import shutil
import socket
import urllib.parse
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kuntur.app import network
from kuntur.app.accounting_role import check_accounting
from kuntur.app.catalog_role import check_catalog
from kuntur.app.config import Config
from kuntur.app.daemons_role import check_daemons
from kuntur.app.gateway_checks import check_gateway
from kuntur.app.policy_files import check_policy
from kuntur.app.probes_role import check_probes
from kuntur.app.web_role import check_web
from kuntur.auth.idtokens import read_token
from kuntur.batch.backend import Place, backend_class
from kuntur.condor.pilot_keys import Shipments
from kuntur.core.accounts import Account, account_exists
from kuntur.core.errors import BadInputError, KunturError
from kuntur.factory.config import Entry, FactoryConfig
from kuntur.frontend.config import FrontendConfig
from kuntur.frontend.credentials import credential_files, credential_warnings, read_credential

_PATIENCE = 5  # for a batch system's list of its nodes


def checks(config: Config) -> dict[str, Callable[[], list[str] | None]]:
    """By what they look at. Each raises BadInputError, or returns warnings."""
    return {
        "host": lambda: _check_host(config),
        "pilots": lambda: _check_pilots_files(config),
        "web": lambda: check_web(config),
        "frontend": lambda: _check_frontend(config, config.frontend) if config.frontend else [],
        "factory": lambda: _check_served(config, config.factory) if config.factory else [],
        "gateway": lambda: check_gateway(config, config.gateway) if config.gateway else [],
        "policy": lambda: check_policy(config),
        "accounting": lambda: check_accounting(config),
        "catalog": lambda: check_catalog(config),
        "probes": lambda: check_probes(config),
        "daemons": lambda: check_daemons(config),
    }


def preflight(config: Config, file: Path | None) -> list[str]:
    """Raises for what cannot work. Returns warnings about what could not be checked."""
    entries = config.factory.entries if config.factory else {}
    try:
        warnings = [warning for check in checks(config).values() for warning in check() or ()]
        warnings += check_reach(config, entries)
    except BadInputError as error:
        raise BadInputError(f"{file}: {error}") from None
    if not (config.frontend or config.factory):
        return warnings
    if not config.frontend and not (config.factory and config.factory.frontends):
        warnings.append("there is no [frontend] section, so nothing will ask for pilots")
    if not entries and not config.worker and not (config.frontend and config.frontend.factories):
        warnings.append("there is no entry under [factory.entries], so no job can run")
    return warnings


def _check_host(config: Config) -> None:
    path, tarball = config.condor.path, config.condor.tarball
    if path and not (path / "sbin/condor_master").exists():
        raise BadInputError(f"condor.path: {path} has no sbin/condor_master")
    if tarball and "://" not in tarball and not Path(tarball).is_file():
        raise BadInputError(f"condor.tarball: there is no file {tarball}")
    if config.is_shared and os.getuid() != 0:
        raise BadInputError("pool.users: only root can run jobs for other accounts")
    for key, name in config.accounts.model_dump(exclude_defaults=True).items():
        if not account_exists(name):
            raise BadInputError(f'accounts.{key}: there is no account "{name}" on this host')


def _check_frontend(config: Config, frontend: FrontendConfig) -> list[str]:
    for key, file in credential_files(frontend).items():
        try:
            if ".credentials." in key:
                read_credential(file)
            else:
                read_token(file, for_pilots=not key.endswith(".token_file"))
        except BadInputError as error:
            raise BadInputError(f"{key}: {error}") from None
    if frontend.pool and (key_file := frontend.pool.signing_key_file) and not os.access(key_file, os.R_OK):
        raise BadInputError(f"frontend.pool.signing_key_file: cannot read {key_file}")
    for name, credential in frontend.credentials.items():
        if credential.generator and not shutil.which(credential.generator[0]):
            raise BadInputError(
                f"frontend.credentials.{name}.generator: cannot run {credential.generator[0]}"
            )
    for name, link in frontend.factories.items():
        host = urllib.parse.urlsplit(f"//{link.collector}").hostname or ""
        if not config.network and not frontend.pool and not network.is_own(host):
            raise BadInputError(
                f"frontend.factories.{name}: its pilots could not reach a pool on loopback. {_add_network()}"
            )
    return credential_warnings(frontend)


def _check_pilots_files(config: Config) -> None:
    tables: dict[str, Shipments] = {}
    if frontend := config.frontend:
        tables |= {"frontend": frontend} | {
            f"frontend.groups.{name}": each for name, each in frontend.groups.items()
        }
    if factory := config.factory:
        tables |= {"factory": factory} | {
            f"factory.entries.{name}": each for name, each in factory.entries.items()
        }
    for table, keys in tables.items():
        for key, path in keys.paths().items():
            if not path.is_file():
                raise BadInputError(f"{table}.{key}: {path}: No such file")
        for problem in keys.problems():
            raise BadInputError(f"{table}.{problem}")


def _check_served(config: Config, factory: FactoryConfig) -> list[str]:
    warnings = []
    for name, served in factory.frontends.items():
        if served.account and not account_exists(served.account):
            raise BadInputError(
                f'factory.frontends.{name}.account: there is no account "{served.account}" on this host'
            )
        if served.account and os.getuid() != 0 and served.account != Account.current().name:
            raise BadInputError(
                f"factory.frontends.{name}.account: only root can run pilots as another account"
            )
        if not any(map(served.may_use, factory.entries)):
            warnings.append(f"factory.frontends.{name}.entries: no entry has such a name")
    if factory.frontends and os.getuid() != 0:
        warnings.append(
            "factory.frontends: without root all VOs share your account, wherever pilots run under it"
        )
    if factory.frontends and not config.network:
        warnings.append(
            "factory.frontends: without [network], only frontends on this host can reach the factory"
        )
    return warnings


def _add_network() -> str:
    return f'Add this host\'s public name:\n\n[network]\nhost = "{socket.gethostname()}"'


def check_reach(
    config: Config, entries: dict[str, Entry], hosts_of: Callable[[Entry], list[str]] | None = None
) -> list[str]:
    """Refuse an entry whose pilots would run on other hosts, and be told to call loopback."""
    advice = None
    if not config.network:
        advice = _add_network()
    elif network.is_loopback(address := config.network.addresses()[0]):
        advice = f"Here network.host resolves to {address}; set it to an address that those nodes can reach."
    elif config.frontend and config.frontend.pool:
        collector = urllib.parse.urlsplit(f"//{config.frontend.pool.collector}").hostname or ""
        if collector in ("localhost", "::1") or collector.startswith("127."):
            advice = "Set frontend.pool.collector to a name that those nodes can reach."
    sites = {entry.site_key: entry for entry in entries.values()}
    with ThreadPoolExecutor(16) as threads:
        answers = dict(zip(sites, threads.map(hosts_of or _hosts, sites.values()), strict=True))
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
