"""What the section adds to a host's HTCondor."""

import re
import shutil
from pathlib import Path

from kuntur.condor.expr_literals import literal
from kuntur.core.errors import BadInputError
from kuntur.pilot.knobs import log_mark, render, verbatim
from kuntur.policy.host import File, Folder, Fragment, Host
from kuntur.policy.kerberos.config import KerberosConfig, MonitorSettings

_PYTHON = Path("/usr/bin/python3")
_SERVICE = "kuntur.policy.kerberos.service"
_GETS_TICKET = "SendCredential =?= true && !member(JobUniverse, {7, 9, 12})"
_OWN_REMAPS = 'size(TransferOutputRemaps ?: "") > 0 ? strcat(";", TransferOutputRemaps) : ""'
# A cluster's later jobs inherit from its first, so each rule looks whether it has been applied.
# HTCondor takes a refreshed ticket for output, and would leave it in the user's folder or at a URL.
_JOB_RULES = f"""JOB_TRANSFORM_NAMES = $(JOB_TRANSFORM_NAMES) KunturKerberosNodes KunturKerberosOutput
JOB_TRANSFORM_KunturKerberosNodes @=end
  REQUIREMENTS {_GETS_TICKET} && !regexp("HasKerberosMonitor", unparse(Requirements))
  SET Requirements ($(MY.Requirements)) && TARGET.HasKerberosMonitor =?= true
@end
JOB_TRANSFORM_KunturKerberosOutput @=end
  REQUIREMENTS {_GETS_TICKET} && !regexp("[.]cc=/dev/null", TransferOutputRemaps ?: "")
  EVALSET TransferOutputRemaps strcat(Owner, ".cc=/dev/null", {_OWN_REMAPS})
@end
SUBMIT_REQUIREMENT_NAMES = $(SUBMIT_REQUIREMENT_NAMES) KunturKerberos
SUBMIT_REQUIREMENT_KunturKerberos = !({_GETS_TICKET}) || OutputDestination is undefined \\
  || TransferOutput isnt undefined
SUBMIT_REQUIREMENT_KunturKerberos_REASON = \\
  "With output_destination, name your files in transfer_output_files, or your Kerberos ticket would go there too."
"""
# The starter fetches the ticket of the account that the job runs as.
_RUNS_AS_OWNER = "$(STARTER_ALLOW_RUNAS_OWNER:true) && MY.UidDomain == splitUserName(TARGET.User)[1]"


def check(config: KerberosConfig) -> list[str]:
    """Raises BadInputError for what cannot work on this host. Returns warnings."""
    if not shutil.which("kinit") or not _PYTHON.exists():
        raise BadInputError(f"kerberos: needs MIT's kinit (krb5-user, or krb5-workstation) and {_PYTHON}")
    if config.krb5_conf and not config.krb5_conf.is_file():
        raise BadInputError(f"kerberos.krb5_conf: there is no file {config.krb5_conf}")
    secrets = {"keytab": config.keytab, "worker_keytab": config.worker_keytab, "ca_key": config.ca_key}
    present = {key: path for key, path in secrets.items() if path and path.exists()}
    for key, path in present.items():
        if path.stat().st_mode & 0o007:
            raise BadInputError(f"kerberos.{key}: every account can read or change {path}; chmod it to 600")
    warnings = []
    if not present.keys() - {"ca_key"}:
        warnings.append(
            f"kerberos: a submit host needs {config.keytab} and a worker {config.worker_keytab}; neither is here"
        )
    if "keytab" in present and config.ca_key and "ca_key" not in present:
        warnings.append(f"kerberos.ca_key: a submit host needs {config.ca_key}, which is not here")
    if not config.ca_key:
        warnings.append("kerberos: without ca_key, a job's ticket ends with the renewable life of the user's")
    return warnings


