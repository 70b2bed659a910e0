"""What the section adds to a host's HTCondor."""

import grp

from kuntur.core.errors import BadInputError
from kuntur.pilot.knobs import render, verbatim
from kuntur.policy.host import File, Folder, Fragment, Host
from kuntur.policy.rules import maps
from kuntur.policy.rules.config import EVERYONE, PolicyConfig
from kuntur.policy.rules.flavours import flavour_knobs
from kuntur.policy.rules.groups import exactness_knobs, membership_knobs, quota_knobs
from kuntur.policy.rules.line import SOCKET_KNOB
from kuntur.policy.rules.long_jobs import limit_knobs, long_job_knobs
from kuntur.policy.rules.roster import Roster
from kuntur.policy.rules.service import MAP_FILES, SOCKET, Settings
from kuntur.policy.rules.terms import groundwork, refusals
from kuntur.policy.rules.unit import core_knobs, unit_knobs


def check(config: PolicyConfig) -> list[str]:
    """Raises BadInputError for what cannot work on this host. Returns warnings."""
    if config.shared_folder and not config.shared_folder.is_dir():
        raise BadInputError(f"policy.shared_folder: {config.shared_folder} is not a folder")
    warnings = [
        f"policy.groups.{name}: this host has no Unix group {each}"
        for name, group in config.groups.items()
        for each in group.unix_groups
        if not _is_unix_group(each)
    ]
    for user, name in config.default_groups.items():
        group = config.groups[name]
        if not (group.unix_groups or user in group.members or EVERYONE in group.members):
            warnings.append(f"policy.default_groups.{user} counts only once {user} is in {name}")
    return warnings


def _is_unix_group(name: str) -> bool:
    try:
        return bool(grp.getgrnam(name))
    except (KeyError, ValueError):
        return False


def fragment(config: PolicyConfig, host: Host) -> Fragment:
    whole = Fragment()
    if "SCHEDD" in host.daemons:
        whole += _for_schedd(config, host)
    if "NEGOTIATOR" in host.daemons:
        whole += Fragment(limit_knobs(config) + (quota_knobs(config) if config.groups else ""))
    uses = {"SCHEDD": config.groups, "NEGOTIATOR": config.groups or config.slot_shares}
    if daemons := tuple(daemon for daemon, need in uses.items() if need and daemon in host.daemons):
        whole += _service(config, host, daemons)
    return whole


def _for_schedd(config: PolicyConfig, host: Host) -> Fragment:
    rules = [
        flavour_knobs(config) if config.flavours else "",
        core_knobs() if config.unit or config.slot_shares else "",
        unit_knobs(config.unit) if config.unit else "",
        long_job_knobs(config) if config.slot_shares else "",
        membership_knobs() if config.groups else "",
    ]
    last = refusals("MaxRuntime") if config.flavours else refusals()
    whole = Fragment(groundwork() + "".join(rules) + last if any(rules) else "")
    if config.groups:
        file = host.folder / "groups.map"
        text = maps.map_text(Roster(config).member_map())
        knobs = maps.map_knobs("SCHEDD", maps.GROUPS, file) + exactness_knobs(config)
        whole += Fragment(knobs, {file: File(text)})
    return whole


def _service(config: PolicyConfig, host: Host, daemons: tuple[str, ...]) -> Fragment:
    folder = host.folder / "groups"
    names = {"SCHEDD": maps.MEMBERS, "NEGOTIATOR": maps.NUMBERS}
    knobs = "".join(maps.map_knobs(each, names[each], folder / MAP_FILES[each]) for each in daemons)
    knobs += render({SOCKET_KNOB: verbatim(folder / SOCKET)}) * bool(config.groups)
    settings = Settings(policy=config, folder=folder, tools=host.tools, daemons=daemons)
    service = host.service("policy", "kuntur.policy.rules.service", settings)
    return Fragment(knobs, {folder: Folder(owner=host.account.uid)}) + service
