"""What must hold of this host for its gateway to work."""

import os
import shutil
import ssl
import stat
from pathlib import Path

from kuntur.app import network
from kuntur.app.config import Config
from kuntur.batch.backend import Place, backend_class
from kuntur.core.accounts import Account, account_exists
from kuntur.core.errors import BadInputError, KunturError
from kuntur.gateway.config import GatewayConfig, QueueConfig
from kuntur.gateway.deputy.accounts import eligible_for

_PATIENCE = 5


def check_gateway(config: Config, gateway: GatewayConfig) -> list[str]:
    """Raises for what cannot work, and returns warnings."""
    service = config.accounts.gateway
    for key, path in gateway.paths().items():
        _check_access(f"gateway.{key}", path, service, os.R_OK)
    for number, callout in enumerate(gateway.callouts):
        if "%" not in (program := callout.command[0]):
            found = Path(shutil.which(program) or program)
            _check_access(f"gateway.callouts.{number}.command", found, service, os.R_OK | os.X_OK)
    if gateway.session_dir:
        existing = gateway.session_dir if gateway.session_dir.exists() else gateway.session_dir.parent
        _check_access("gateway.session_dir", existing, service, os.X_OK)
    if config.network and config.network.certificate:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(
                config.network.certificate, config.network.key, ""
            )
        except OSError as error:
            raise BadInputError(f"network.certificate and network.key cannot be used: {error}") from None
    _check_accounts(config, gateway)
    warnings = [
        warning for name, queue in gateway.queues.items() if (warning := _check_queue(name, queue, gateway))
    ]
    is_public = config.network and not all(map(network.is_loopback, config.network.addresses()))
    if is_public and gateway.identity.is_trial:
        warnings.append(
            "gateway.identity: the trial is on; off loopback its users need a mapping like any other"
        )
    return warnings


def _check_access(key: str, path: Path, service: str, wanted: int) -> None:
    if not path.exists():
        raise BadInputError(f"{key}: there is no {path}")
    steps = [*((folder, os.X_OK) for folder in reversed(path.resolve().parents)), (path.resolve(), wanted)]
    for step, need in steps:
        if not _may(step, need, service):
            who = f"the account {service}" if os.getuid() == 0 else "you"
            raise BadInputError(f"{key}: {who} cannot use {path}; see the mode of {step}")


def _may(path: Path, need: int, service: str) -> bool:
    """For root, by the mode alone; an ACL that shows in the group's bits gets the benefit of the doubt."""
    if os.getuid() != 0:
        return os.access(path, need)
    facts, mode = path.stat(), stat.S_IMODE(path.stat().st_mode)
    if account_exists(service):
        account = Account.named(service)
        if facts.st_uid == account.uid:
            mode >>= 6
        elif facts.st_gid in os.getgrouplist(
            service, account.gid
        ) or "system.posix_acl_access" in os.listxattr(path):
            mode |= mode >> 3
    return mode & need == need


def _check_accounts(config: Config, gateway: GatewayConfig) -> None:
    accounts, identity = config.accounts, gateway.identity
    eligible = eligible_for(
        os.getuid() == 0,
        gateway.lowest_uid,
        accounts.guest if os.getuid() == 0 else Account.current().name,
        (accounts.gateway, accounts.services),
    )
    named = {f"map.{number}": rule.account for number, rule in enumerate(identity.map)}
    named |= {f"issuers.{name}": issuer.account or "" for name, issuer in identity.issuers.items()}
    for key, name in named.items():
        try:
            if name and not name.startswith(".") and name != accounts.guest:
                eligible.entry(name)
        except KunturError as error:
            raise BadInputError(f"gateway.identity.{key}.account: {error}") from None


def _check_queue(name: str, queue: QueueConfig, gateway: GatewayConfig) -> str:
    options = queue.options.model_copy(update={"timeout": min(queue.options.timeout, _PATIENCE)})
    backend = backend_class(queue.kind)(options, Place("", Path(), Account.current()))
    try:
        hosts = backend.hosts()
    except KunturError as error:
        return f"gateway.queues.{name}: cannot list its nodes: {error}"
    if (
        not gateway.session_dir
        and not backend.moves_files
        and (other := next((host for host in hosts if not network.is_own(host)), None))
    ):
        raise BadInputError(
            f"gateway.queues.{name}: its jobs would run on other hosts, such as {other}. "
            "Set gateway.session_dir to a folder that those share with this one."
        )
    return ""