def fragment(config: KerberosConfig, host: Host) -> Fragment:
    if host.daemons & {"SCHEDD", "STARTD"} and not host.has_root:
        # Without root, HTCondor's starter aborts on a job that wants a ticket.
        raise BadInputError(
            "kerberos: HTCondor passes on tickets only where it runs as root. "
            'Start it as root; an instance with a pool also needs [pool] users, such as ["*"]'
        )
    exempt = ["root", host.account.name, *config.exempt]
    pattern = "|".join(name.replace(".", "[.]").replace("*", ".*") for name in exempt)
    waiting = {"SEC_CREDENTIAL_REFRESH_INTERVAL": 0, "CREDD_POLLING_TIMEOUT": 20 + config.hook_timeout}
    result = _producer(config, host, pattern) + Fragment(render(waiting))
    if "SCHEDD" in host.daemons:
        result += _submit_side(config, host, pattern)
    if "STARTD" in host.daemons:
        result += _execute_side(config, host, pattern)
    return result


def _producer(config: KerberosConfig, host: Host, exempt: str) -> Fragment:
    script, here = host.folder / "kerberos-producer", Path(__file__).parent
    source = (here / "gss.py").read_text() + re.sub(
        r"(?m)^from kuntur.*$", "", (here / "producer.py").read_text()
    )
    call = f"produce({config.service!a}, {str(config.krb5_conf or '')!a})"
    # Evaluated when it is used: USERNAME is not yet known while the files are read.
    is_exempt = f'regexp("^({exempt});", "$(USERNAME);")'
    knobs = {
        "KUNTUR_PRODUCER": f'{is_exempt} ? "" : {verbatim(literal(str(script)))}',
        "SEC_CREDENTIAL_PRODUCER": "$STRING(KUNTUR_PRODUCER)",
    }
    return Fragment(render(knobs), {script: File(f"#!{_PYTHON} -IS\n{source}\n\n{call}\n", 0o755)})


def _monitor(config: KerberosConfig, host: Host, exempt: str, name: str, *, is_worker: bool) -> Fragment:
    folder, tools = host.folder / f"{name}-credentials", host.tools
    settings = MonitorSettings(
        config=config,
        is_worker=is_worker,
        folder=folder,
        runtime=tools.runtime.root,
        condor_config=tools.config_file,
        exempt=exempt,
    )
    # Where a master has both sides, the starter must not overwrite what users store.
    prefixes = ("STARTD.", "STARTER.") if is_worker else ("",)
    knobs = {f"{prefix}SEC_CREDENTIAL_DIRECTORY_KRB": verbatim(folder) for prefix in prefixes}
    files = {folder: Folder(0o700)}
    return Fragment(render(knobs), files) + host.service(name, _SERVICE, settings, keeps_root=True)


def _submit_side(config: KerberosConfig, host: Host, exempt: str) -> Fragment:
    knobs = {
        "DAEMON_LIST": "$(DAEMON_LIST) CREDD",
        "CREDD_ARGS": f'"-f {log_mark(host.logs)}"',
        "CREDD_UPDATE_INTERVAL": "$(SCHEDD_INTERVAL)",
        "SYSTEM_JOB_MACHINE_ATTRS": "$(SYSTEM_JOB_MACHINE_ATTRS) Machine",
    }
    return Fragment(render(knobs) + _JOB_RULES) + _monitor(config, host, exempt, "kerberos", is_worker=False)


def _execute_side(config: KerberosConfig, host: Host, exempt: str) -> Fragment:
    knobs = {
        "HasKerberosMonitor": _RUNS_AS_OWNER,
        "STARTD_ATTRS": "$(STARTD_ATTRS) HasKerberosMonitor",
        "SEC_CREDENTIAL_REFRESH": max(min(config.ticket_life // 12, 60), 1),
    }
    name = "kerberos_execute" if "SCHEDD" in host.daemons else "kerberos"
    return Fragment(render(knobs)) + _monitor(config, host, exempt, name, is_worker=True)
