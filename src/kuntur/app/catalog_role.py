"""The catalog's part of an instance."""

import json
import re
import shutil

from kuntur.app.config import Config
from kuntur.app.instance import Instance
from kuntur.auth.expiry import claims_of
from kuntur.auth.idtokens import read_token
from kuntur.catalog.config import CatalogConfig
from kuntur.core.errors import BadInputError, KunturError
from kuntur.core.files import write_atomically
from kuntur.core.units import plural
from kuntur.pilot.knobs import log_mark, verbatim

_SOCKET = "catalog"
_SHOWN, _PATIENCE = 5, 5
_ITSELF = "isUndefined(TARGET.AuthenticatedIdentity)"  # every ad from outside has one
# An ad replaces the one with its Name, ScheddName and address. Those may be expressions that give the
# collector's check one answer and its table another, so the check is on their source.
_OWN_AD = " && ".join(
    [
        r'unparse(Name) =?= strcat("\"", splitUserName(AuthenticatedIdentity)[0], "\"")',
        r'unparse(MyType) =?= strcat("\"", "Scheduler", "\"")',
        'unparse(ScheddName) =?= ""',
        "size(unparse(OSG_ResourceCatalog)) <= 2 * 1024 * 1024",
        'unparse(ClassAdLifetime) =?= ""',
        'regexp("^[0-9]*$", unparse(LastHeardFrom))',
        'regexp("^(|false|true|time[(][)] > LastHeardFrom [+] [0-9]+)$", unparse(Absent))',
    ]
)


def identity(instance: Instance, name: str) -> str:
    return f"{name}@catalog.{instance.domain}"


def token_for(instance: Instance, name: str, *, reader: bool) -> str:
    rights = ["READ"] if reader else ["READ", "ADVERTISE_SCHEDD"]
    return instance.issuer.token(identity(instance, name), rights)


def own_address(instance: Instance, *, public: bool = False) -> str:
    return f"{instance.host if public else instance.listen_address}:{instance.port}?sock={_SOCKET}"


def _site_name(token: str) -> str | None:
    """None for a token that can only read."""
    claims = claims_of(token)
    may_tell = re.search("ADVERTISE_SCHEDD|DAEMON", claims.get("scope", "DAEMON"))
    return str(claims.get("sub", "")).partition("@")[0] if may_tell else None


def check_catalog(config: Config) -> list[str]:
    if not (catalog := config.catalog):
        return []
    try:
        token = read_token(catalog.token_file) if catalog.token_file else None
    except BadInputError as error:
        raise BadInputError(f"catalog.token_file: {error}") from None
    entries = config.factory.entries if config.factory else {}
    warnings = [
        f"catalog.approved.{name}: there is no such entry" for name in catalog.approved if name not in entries
    ]
    if config.gateway and catalog.collector and not (token and _site_name(token)):
        warnings.append(
            "catalog.token_file: without a site's token, the gateway is not listed in the catalog"
        )
    if config.gateway and catalog.collector and not config.network:
        warnings.append("catalog: without [network], the gateway is listed with a loopback address")
    return warnings


def write_catalog_files(instance: Instance) -> None:
    """After the other roles' files, and before any master starts."""
    catalog, gateway = instance.config.catalog, instance.config.gateway
    if not gateway:
        return
    premises, token = instance.gateway_premises, None
    shutil.rmtree(premises.catalog, ignore_errors=True)
    if catalog and catalog.is_central:
        token = token_for(instance, instance.host, reader=False)
    elif catalog and catalog.token_file:
        token = read_token(catalog.token_file)
    if catalog and token and (name := _site_name(token)):
        from kuntur.catalog.collector import Line

        address, owner = catalog.collector or own_address(instance), premises.account.uid
        line = Line.prepared(premises.catalog, premises.tools.runtime, address, token, owner)
        link = json.dumps({"name": name, "address": line.address})
        write_atomically(premises.catalog / "link.json", link, owner=owner)


def catalog_daemons(instance: Instance, ours: str) -> tuple[list[str], dict[str, object]]:
    """Their names, for the master, and their settings. `ours` is the instance's own identities."""
    if not ((catalog := instance.config.catalog) and catalog.is_central):
        return [], {}
    logs, own = instance.layout.logs, _collector(instance, catalog, ours)
    settings = {"CATALOG": "$(COLLECTOR)", "CATALOG_ARGS": f'"-f -sock {_SOCKET} {log_mark(logs)}"'}
    return ["CATALOG"], settings | {f"CATALOG.{key}": value for key, value in own.items()}


def _collector(instance: Instance, catalog: CatalogConfig, ours: str) -> dict[str, object]:
    """One to itself: in the pool's, sites could read every slot, and be taken for its schedds."""
    invited = identity(instance, "*")  # a reader's token lacks the right to advertise
    optional = {f"SEC_READ_{each}": "OPTIONAL" for each in ("AUTHENTICATION", "ENCRYPTION", "INTEGRITY")}
    return {
        "COLLECTOR_LOG": verbatim(instance.layout.logs / "CatalogLog"),
        "COLLECTOR_ADDRESS_FILE": "",
        "COLLECTOR_HOST": own_address(instance),
        "COLLECTOR_QUERY_WORKERS": 4,  # so that a slow reader holds up no site
        "COLLECTOR_REQUIREMENTS": f"{_ITSELF} || evalInEachContext({_OWN_AD}, {{TARGET}})[0]",
        "COLLECTOR_GETAD_OPTIONS": 0,  # parse an ad as it comes, or one that is garbled would fail every query
        "IGNORE_INVALIDATE": "true",  # or any site could withdraw any other
        "CLASSAD_LIFETIME": catalog.keep_absent,
        "ABSENT_REQUIREMENTS": "false",  # with any, absent ads are shown only to those who ask for them
        "ENABLE_CCB_SERVER": "false",
        "ALLOW_READ": "*" if catalog.public else f"{ours}, {invited}",
        "ALLOW_ADVERTISE_SCHEDD": invited,
        "ALLOW_ADVERTISE_STARTD": ours,
        "SEC_TOKEN_ISSUER_KEY": "none",
        "SEC_TOKEN_FETCH_ALLOWED_SIGNING_KEYS": "none",
        **(optional if catalog.public else {}),
    }


def catalog_problems(instance: Instance) -> list[str]:
    """There is no query for an instance that has no entry at a gateway."""
    if not (catalog := (config := instance.config).catalog) or not config.factory:
        return []
    from kuntur.app.catalog_entries import compare, line_to

    try:
        with line_to(catalog, instance, instance.runtime, _PATIENCE) as line:
            found, _ = compare(config, line)
    except KunturError as error:
        return [str(error)]
    problems = [
        f"the entry {each.entry} has drifted from the catalog: {each.what}: {each.text}" for each in found
    ]
    rest = f"and {plural(len(found) - _SHOWN, 'more difference')}; see `kuntur catalog drift`"
    return problems[:_SHOWN] + [rest] * (len(found) > _SHOWN)
