"""The schedd's configuration, and the files that it needs before it starts."""

import os
import secrets
import sys
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING

from kuntur.core.errors import KunturError
from kuntur.core.files import private_folder, write_atomically
from kuntur.core.privilege import closed_ancestor
from kuntur.gateway.config import GatewayConfig
from kuntur.gateway.premises import GatewayPremises
from kuntur.gateway.schedd.places import Places
from kuntur.pilot.knobs import verbatim

if TYPE_CHECKING:
    from kuntur.auth.trial import Trial

_KEEP_HELD = 86400
_CLIENTS = "*.client/*"
# A superuser by name can edit nothing until the schedd has a record of it. This one needs none.
_SUPERUSER = "condor@child"
_METHODS = "IDTOKENS, SCITOKENS, SSL"
_MAP = """\
SCITOKENS /.*/ PLUGIN:KUNTUR
@include "{certificates}"
SSL /.*/ nobody@this-certificate-is-new-to-the-gateway--try-again.refused
"""


def door_knobs(config: GatewayConfig, premises: GatewayPremises, trial: "Trial") -> dict[str, object]:
    return _authentication(config, premises, trial) | _authorisation(premises) | _queue(config, premises)


def _words(*words: object) -> str:
    """In HTCondor's syntax for arguments and environments."""
    return " ".join("'{}'".format(verbatim(word).replace("'", "''")) for word in words)


def _authentication(config: GatewayConfig, premises: GatewayPremises, trial: "Trial") -> dict[str, object]:
    places, identity = Places(premises), config.identity
    ca_dirs = [folder for folder in (identity.ca_dir, identity.is_trial and trial.ca_dir) if folder]
    variables = _words(
        f"X509_CERT_DIR={identity.ca_dir or trial.ca_dir}",
        f"X509_VOMS_DIR={identity.voms_dir or trial.voms_dir}",
        # Or else libSciTokens would fetch keys from whichever address a stranger's token names.
        "https_proxy=none://",
        "no_proxy=",
        "NO_PROXY=",
    )
    environment = '"{}"'.format(variables.replace('"', '""'))
    certificate, key = premises.host_credentials
    return {
        **{f"{daemon}.SEC_DEFAULT_AUTHENTICATION_METHODS": _METHODS for daemon in ("SCHEDD", "COLLECTOR")},
        **{f"{daemon}_ENVIRONMENT": environment for daemon in ("SCHEDD", "COLLECTOR")},
        "SCHEDD.SEC_DEFAULT_SESSION_DURATION": 60,  # after which a ban reaches a client that is connected
        "CERTIFICATE_MAPFILE": verbatim(places.map),
        "CERTIFICATE_MAPFILE_ASSUME_HASH_KEYS": "true",
        "AUTH_SSL_SERVER_CERTFILE": verbatim(certificate),
        "AUTH_SSL_SERVER_KEYFILE": verbatim(key),
        "AUTH_SSL_SERVER_CAFILE": "",
        "AUTH_SSL_SERVER_CADIR": ":".join(map(verbatim, ca_dirs)),
        "AUTH_SSL_SERVER_USE_DEFAULT_CAS": "false",
        "AUTH_SSL_ALLOW_CLIENT_PROXY": "true",
        "COLLECTOR_BOOTSTRAP_SSL_CERTIFICATE": "false",
        "USE_VOMS_ATTRIBUTES": "true",
        "SEC_SCITOKENS_CACHE": verbatim(places.key_cache.parents[1]),
        # The library checks the signature, and leaves the audience and the rest to the plugin.
        "SEC_SCITOKENS_ALLOW_FOREIGN_TOKEN_TYPES": "true",
        "SEC_SCITOKENS_FOREIGN_TOKEN_ISSUERS": "*",
        "SEC_SCITOKENS_PLUGIN_NAMES": "KUNTUR",
        "SEC_SCITOKENS_PLUGIN_KUNTUR_COMMAND": _words(_python(premises), "-IS", places.plugin, places.socket),
        "SCHEDD_SECURITY_LOG": verbatim(places.security_log),
        "MAX_SCHEDD_SECURITY_LOG": "2 Mb",
        # Anyone may ask the collector for its settings. Daemons run in LOG, and a full path may hold spaces.
        "SCHEDD.LOCAL_CONFIG_FILE": f"../{places.schedd_only.name}",
    }


def _python(premises: GatewayPremises) -> Path:
    for python in (Path(sys.executable).resolve(), Path("/usr/bin/python3")):
        if python.exists() and not (premises.shared and closed_ancestor(python)):
            return python
    raise KunturError(
        f"the condor door needs a Python that {premises.condor_account.name} can run; install /usr/bin/python3"
    )


