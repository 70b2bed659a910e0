"""The private schedd through which the factory reaches gateways and clouds."""

import re
import shlex
from pathlib import Path

from kuntur.app.instance import Instance
from kuntur.app.master_scripts import master_entry
from kuntur.app.private_schedd import FOLDERS, schedd_config, schedd_script
from kuntur.batch.backend import backend_class
from kuntur.batch.grid import GridBackend
from kuntur.batch.grid_queue import GridFolder
from kuntur.condor.queue_log import holds_jobs
from kuntur.core.files import private_folder, write_atomically
from kuntur.pilot.knobs import render

_NAME = "GRID_SCHEDD"
_FROM_THE_USER = re.compile(r"GRIDMANAGER_|(C|ARC|EC2|GCE)_GAHP|DELEGATE_JOB_|EC2_RESOURCE_", re.IGNORECASE)
_HELPERS = {
    "C_GAHP": "CGahp",
    "C_GAHP_WORKER_THREAD": "CGahpWorker",
    "ARC_GAHP": "ArcGahp",
    "EC2_GAHP": "Ec2Gahp",
    "GCE_GAHP": "GceGahp",
}
# The schedd gives the jobs' KunturManager after -A.
_GRIDMANAGER = """\
#!/bin/sh
for word; do
    [ "$last" = -A ] && name=$word
    last=$word
done
case $name in
*.token) export KUNTUR_METHODS=SCITOKENS,SSL X509_CERT_DIR={authorities}/"$name" ;;
*.proxy) export KUNTUR_METHODS=SSL X509_CERT_DIR={authorities}/"$name" ;;
esac
exec {gridmanager} "$@"
"""
_SETTINGS = {
    "PERIODIC_EXPR_INTERVAL": 1,
    "GRIDMANAGER_SELECTION_EXPR": "KunturManager",
    "GRIDMANAGER_LOG_APPEND_SELECTION_EXPR": "true",
    "GRIDMANAGER_GAHPCLIENT_DEBUG": "false",
    "GRIDMANAGER_CONTACT_SCHEDD_DELAY": 1,
    "C_GAHP_CONTACT_SCHEDD_DELAY": 1,
    "GRIDMANAGER_JOB_PROBE_INTERVAL": 30,
    "GRIDMANAGER_RESOURCE_PROBE_INTERVAL": 30,
    "GRIDMANAGER_CHECKPROXY_INTERVAL": 60,
    # The entries' own limits hold instead. HTCondor's are 1,000 for a gateway and 20 for EC2.
    "GRIDMANAGER_MAX_SUBMITTED_JOBS_PER_RESOURCE": 10**7,
    "GRIDMANAGER_MAX_SUBMITTED_JOBS_PER_RESOURCE_EC2": 10**7,
    "MAX_JOBS_PER_OWNER": 10**7,
    "MAX_JOBS_PER_SUBMISSION": 10**7,
    "AUTH_SSL_CLIENT_CADIR": "$ENV(X509_CERT_DIR)",
    "AUTH_SSL_USE_CLIENT_PROXY_ENV_VAR": "true",
    # Built with OpenSSL 3.5, HTCondor 23.9 cannot receive a delegation. A copy gives a site no more than one would.
    "DELEGATE_JOB_GSI_CREDENTIALS": "false",
    "GRIDMANAGER.NETWORK_INTERFACE": "127.0.0.1",
    **{
        f"{helper}.SEC_CLIENT_AUTHENTICATION_METHODS": "$ENV(KUNTUR_METHODS)"
        for helper in ("C_GAHP", "C_GAHP_WORKER_THREAD")
    },
}


def grid_daemons(instance: Instance) -> tuple[list[str], dict[str, object]]:
    """Writes their scripts. Returns their names, for the master, and their settings."""
    if not _is_needed(instance):
        return [], {}
    folder = GridFolder.beside(instance.tools)
    script = schedd_script(instance, folder.root, folder.config)
    return [_NAME], master_entry(instance, _NAME, instance.layout.condor / "condor_grid_schedd", script)


def prepare_grid(instance: Instance) -> None:
    """Their files, before the master starts."""
    folder, owner = GridFolder.beside(instance.tools), instance.services_account.uid
    if not _is_needed(instance):
        folder.config.unlink(missing_ok=True)
        return
    own = [folder.root / name for name in FOLDERS]
    for each in (folder.root, folder.pilots, folder.authorities, *own):
        private_folder(each, owner)
    paths = {
        "authorities": folder.authorities,
        "gridmanager": instance.runtime.program("condor_gridmanager"),
    }
    quoted = {name: shlex.quote(str(path)) for name, path in paths.items()}
    write_atomically(folder.root / "gridmanager", _GRIDMANAGER.format(**quoted), 0o700, owner)
    write_atomically(folder.config, _config(instance, folder.root), owner=owner)


def _config(instance: Instance, folder: Path) -> str:
    settings = {
        **_SETTINGS,
        "NETWORK_HOSTNAME": instance.host,
        "NETWORK_INTERFACE": instance.listen_address,
        "SCHEDD_NAME": f"{instance.domain}@",  # by which a gateway tells this factory's jobs from others'
        "SCHEDD_LOG": "$(LOGS)/GridScheddLog",
        "GRIDMANAGER": "$(LOCAL_DIR)/gridmanager",
        "GRIDMANAGER_LOG": "$(LOGS)/GridmanagerLog",
        **{f"{helper}_LOG": f"$(LOGS)/{name}Log" for helper, name in _HELPERS.items()},
        **{f"{helper}_LOCK": f"$(LOCK)/{name}" for helper, name in _HELPERS.items()},
    }
    users = {
        name: value for name, value in instance.config.condor.settings.items() if _FROM_THE_USER.match(name)
    }
    return schedd_config(instance, folder, settings) + render(users)


def _is_needed(instance: Instance) -> bool:
    entries = instance.config.factory.entries.values() if instance.config.factory else ()
    kinds = {entry.kind for entry in entries}
    return any(issubclass(backend_class(kind), GridBackend) for kind in kinds) or holds_jobs(
        GridFolder.beside(instance.tools).root / "spool/job_queue.log"
    )
