"""A test job through each of a gateway's doors."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kuntur.app.instance import Instance
from kuntur.app.knobs import places
from kuntur.condor.tools import Tools
from kuntur.core.files import private_folder, write_atomically
from kuntur.pilot.knobs import ISOLATED, render, verbatim
from kuntur.tasks.probes.delivery import token_in
from kuntur.tasks.probes.gateway_job import check_gateway
from kuntur.tasks.probes.plan import Probe
from kuntur.tasks.probes.result import Result, worst_of
from kuntur.tasks.probes.schedd_job import check_schedd_door


def check_doors(instance: Instance | None, probe: Probe) -> Result:
    """With no instance, of the gateway that the probe names."""
    own = probe.config
    token = token_in(own.token_file) if own.token_file else ""

    def arc(url: str, ca_dir: Path | None) -> Result:
        return check_gateway(url, ca_dir, token, own.proxy_file, own.queue, probe.timeout)

    if instance is None:
        return arc(str(own.url), own.ca_dir)
    gateway, premises = instance.config.require_gateway(), instance.gateway_premises
    ca_dir = own.ca_dir or (gateway.identity.ca_dir if premises.certificate else premises.trial.ca_dir)
    if not (token or own.proxy_file):
        audience, lifetime = premises.audiences[0], probe.timeout + 60
        token = premises.trial.token("probe", audience=audience, groups=["/trial"], lifetime=lifetime)

    def through(door: str, address: str) -> Result:
        return arc(address, ca_dir) if door == "arc" else _condor(instance, probe, address, ca_dir, token)

    doors = premises.addresses(door for door in gateway.doors if token or door == "arc")
    with ThreadPoolExecutor() as threads:
        return worst_of(threads.map(through, doors, doors.values()))


def token_client(ca_dir: Path | None) -> dict[str, object]:
    """For HTCondor's tools, with a token in their LOCAL_DIR."""
    return {
        **ISOLATED,
        # The gateway's collector takes no token, and its schedd insists on all three.
        **{f"SEC_DEFAULT_{each}": "OPTIONAL" for each in ("AUTHENTICATION", "ENCRYPTION", "INTEGRITY")},
        "SEC_CLIENT_AUTHENTICATION_METHODS": "SCITOKENS",
        "SCITOKENS_FILE": "$(LOCAL_DIR)/token",
        **({"AUTH_SSL_CLIENT_CADIR": verbatim(ca_dir)} if ca_dir else {}),
    }


def _condor(instance: Instance, probe: Probe, address: str, ca_dir: Path | None, token: str) -> Result:
    account, folder = instance.services_account, instance.layout.role("probes") / f"client-{probe.name}"
    shutil.rmtree(folder, ignore_errors=True)
    private_folder(folder, account.uid)
    settings = places(instance.runtime, folder, account) | token_client(ca_dir)
    try:
        write_atomically(folder / "token", token, owner=account.uid)
        write_atomically(folder / "condor_config", render(settings), owner=account.uid)
        tools = Tools(instance.runtime, folder / "condor_config", min(probe.timeout / 3, 60))
        prefix = account.prefix(as_service=True)
        return check_schedd_door(tools, prefix, address, folder, probe.config.queue, probe.timeout)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
