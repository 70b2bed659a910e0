"""Which probes a configuration has."""

from pathlib import Path

from kuntur.app.config import Config
from kuntur.app.layout import Layout
from kuntur.core.errors import BadInputError
from kuntur.core.files import private_folder
from kuntur.tasks.probes.config import BUILT_IN, ProbeConfig
from kuntur.tasks.probes.launch import Launcher, account_for, check_account
from kuntur.tasks.probes.plan import Plan, Probe

_ACCOUNT = "kuntur-probe"
_SCHEDULES = {
    "gateway": "11,41 * * * *",
    "certificates": "13 * * * *",
    "crls": "23 * * * *",
    "tokens": "3-59/10 * * * *",
    "accounting": "33 * * * *",
}
_MOST = 500


def watched_files(config: Config, kind: str, layout: Layout) -> list[Path]:
    """What the configuration names, of the kind that a built-in probe looks at."""
    gateway, files = config.gateway, list[Path | None]()
    if kind == "disk":
        files = [layout.root, *(layout.role(name) for name in ("condor", "gateway", "worker", "daemons"))]
        files += [gateway.session_dir] if gateway else []
        files += [config.accounting.outgoing] if config.accounting else []
        files = [file for file in files if file and file.exists()]
    elif kind == "certificates":
        own = config.network.certificate if config.network else None
        files = [own or (layout.gateway / "trial/host.pem" if gateway else None)]
    elif kind == "crls" and gateway:
        files = [gateway.identity.ca_dir]
    elif kind == "tokens":
        if config.frontend:
            from kuntur.frontend.credentials import credential_files  # slow to import

            others = {
                each.file
                for each in config.frontend.credentials.values()
                if each.kind not in ("token", "proxy")
            }
            files = [file for file in credential_files(config.frontend).values() if file not in others]
        files += [config.catalog.token_file] if config.catalog else []
        files += [daemon.token_file for daemon in config.daemons.values()]
        files += [
            each.token_file or each.proxy_file for each in (config.probes or {}).values() if each.enabled
        ]
    return [file for file in files if file]


def _fits(config: Config, kind: str) -> bool:
    gateway, has_roles = config.gateway, bool(set(config.sections) - {"probes"})
    if kind == "gateway":
        return bool(gateway and gateway.identity.is_trial)
    if kind == "disk":
        return has_roles or not any(each.command or each.builtin for each in (config.probes or {}).values())
    if kind == "collector":
        return config.has_collector
    if kind == "schedd":
        return bool(config.frontend or config.has_builtin_pool or (gateway and "condor" in gateway.doors))
    return bool(config.accounting if kind == "accounting" else watched_files(config, kind, Layout(Path())))


def probes_of(config: Config) -> dict[str, Probe]:
    """The file's, and the built-in ones that fit the host's roles. None has its launcher yet."""
    if config.probes is None:
        return {}
    if len(config.probes) > _MOST:
        raise BadInputError(f"probes: there are more than the limit of {_MOST}")
    named = {name.lower() for name in config.probes}
    fitting = {kind: ProbeConfig() for kind in BUILT_IN if kind not in named and _fits(config, kind)}
    probes = {}
    for name, each in (config.probes | fitting).items():
        try:
            if each.enabled:
                probes[name] = _probe(config, name, each)
            else:
                each.kind(name)  # a misspelt name would turn nothing off
        except ValueError as error:
            raise BadInputError(f"probes.{name}: {error}") from None
    return probes


def _probe(config: Config, name: str, own: ProbeConfig) -> Probe:
    kind, gateway = own.kind(name), config.gateway
    check_account(own.account, f"probes.{name}.account", config.accounts.services)
    if kind == "gateway":
        if not (own.url or gateway):
            raise ValueError("url is missing, and this host has no gateway")
        if own.proxy_file and not (own.url or own.token_file or (gateway and "arc" in gateway.doors)):
            raise ValueError("the condor door is tested with a token_file, not a proxy_file")
        if not (own.token_file or own.proxy_file or (not own.url and _fits(config, kind))):
            raise ValueError("token_file or proxy_file is missing")
    elif kind and kind != "disk" and not (own.paths or _fits(config, kind)):
        lack = "paths is missing" if "paths" in BUILT_IN[kind] else f"this host has no {kind}"
        raise ValueError(lack)
    schedule = own.schedule or _SCHEDULES.get(kind or "", "*/5 * * * *")
    timeout = own.timeout or (900 if kind == "gateway" else 60)
    return Probe(name=name, config=own, kind=kind, schedule=schedule, timeout=timeout)


def prepared_plan(config: Config, config_file: Path | None, layout: Layout) -> Plan:
    """With the folders and accounts that it needs."""
    folder, home = layout.role("probes"), config_file.absolute().parent if config_file else Path("/")
    probes, alerts = probes_of(config), config.alerts
    for each in (folder, folder / "locks"):
        private_folder(each)

    def launcher(account: str | None, table: str) -> Launcher:
        return Launcher(account_for(account, _ACCOUNT, f"{table}.account", config.accounts.services), home)

    for name, probe in probes.items():
        if not probe.kind:
            probes[name] = probe.model_copy(
                update={"launcher": launcher(probe.config.account, f"probes.{name}")}
            )
    teller = launcher(alerts.account, "alerts") if alerts and alerts.command else None
    return Plan(folder=folder, probes=probes, alerts=alerts, alerts_launcher=teller)
