"""A schedd under the main master with a configuration of its own. It listens on loopback, and tells no collector."""

import shlex
from collections.abc import Mapping
from pathlib import Path

from kuntur.app import knobs
from kuntur.app.instance import Instance
from kuntur.app.master_scripts import dropping_root
from kuntur.pilot.knobs import ISOLATED, render, verbatim

# The shell stays, so that the instance's processes have one schedd by that name, the users'. No credential of
# whoever started the instance may stand in for a VO's.
_SCRIPT = """\
#!/bin/sh
{drop}unset CONDOR_INHERIT CONDOR_PRIVATE_INHERIT BEARER_TOKEN BEARER_TOKEN_FILE X509_USER_PROXY X509_CERT_DIR
CONDOR_CONFIG={config} {schedd} -f &
trap 'kill -HUP $!' HUP
trap 'kill -QUIT $!' QUIT TERM
until wait $!; status=$?; ! kill -0 $! 2>/dev/null; do :; done
rm -rf {scratch}/*  # copies of proxies
exit $status
"""
_SETTINGS = {
    "COLLECTOR_HOST": "",
    "USE_SHARED_PORT": "false",
    "USE_PROCD": "false",
    "HISTORY": "",
    "LOG": "$(LOCAL_DIR)",  # where the daemons work, which the ARC back end relies on
    "TMP_DIR": "$(LOCAL_DIR)/scratch",
    "SCHEDD_ADDRESS_FILE": "$(SPOOL)/.schedd_address",
    "SCHEDD_DAEMON_AD_FILE": "$(SPOOL)/.schedd_classad",
    "SCHEDD_MIN_INTERVAL": 1,
    "SCHEDD_INTERVAL": 5,
    "MAX_DEFAULT_LOG": "10 Mb",
    "SCHEDD.NETWORK_INTERFACE": "127.0.0.1",
    "BIND_ALL_INTERFACES": "false",
    "ENABLE_IPV6": "false",
}
FOLDERS = ("spool", "lock", "scratch")


def schedd_script(instance: Instance, folder: Path, config_file: Path) -> str:
    """All of it runs as the services' account, whose folder that is."""
    prefix = shlex.join(dropping_root(instance))
    return _SCRIPT.format(
        drop=prefix and f'[ "$(id -u)" != 0 ] || exec {prefix} "$0" "$@"\n',
        config=shlex.quote(str(config_file)),
        scratch=shlex.quote(str(folder / "scratch")),
        schedd=shlex.quote(str(instance.runtime.program("condor_schedd"))),
    )


def schedd_config(instance: Instance, folder: Path, more: Mapping[str, object]) -> str:
    """`more` may use $(LOGS), the instance's folder for them."""
    account = instance.services_account
    settings = {
        **ISOLATED,
        **knobs.places(instance.runtime, folder, account),
        **knobs.security(instance.layout.secrets, instance.domain, f"{account.name}@{instance.domain}"),
        **_SETTINGS,
        "LOGS": verbatim(instance.layout.logs),
        **more,
    }
    return knobs.HEADER + render(settings)
