"""HTCondor-CE's configuration and map files, as a gateway."""

from collections.abc import Sequence
from pathlib import Path

from kuntur.core.errors import BadInputError
from kuntur.importers.access import ANY_CA
from kuntur.importers.ce_facts import carry_facts
from kuntur.importers.ce_maps import Maps, is_map_file
from kuntur.importers.ce_routes import STOCK_AFTER, STOCK_BEFORE, carry_routes
from kuntur.importers.condor_config import CondorConfig
from kuntur.importers.draft import Draft, Origin, files_in

# HTCondor-CE's own, so that a site's files are enough.
_DEFAULTS = {
    "PORT": "9619",
    "UID_DOMAIN": "users.htcondor.org",
    "USERS": "*@users.htcondor.org",
    "ALLOW_WRITE": "$(USERS)",
    "DENY_WRITE": "anonymous@*, *@unmapped, *@banned.htcondor.org",
    "SEC_WRITE_AUTHENTICATION_METHODS": "SCITOKENS, SSL, GSI",
    "AUTH_SSL_SERVER_CERTFILE": "/etc/grid-security/hostcert.pem",
    "AUTH_SSL_SERVER_KEYFILE": "/etc/grid-security/hostkey.pem",
    "AUTH_SSL_SERVER_CADIR": "/etc/grid-security/certificates",
    "CONDORCE_MAX_JOBS": "10000",
    "ROUTED_JOB_MAX_TIME": "4320",
    "JOB_ROUTER_DEFAULT_MAX_JOBS_PER_ROUTE": "$(CONDORCE_MAX_JOBS)",
    "JOB_ROUTER_DEFAULT_MAX_IDLE_JOBS_PER_ROUTE": "2000",
    "JOB_ROUTER_PRE_ROUTE_TRANSFORM_NAMES": STOCK_BEFORE,
    "JOB_ROUTER_POST_ROUTE_TRANSFORM_NAMES": STOCK_AFTER,
}


def import_htcondor_ce(paths: Sequence[Path]) -> Draft:
    """Files are read in the order given, so that a later one overrides."""
    draft, start = Draft("condor"), Origin(paths[0], 0)
    config = CondorConfig(draft, _DEFAULTS)
    files = [file for path in paths for file in files_in(path)]
    map_files = [file for file in files if is_map_file(file)]
    for file in files:
        if file not in map_files:
            config.read(file)
    _network(config, draft, start)
    _identity(config, draft, map_files, start)
    carry_routes(config, draft)
    if "routes" not in draft.table("gateway"):
        # With none, the gateway would run every job on its own host.
        raise BadInputError("\n".join([*draft.notes(), f"{start}: found no route that can be carried over"]))
    carry_facts(config, draft)
    config.note_the_rest()
    return draft


def _network(config: CondorConfig, draft: Draft, start: Origin) -> None:
    if not (knob := config.get("NETWORK_HOSTNAME") or config.get("FULL_HOSTNAME")):
        draft.note(
            start, "no host name is set; add [network] with host, gateway_condor_port, certificate and key"
        )
        return
    port = config.text("PORT")
    network = {"host": config.text(knob.name), "gateway_condor_port": int(port) if port.isdecimal() else port}
    for key, name in (("certificate", "AUTH_SSL_SERVER_CERTFILE"), ("key", "AUTH_SSL_SERVER_KEYFILE")):
        network[key] = (config.words(name) or [_DEFAULTS[name]])[-1]
    draft.put(knob.origin, "network", value=network)


def _identity(config: CondorConfig, draft: Draft, map_files: list[Path], start: Origin) -> None:
    if knob := config.get("CERTIFICATE_MAPFILE"):
        if (file := Path(config.text(knob.name))).is_file():
            map_files = [*map_files, file]  # it may lead to bans that the others lack
        else:
            draft.note(knob.origin, f"{file} is not here; only the map files that you name are read")
    maps = Maps(config, draft)
    for file in map_files:
        maps.read(file)
    maps.access.write()
    identity = draft.table("gateway", "identity")
    if not maps.access.allowed.entries:
        draft.note(start, "no client is mapped to an account, so nobody can submit")
    if certified := [who for who, _ in maps.access.allowed.entries if who["issuer"] == ANY_CA]:
        identity["ca_dir"] = config.text("AUTH_SSL_SERVER_CADIR") or _DEFAULTS["AUTH_SSL_SERVER_CADIR"]
        if any("group" in who for who in certified) or draft.bans:
            identity["voms_dir"] = "/etc/grid-security/vomsdir"
    # Without the host's name, an address has a gap; the default audience is then the gateway's own addresses.
    audience = [
        word
        for word in config.words("SCITOKENS_SERVER_AUDIENCE")
        if not word.startswith(":") and "//:" not in word
    ]
    for issuer in identity.get("issuers", {}).values() if audience else ():
        issuer["audience"] = audience
    for name in ("ALLOW_WRITE", "DENY_WRITE"):
        hosts = [word for word in config.words(name) if word != "*" and ("@" not in word or "/" in word)]
        if hosts and (knob := config.get(name)) and not knob.is_stock:
            draft.note(knob.origin, f"the gateway does not go by the client's host, as in {hosts[0]}")