def _authorisation(premises: GatewayPremises) -> dict[str, object]:
    return {
        "SCHEDD.ALLOW_READ": f"$(ALLOW_READ), {_CLIENTS}",
        "SCHEDD.ALLOW_WRITE": f"$(ALLOW_WRITE), {_CLIENTS}",
        # Clients look the schedd up there, and it holds nothing about jobs or their owners.
        "COLLECTOR.ALLOW_READ": "*",
        **{
            f"COLLECTOR.SEC_READ_{each}": "OPTIONAL" for each in ("AUTHENTICATION", "ENCRYPTION", "INTEGRITY")
        },
        "COLLECTOR_REQUIREMENTS": 'MyType =!= "Submitter"',
        "QUEUE_SUPER_USERS": f"root, {_SUPERUSER}",
        # A token from the schedd itself would outlast the client's own, and any ban.
        **{
            f"{daemon}.{knob}": "none"
            for daemon in ("SCHEDD", "COLLECTOR")
            for knob in ("SEC_TOKEN_ISSUER_KEY", "SEC_TOKEN_FETCH_ALLOWED_SIGNING_KEYS")
        },
    }


def _queue(config: GatewayConfig, premises: GatewayPremises) -> dict[str, object]:
    services = f"root,{premises.account.name},{premises.condor_account.name}" if premises.shared else "root"
    requirements = {
        "Universe": ("JobUniverse =?= 5", "this gateway takes only vanilla jobs"),
        "Spool": (
            "JobStatus =?= 5 && HoldReasonCode =?= 16",
            "send the job with its files: use the grid universe, or condor_submit -remote",
        ),
        "Size": (
            f"(TransferInputSizeMB ?: 0) <= {config.max_upload}",
            f"the input files of one job may take {config.max_upload} MB",
        ),
        "Client": (
            f'regexp("[.]client$", User) && !stringListMember(Owner, "{services}")',
            "submit with a token or a proxy that the site maps to an account",
        ),
    }
    since = "time() - EnteredCurrentStatus"
    return {
        # Nothing runs here, and nothing is fetched.
        "MAX_JOBS_RUNNING": 0,
        "START_LOCAL_UNIVERSE": "false",
        "START_SCHEDULER_UNIVERSE": "false",
        "GRIDMANAGER": "/bin/false",
        "ENABLE_URL_TRANSFERS": "false",
        "SCHEDD_ALLOW_LATE_MATERIALIZE": "false",
        "SCHEDD_SEND_RESCHEDULE": "false",
        "SCHEDD_RESTART_REPORT": "",
        "HISTORY": "",  # every client could read it
        "MAX_JOBS_SUBMITTED": 2 * config.max_jobs,
        "SUBMIT_REQUIREMENT_NAMES": " ".join(requirements),
        **{f"SUBMIT_REQUIREMENT_{name}": test for name, (test, _) in requirements.items()},
        **{f"SUBMIT_REQUIREMENT_{name}_REASON": f'"{why}"' for name, (_, why) in requirements.items()},
        # The schedd rewrites User when it restarts.
        "JOB_TRANSFORM_NAMES": "Kuntur",
        "JOB_TRANSFORM_Kuntur": (
            "[ eval_set_KunturClient = User; set_KunturAttempt = 0; set_KunturHiddenIn = 0; "
            'set_KunturFailure = ""; set_Managed = "Schedd" ]'
        ),
        "IMMUTABLE_JOB_ATTRS": "KunturClient JobUniverse QDate",
        "PROTECTED_JOB_ATTRS": "KunturAttempt KunturHiddenIn KunturFailure Managed ManagedManager",
        "PERIODIC_EXPR_INTERVAL": 5,
        "SYSTEM_PERIODIC_HOLD": f"JobStatus == 1 && {since} > {config.wait_timeout}",
        "SYSTEM_PERIODIC_HOLD_REASON": 'strcat("it waited too long for ", KunturWaitsFor ?: "the gateway")',
        "SYSTEM_PERIODIC_REMOVE": (
            f"JobStatus == 5 && {since} > {min(_KEEP_HELD, config.keep_sessions)}"
            f" || JobStatus == 4 && {since} > {config.keep_sessions}"
        ),
    }


def prepare_door(config: GatewayConfig, premises: GatewayPremises, trial: "Trial") -> None:
    places = Places(premises)
    write_atomically(places.map, _MAP.format(certificates=places.certificates_map), 0o644)
    write_atomically(places.plugin, (resources.files(__package__) / "plugin.py").read_bytes(), 0o644)
    # HTCondor's tools take the first token by name.
    token = premises.tools.run("condor_token_create", "-identity", _SUPERUSER)
    write_atomically(places.token, token, owner=premises.account.uid)
    private_folder(places.security_log.parent, premises.condor_account.uid)
    os.chown(places.security_log.parent, -1, premises.account.gid)
    places.security_log.parent.chmod(0o750)
    if not places.schedd_only.exists():
        time_format = f"{secrets.token_hex(6)} %m/%d/%y %H:%M:%S"
        write_atomically(places.schedd_only, f'DEBUG_TIME_FORMAT = "{time_format} "\n', 0o644)
