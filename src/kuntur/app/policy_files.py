"""The policy's sections, as fragments for one condor_master."""

import importlib
from collections.abc import Iterator
from types import ModuleType

from kuntur.app.config import Config
from kuntur.core.section import Section
from kuntur.policy.host import Folder, Fragment, Host

# section: package. A later one may extend what an earlier one set.
PACKAGES = {
    "worker": "worker",
    "policy": "rules",
    "schedds": "schedds",
    "kerberos": "kerberos",
    "drain": "drain",
}


def _sections(config: Config) -> Iterator[tuple[str, Section, ModuleType]]:
    for name, package in PACKAGES.items():
        if section := getattr(config, name):
            yield name, section, importlib.import_module(f"kuntur.policy.{package}.fragment")


def check_policy(config: Config) -> list[str]:
    return [warning for _, section, module in _sections(config) for warning in module.check(section)]


def fragments(config: Config, host: Host) -> dict[str, Fragment]:
    """By section, in the order in which HTCondor must read them."""
    return {name: module.fragment(section, host) for name, section, module in _sections(config)}


def whole_policy(config: Config, host: Host) -> Fragment:
    parts = fragments(config, host)
    return sum(parts.values(), Fragment(files={host.folder: Folder()} if parts else {}))
